"""From a classification study's `data` section to a `Dataset`. Each reader has `find(settings) -> Source`."""

from importlib import import_module
from pathlib import Path

import numpy as np

from nas_attn.data.classes import number_classes
from nas_attn.data.dataset import SPLITS, Dataset
from nas_attn.data.formats import ImageFormat
from nas_attn.data.leaks import gaps
from nas_attn.data.listing import TEST, TRAIN, VAL, Listing, Source
from nas_attn.data.prepare import cached_or_built, refuse_idle_settings
from nas_attn.data.scan import Scan
from nas_attn.data.settings import DataSettings
from nas_attn.data.splits import Selection, divide
from nas_attn.errors import UserError, some, unknown
from nas_attn.tasks import named_datasets
from nas_attn.tasks.classification import DATASETS
from nas_attn.usercode import is_reference

READERS = {".csv": "table", ".tsv": "table", ".txt": "table", ".npz": "arrays"}
_KEYS = {
    "table": ("path_column", "label_column", "split_column", "group_column", "encoding", "root"),
    "named": ("root",),
    "arrays": ("layout",),
    "function": ("layout",),
}


def prepare(settings: DataSettings, *, progress: bool = True) -> Dataset:
    """Images with one class each."""
    return cached_or_built(_find(settings), select, settings, progress)


def _find(settings: DataSettings) -> Source:
    path = Path(settings.source)
    if settings.source in named_datasets().keys() - DATASETS or (
        path.is_file() and path.suffix.lower() in (".json", ".yaml", ".yml")
    ):
        raise UserError(f"data.source: {settings.source} can only hold boxes; add `task: detection` to the study")
    if settings.source in DATASETS:
        reader = "named"
    elif is_reference(settings.source):
        reader = "function"
    elif path.is_dir():
        reader = "folder"
    elif path.is_file() and path.suffix.lower() in READERS:
        reader = READERS[path.suffix.lower()]
    elif path.exists():
        raise UserError(
            f"data.source: {path} is not a folder, a .csv file, an .npz file or file.py:function. "
            "Unpack an archive, save a spreadsheet as CSV, or add the function's name."
        )
    elif path.suffix:
        raise UserError(f"data.source: {path} does not exist")
    else:
        raise UserError(
            f"data.source: there is no folder {path}, and it is an {unknown('data set', path.name, DATASETS)}"
        )
    refuse_idle_settings(settings, _KEYS.get(reader, ()))
    try:
        return import_module(f"nas_attn.tasks.classification.readers.{reader}").find(settings)
    except OSError as error:
        raise UserError(f"data.source: {error}") from error


def select(listing: Listing, scan: Scan, image_format: ImageFormat, settings: DataSettings) -> Selection:
    readable = [index for index in range(len(listing.splits)) if index not in scan.failures]
    own_splits = [listing.splits[index] for index in readable]
    classes, labels = number_classes([listing.labels[i] for i in readable], own_splits, listing.classes, settings)
    if labels.min() == labels.max():
        raise UserError(
            f"every readable image of {settings.source} is of the class {classes[labels[0]]!r}. "
            "A classifier needs at least two classes."
        )
    if settings.version > 1:
        _refuse_strange_labels([classes[label] for label in labels.tolist()], own_splits, settings)
    selection = divide(listing, scan, settings, readable, classes, labels)
    sizes = np.stack([np.bincount(selection.labels[name], minlength=len(classes)) for name in SPLITS])
    selection.notes += gaps(classes, sizes, "image", made={VAL, TEST}.difference(own_splits))
    return selection


def _refuse_strange_labels(labels: list[str], splits: list[int], settings: DataSettings) -> None:
    found = set(zip(splits, labels, strict=True))
    train, *held_out = ({label for own, label in found if own == split} for split in (TRAIN, VAL, TEST))
    for name, classes in zip(SPLITS[1:], held_out, strict=True):
        if train and classes and classes.isdisjoint(train):
            raise UserError(
                f"the {name} split of {settings.source} has the classes {some(sorted(classes), 5)}, and training has "
                f"none of them: {some(sorted(train), 5)}. Name them alike, or remove that split to have one made."
            )
