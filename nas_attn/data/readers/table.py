"""A CSV file of image paths and labels, with optional split and group columns."""

import os
import unicodedata
from contextlib import suppress
from pathlib import Path

from nas_attn.data.classes import whole_number
from nas_attn.data.listing import TRAIN, Listing, Source, counted, some, split_named
from nas_attn.data.readers.folder import is_image
from nas_attn.data.readers.sheet import read_sheet
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError

# What spreadsheets, pandas and databases write for an empty cell. "NA" and "None" can be real classes.
BLANKS = {"", "#n/a", "n/a", "nan", "null", "<na>"}


def find(settings: DataSettings) -> Source:
    header, columns, rows = read_sheet(settings)
    files = Files(settings.root or str(Path(settings.source).parent))
    written, labels, splits, groups, incomplete = [], [], [], [], []
    for line, cells in rows:
        row = {role: "" if cells[position].lower() in BLANKS else cells[position] for role, position in columns.items()}
        if not row["path"] or not row["label"]:
            incomplete.append(str(line))
            continue
        split = split_named(row["split"]) if "split" in row else TRAIN
        if split is None:
            if not is_image(row["path"]) and not files.locate(row["path"]):  # a row of totals, say
                incomplete.append(str(line))
                continue
            raise UserError(
                f"{settings.source}, line {line}: the split is {row['split']!r}, but must be train, val or test"
            )
        written.append(row["path"])
        labels.append(row["label"])
        splits.append(split)
        groups.append(_folded(row.get("group", "")))
    if not written:
        raise UserError(f"no row of {settings.source} has both a path and a label")

    located = [files.locate(path) for path in written]
    if not any(located):
        raise UserError(
            f"none of the images in {settings.source} exists; the first would be {Path(files.base, written[0])}. "
            "Set data.root to the folder from which the paths start."
        )
    paths = [found or str(Path(files.base, path)) for found, path in zip(located, written, strict=True)]

    notes = []
    if incomplete:
        notes.append(f"Left out {counted(len(incomplete), 'row')} without a path or a label: line {some(incomplete)}.")
    if "group" in columns and settings.group_column is None:
        notes.append(f"Rows with the same {header[columns['group']]!r} are kept together in the splits that are made.")
    if unused := [repr(name) for position, name in enumerate(header) if name and position not in columns.values()]:
        hint = "" if "group" in columns else " If one tells which images belong together, set data.group_column."
        notes.append(f"Columns not used: {some(unused)}.{hint}")
    listing = Listing(paths, labels, splits, written.__getitem__, groups if any(groups) else None, notes=notes)
    return Source([settings.source, *paths], lambda *_: listing)


class Files:
    """Finds a path as Windows or macOS would, whatever its slashes, case and accents, and adds a missing extension."""

    def __init__(self, base: str) -> None:
        self.base = base
        self._folders: dict[str, str | None] = {}
        self._spellings: dict[str, dict[str, list[str]]] = {}

    def locate(self, written: str) -> str | None:
        direct = os.path.join(self.base, written)  # noqa: PTH118 - Path objects would triple the time per row
        if os.path.isfile(direct):  # noqa: PTH113
            return direct
        parent, slash, name = written.replace("\\", "/").rpartition("/")
        if parent + slash not in self._folders:
            start = Path(self.base, parent + slash)
            found: str | None = start.anchor or "."
            for part in start.parts[bool(start.anchor) :]:
                found = found and self._child(found, part)
            self._folders[parent + slash] = found
        folder = self._folders[parent + slash]
        return folder and self._child(folder, name)

    def _child(self, folder: str, name: str) -> str | None:
        if os.path.exists(exact := os.path.join(folder, name)):  # noqa: PTH110, PTH118
            return exact
        if folder not in self._spellings:
            spellings = self._spellings[folder] = {}
            with suppress(OSError):
                for entry in Path(folder).iterdir():
                    for spelling in (entry.name, entry.stem) if is_image(entry.name) else (entry.name,):
                        spellings.setdefault(_folded(spelling), []).append(str(entry))
        matches = self._spellings[folder].get(_folded(name), [])
        if len(matches) > 1:
            raise UserError(f"{name!r} could mean {' or '.join(sorted(matches))}; write the file's exact name")
        return matches[0] if matches else None


def _folded(text: str) -> str:
    return whole_number(text) or unicodedata.normalize("NFC", text).casefold()
