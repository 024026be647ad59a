"""A CSV file of image paths and labels, with optional split and group columns."""

from pathlib import Path

from nas_attn.data.classes import whole_number
from nas_attn.data.files import Files, folded
from nas_attn.data.listing import TRAIN, Listing, Source, is_image, split_named, words
from nas_attn.data.notes import Note
from nas_attn.data.settings import DataSettings
from nas_attn.data.sheet import Sheet, read_sheet, unclear
from nas_attn.errors import UserError, counted, some
from nas_attn.tasks.classification.readers.labels import not_a_task, refuse_other_tasks, refuse_repeated_images
from nas_attn.tasks.classification.readers.masks import is_mask_folder

_TICKS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}
_COORDINATES = {"x", "y", "z", "w", "h", "width", "height"} | {
    f"{axis}{end}" for axis in "xy" for end in ("min", "max", "0", "1", "2")
}


def find(settings: DataSettings) -> Source:
    sheet = read_sheet(settings)
    header, columns = sheet.header, sheet.columns
    label_columns, every_label = _labels(sheet, settings)
    cells = {role: sheet.cells(position) for role, position in columns.items()}
    files = Files(settings.root or str(Path(settings.source).parent))
    written, labels, splits, groups, incomplete = [], [], [], [], []
    for row, ((line, _), path, label) in enumerate(zip(sheet.rows, cells["path"], every_label, strict=True)):
        split = split_named(cells["split"][row]) if "split" in cells else TRAIN
        if not path or not label or (split is None and not is_image(path) and not files.locate(path)):
            incomplete.append(str(line))  # a row of totals, say
            continue
        if split is None:
            raise UserError(
                f"{settings.source}, line {line}: the split is {cells['split'][row]!r}, but must be train, val or test"
            )
        written.append(path)
        labels.append(label)
        splits.append(split)
        groups.append(folded(cells["group"][row]) if "group" in cells else "")
    if not written:
        raise UserError(f"no row of {settings.source} has both a path and a label")
    if settings.version > 1:
        if len(label_columns) == 1:
            heading = header[label_columns[0]] or "without a heading"
            where = f"the column {heading!r} of {settings.source}"
            refuse_other_tasks(labels, where, heading, is_chosen=settings.label_column is not None)
        refuse_repeated_images(written, labels, settings.source, has_boxes=any(map(_is_coordinate, header)))
    paths = _located(written, files, settings)

    notes: list[Note | str] = []
    if incomplete:
        notes.append(f"Left out {counted(len(incomplete), 'row')} without a path or a label: line {some(incomplete)}.")
    if "group" in columns and settings.group_column is None:
        notes.append(f"Rows with the same {header[columns['group']]!r} are kept together in the splits that are made.")
    used = {*columns.values(), *label_columns}
    if unused := [repr(name) for position, name in enumerate(header) if name and position not in used]:
        hint = "" if "group" in columns else " If one tells which images belong together, set data.group_column."
        notes.append(f"Columns not used: {some(unused)}.{hint}")
    listing = Listing(paths, labels, splits, written.__getitem__, groups if any(groups) else None, notes=notes)
    return Source([settings.source, *paths], lambda *_: listing)


def _located(written: list[str], files: Files, settings: DataSettings) -> list[str]:
    found = {path: file for path in written if (file := files.locate(path))}
    if settings.root and settings.version > 1 and (missing := [path for path in written if path not in found]):
        found |= files.search(missing, is_mask_folder)
    if not found:
        raise UserError(
            f"none of the images in {settings.source} exists; the first would be {Path(files.base, written[0])}. "
            "Set data.root to the folder that holds them, in any folders below it."
        )
    return [found.get(path) or str(Path(files.base, path)) for path in written]


def _labels(sheet: Sheet, settings: DataSettings) -> tuple[list[int], list[str]]:
    """The columns that hold the labels, and each row's label, which may be blank."""
    options = sheet.label_options
    if len(options) > 1:
        options = [position for position in options if not _is_coordinate(sheet.header[position])]
        if not options:
            raise not_a_task("regression", f"{settings.source} holds coordinates, and no column of classes")
    if len(options) == 1:
        return options, sheet.cells(options[0])
    # A row of totals must not hide that a column holds only ones and zeros.
    paths = sheet.cells(sheet.columns["path"])
    are_images = [is_image(path) for path in paths] if any(map(is_image, paths)) else list(map(bool, paths))
    ticks = {
        position: [
            _TICKS.get(whole_number(cell) or cell.lower()) if is_row else False
            for cell, is_row in zip(sheet.cells(position), are_images, strict=True)
        ]
        for position in options
        if sheet.header[position]
    }
    ticks = {position: column for position, column in ticks.items() if None not in column}
    rows = [
        [sheet.header[position] for position, tick in zip(ticks, row, strict=True) if tick]
        for row in zip(*ticks.values(), strict=True)
    ]
    several = [(line, row) for (line, _), row in zip(sheet.rows, rows, strict=False) if len(row) > 1]
    if several and len(ticks) > len(options) / 2:
        line, names = several[0]
        fix = "Give each image one class, or set data.label_column to one column, to tell its ones from its zeros."
        finding = f"{settings.source}, line {line}: the image has several labels ({some(names)})"
        raise not_a_task("multi-label classification", finding, fix)
    # Many rows without a one would be a class that has no column.
    if len(ticks) < 2 or several or sum(map(bool, rows)) < 0.9 * sum(are_images):
        raise unclear("label", sheet.header, settings)
    return list(ticks), ["".join(row) for row in rows]


def _is_coordinate(heading: str) -> bool:
    return "".join(words(heading)) in _COORDINATES
