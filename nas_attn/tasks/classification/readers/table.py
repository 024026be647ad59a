"""A CSV file of image paths and labels, with optional split and group columns."""

import csv
import io
import os
import unicodedata
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from nas_attn.data.classes import whole_number
from nas_attn.data.listing import TRAIN, Listing, Source, is_image, split_named, words
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError, counted, some, unknown

# What spreadsheets, pandas and databases write for an empty cell. "NA" and "None" can be real classes.
BLANKS = {"", "#n/a", "n/a", "nan", "null", "<na>"}
SEPARATORS = ",;\t|"
ROWS_SEARCHED = 100
# Within a role, a name in an earlier set wins over one in a later.
COLUMN_NAMES = {
    "path": (
        {"path", "paths", "file", "files", "filename", "filenames", "filepath", "filepaths", "fname"}
        | {f"{image}{kind}" for image in ("image", "img") for kind in ("", "s", "path", "file", "name")},
        {"imageid", "id", "name"},
    ),
    "label": (
        {"label", "labels", "class", "classname", "labelname", "category", "target", "y"},
        {"classid", "labelid", "categoryid"},
    ),
    "split": ({"split"},),
    "group": tuple({name, f"{name}id"} for name in ("group", "patient", "subject", "participant", "lesion")),
}


class Sheet(NamedTuple):
    header: list[str]
    columns: dict[str, int]  # role -> position
    rows: list[tuple[int, list[str]]]  # line number and cells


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


def read_sheet(settings: DataSettings) -> Sheet:
    try:
        with open(settings.source, encoding=settings.encoding or "utf-8-sig", newline="") as file:  # noqa: PTH123
            text = file.read()
    except (UnicodeError, LookupError) as error:
        raise UserError(
            f"{settings.source} is not {settings.encoding or 'UTF-8'} text ({error}). Save it as 'CSV UTF-8', or set "
            "data.encoding: cp1252 for Excel's plain CSV in western languages, utf-16 for 'Unicode text'."
        ) from error
    starts = {separator: _find_start(text, separator, settings) for separator in SEPARATORS}
    found = {separator: start for separator, start in starts.items() if start}
    if not found:
        raise UserError(
            f"{settings.source} has no table of images. It needs a header such as 'path,label' and one row for each "
            "image. Other column names go in data.path_column and data.label_column."
        )
    separator = min(found, key=lambda separator: (not any(found[separator][0]), -len(found[separator][0])))
    header, last_skipped = found[separator]
    # Joined files repeat their header.
    rows = [row for row in _rows(text, separator, settings) if row[0] > last_skipped and row[1] != header]
    if not rows:
        raise UserError(f"{settings.source} has a header but no rows")
    for line, cells in rows:
        if any(cells[len(header) :]) and any(map(is_image, cells)):
            raise UserError(
                f"{settings.source}, line {line}: more cells than the {len(header)} columns. "
                f"Put quotes around a value that contains {separator!r}."
            )
        cells += [""] * (len(header) - len(cells))
    return Sheet(header, _columns(header, [cells for _, cells in rows], settings), rows)


def _reader(text: str, separator: str, strict: bool) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict)


def _rows(text: str, separator: str, settings: DataSettings) -> list[tuple[int, list[str]]]:
    reader, rows = _reader(text, separator, strict=True), []
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows.append((reader.line_num, cells))
    except csv.Error as error:
        line = rows[-1][0] + 1 if rows else 1
        raise UserError(f"{settings.source}, from line {line}: {error}. Check the quotation marks.") from error
    return rows


def _find_start(text: str, separator: str, settings: DataSettings) -> tuple[list[str], int] | None:
    """The header (blank if there is none) and the last line before the data, skipping titles and comments."""
    reader = _reader(text, separator, strict=False)
    above: tuple[list[str], int] | None = None
    try:
        for row in islice(reader, ROWS_SEARCHED):
            cells = [cell.strip() for cell in row]
            if sum(map(bool, cells)) < 2:
                continue
            if _named(cells, "path", settings) and _named(cells, "label", settings):
                return cells, reader.line_num
            if any(map(is_image, cells)):
                return above or ([""] * len(cells), reader.line_num - 1)
            if not above or not _named(above[0], "path", settings):
                above = cells, reader.line_num
    except csv.Error:
        return None
    return above if above and _named(above[0], "path", settings) else None


def _named(header: list[str], role: str, settings: DataSettings) -> list[int]:
    keys = ["".join(words(name)) for name in header]
    if (asked := getattr(settings, f"{role}_column")) is not None:
        exact = [position for position, name in enumerate(header) if name == asked]
        return exact or [position for position, key in enumerate(keys) if key and key == "".join(words(asked))]
    tiers = ([position for position, key in enumerate(keys) if key in names] for names in COLUMN_NAMES[role])
    return next(filter(None, tiers), [])


def _columns(header: list[str], rows: list[list[str]], settings: DataSettings) -> dict[str, int]:
    values = [[cells[position] for cells in rows if cells[position]] for position in range(len(header))]
    columns: dict[str, int] = {}
    for role in ("path", "split", "group", "label"):
        options = _named(header, role, settings)
        if (asked := getattr(settings, f"{role}_column")) is not None:
            if not options:
                raise UserError(f"data.{role}_column: {settings.source} has an {unknown('column', asked, header)}")
        else:
            taken = {*columns.values(), *(_named(header, "label", settings) if role != "label" else ())}
            free = [position for position, cells in enumerate(values) if cells and position not in taken]
            options = [position for position in options if position in free]
            if role == "path":
                pictures = [position for position in free if any(map(is_image, values[position][:ROWS_SEARCHED]))]
                options = [position for position in options if position in pictures] or pictures or options
            elif role == "split" and not options:
                options = [p for p in free if _mostly_splits(values[p])]
            elif role == "label" and not options:
                options = [position for position in free if header[position] or not any(header)]
        if len(options) == 1:
            columns[role] = options[0]
        elif options or role in ("path", "label"):
            names = some(map(repr, filter(None, header)), 30)
            fix = f"Set data.{role}_column to one of: {names}." if names else "Add a header such as 'path,label'."
            raise UserError(f"it is unclear which column of {settings.source} holds the {role}. {fix}")
    return columns


def _mostly_splits(cells: list[str]) -> bool:
    """A misspelt value must not hide a split column, and a class of trains must not make one."""
    splits = {cell: split_named(cell) for cell in set(cells) if len(cell) <= len("validation set")}
    named = [splits[cell] for cell in cells if splits.get(cell) is not None]
    return len(set(named)) > 1 and len(named) > 0.8 * len(cells)
