"""A CSV file that gives labelled images their splits and groups. Their boxes stay in the data set's own files."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from nas_attn.data.files import Files, folded
from nas_attn.data.listing import TRAIN, split_in, split_named
from nas_attn.data.settings import DataSettings
from nas_attn.data.sheet import read_sheet
from nas_attn.errors import UserError
from nas_attn.tasks.detection.readers.annotation import Annotation, Tally, Tree, is_container, shown


class Row(NamedTuple):
    split: int
    group: str


def is_table(settings: DataSettings) -> bool:
    return settings.source.lower().endswith((".csv", ".tsv"))


def read(settings: DataSettings) -> dict[str, Row]:
    """By each image's absolute path."""
    sheet, rows = read_sheet(settings), {}
    cells = {role: sheet.cells(position) for role, position in sheet.columns.items()}
    places = [Files(str(folder)) for folder in (Path(settings.source).parent, settings.root) if folder]
    for number, ((line, _), path) in enumerate(zip(sheet.rows, cells["path"], strict=True)):
        split = split_named(cells["split"][number]) if "split" in cells else TRAIN
        file = next(filter(None, (place.locate(path) for place in places if path)), None)
        if split is None or file is None:
            problem = "the split must be train, val or test" if file else f"there is no image {path!r}"
            raise UserError(f"{settings.source}, line {line}: {problem}")
        rows[_absolute(file)] = Row(split, folded(cells["group"][number]) if "group" in cells else "")
    return rows


def folder_of(rows: dict[str, Row], settings: DataSettings) -> Path:
    """The data set's folder: `data.root`, or the one that holds every image, above any such as `images/train`."""
    folder = Path(os.path.commonpath([Path(file).parent for file in rows]))
    while is_container(folder.name) or (folder.name.isalnum() and split_in([folder.name]) is not None):
        folder = folder.parent
    return Path(settings.root or folder)


def assign(annotations: list[Annotation], tree: Tree, rows: dict[str, Row], tally: Tally) -> list[Annotation]:
    kept = {}
    for annotation in annotations:
        if row := rows.get(_absolute(tree.path(annotation.image))):
            kept[annotation.image] = replace(annotation, split=row.split, group=row.group)
        else:
            tally.add("Left out {} that no split lists", "image", shown(annotation.image))
    return list(kept.values())


def _absolute(file: str | Path) -> str:
    return os.path.abspath(file)  # noqa: PTH100 - resolving would follow a link out of the data set's folder
