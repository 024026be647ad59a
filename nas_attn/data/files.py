"""Finding the file that a path in a table means."""

import os
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nas_attn.data.classes import whole_number
from nas_attn.data.listing import is_image, walk
from nas_attn.errors import UserError, some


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

    def search(self, written: list[str], is_skipped: Callable[[str], bool]) -> dict[str, str]:
        """Look for each path in every folder below the base, except those whose name `is_skipped`."""
        endings = {path: tuple(map(folded, Path(path.replace("\\", "/")).parts)) for path in written}
        wanted = {ending: path for path, ending in endings.items()}
        matches: dict[tuple[str, ...], list[str]] = {}
        for parts in walk(self.base):
            if is_image(parts[-1]) and not any(map(is_skipped, parts[:-1])):
                folders = tuple(map(folded, parts[:-1]))
                for name in map(folded, (parts[-1], parts[-1].rpartition(".")[0])):
                    for ending in wanted.keys() & {(*folders[start:], name) for start in range(len(parts))}:
                        matches.setdefault(ending, []).append(str(Path(self.base, *parts)))
        for ending, files in matches.items():
            if len(files) > 1:
                raise UserError(
                    f"{wanted[ending]!r} could mean any of {some(files, 3)}. Add the folder to each path in the table, "
                    "or set data.root to a folder in which names are unique."
                )
        return {path: matches[ending][0] for path, ending in endings.items() if ending in matches}

    def _child(self, folder: str, name: str) -> str | None:
        if os.path.exists(exact := os.path.join(folder, name)):  # noqa: PTH110, PTH118
            return exact
        if folder not in self._spellings:
            spellings = self._spellings[folder] = {}
            with suppress(OSError):
                for entry in Path(folder).iterdir():
                    for spelling in (entry.name, entry.stem) if is_image(entry.name) else (entry.name,):
                        spellings.setdefault(folded(spelling), []).append(str(entry))
        matches = self._spellings[folder].get(folded(name), [])
        if len(matches) > 1:
            raise UserError(f"{name!r} could mean {' or '.join(sorted(matches))}; write the file's exact name")
        return matches[0] if matches else None


def folded(text: str) -> str:
    return whole_number(text) or unicodedata.normalize("NFC", text).casefold()
