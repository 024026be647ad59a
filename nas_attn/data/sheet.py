"""A CSV file about images, as people save it: its separator, its header, and what each column holds."""

import csv
import io
from itertools import islice
from typing import Any, NamedTuple

from nas_attn.data.listing import is_image, split_named, words
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError, some, unknown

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
    columns: dict[str, int]  # role -> position, for the path, and the split and group if there are any
    rows: list[tuple[int, list[str]]]  # line number and cells
    label_options: list[int]  # the columns that are headed like labels, or else all that are left

    def cells(self, position: int) -> list[str]:
        return ["" if cells[position].lower() in BLANKS else cells[position] for _, cells in self.rows]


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
    columns, label_options = _columns(header, [cells for _, cells in rows], settings)
    return Sheet(header, columns, rows, label_options)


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


def _columns(header: list[str], rows: list[list[str]], settings: DataSettings) -> tuple[dict[str, int], list[int]]:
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
            elif role == "label":
                names = {header[position].lower() for position in free}
                if "x" in names and settings.version > 1:  # y is then a coordinate
                    options = [position for position in options if header[position].lower() != "y"]
                options = options or [position for position in free if header[position] or not any(header)]
        if role == "label":
            break
        if len(options) == 1:
            columns[role] = options[0]
        elif options or role == "path":
            raise unclear(role, header, settings)
    return columns, options


def unclear(role: str, header: list[str], settings: DataSettings) -> UserError:
    names = some(map(repr, filter(None, header)), 30)
    fix = f"Set data.{role}_column to one of: {names}." if names else "Add a header such as 'path,label'."
    return UserError(f"it is unclear which column of {settings.source} holds the {role}. {fix}")


def _mostly_splits(cells: list[str]) -> bool:
    """A misspelt value must not hide a split column, and a class of trains must not make one."""
    splits = {cell: split_named(cell) for cell in set(cells) if len(cell) <= len("validation set")}
    named = [splits[cell] for cell in cells if splits.get(cell) is not None]
    return len(set(named)) > 1 and len(named) > 0.8 * len(cells)
