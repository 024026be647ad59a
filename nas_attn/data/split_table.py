"""The table of `plan --splits`: each image's file, label, group and split."""

import csv
import json
import os
from pathlib import Path

import numpy as np

from nas_attn.data.dataset import SPLITS, Dataset
from nas_attn.data.listing import Listing
from nas_attn.data.settings import DataSettings
from nas_attn.data.splits import Selection
from nas_attn.errors import UserError

HEADER = ("file", "label", "group", "split")


def save_names(listing: Listing, selection: Selection, scratch: Path, file: Path) -> None:
    """The data set does not depend on its images' names, so they are kept beside it, in its order."""
    indices, strata = (np.concatenate(list(each.values())).tolist() for each in (selection.indices, selection.strata))
    # What was unpacked from an archive is gone afterwards.
    are_files = isinstance(listing.images, list) and not Path(listing.images[0]).is_relative_to(scratch)
    names = [listing.images[index] if are_files else listing.name(index) for index in indices]
    file.write_text(json.dumps({"are_files": are_files, "names": names, "strata": strata}))


def check_replaceable(file: Path, settings: DataSettings) -> None:
    """A slip of the hand must not overwrite the user's labels."""
    if file.suffix.lower() != ".csv":
        raise UserError(f"--splits {file}: name a file that ends in .csv")
    if file.resolve() == Path(settings.source).resolve():
        raise UserError(f"--splits {file}: that is the study's data.source; name another file")
    if file.is_file():
        with file.open("rb") as existing:
            if existing.readline(100).strip() not in (b"", ",".join(HEADER).encode()):
                raise UserError(f"--splits {file}: it holds something else and is left alone; name another file")


def names_in_test(dataset: Dataset) -> list[str]:
    """Each test image's file, or else its position in the source."""
    names = json.loads(dataset.names_file.read_bytes())["names"] if dataset.names_file else []
    return names[-len(dataset.splits["test"]) :]


def write_split_table(dataset: Dataset, file: Path) -> bool:
    """Returns whether the images are files, without which the table cannot be a `data.source`."""
    assert dataset.names_file
    saved = json.loads(dataset.names_file.read_bytes())
    names, folder = saved["names"], file.absolute().parent.resolve()
    if saved["are_files"]:
        names = [_relative(name, folder) for name in names]
    classes = [*dataset.classes, ""]
    places = [(group, name) for name in SPLITS for group in dataset.splits[name].groups.tolist()]
    rows = [(name, classes[label], *place) for name, label, place in zip(names, saved["strata"], places, strict=True)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with file.open("w", encoding="utf-8", errors="backslashreplace", newline="") as out:
            csv.writer(out, lineterminator="\n").writerows([HEADER, *sorted(rows)])
    except OSError as error:
        raise UserError(f"cannot write {file}: {error.strerror}") from error
    return saved["are_files"]


def _relative(path: str, folder: Path) -> str:
    try:
        return os.path.relpath(path, folder).replace(os.sep, "/")
    except ValueError:  # on another drive
        return path
