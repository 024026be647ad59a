"""What a reader hands over: labelled images, not yet decoded or split."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from rich.progress import Progress

from nas_attn.data.notes import Note

TRAIN, VAL, TEST = range(3)
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainset", "trainval"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "valset", "dev"), VAL),
    **dict.fromkeys(("test", "testing", "testset"), TEST),
}

# Formats that Pillow opens only with a plug-in are listed too, so that they are named as unreadable.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".jp2", ".tga"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif"),
)
CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}


class Indexed(Protocol):
    def __getitem__(self, index: int, /) -> Any: ...


@dataclass
class Listing:
    images: Indexed  # paths (a list of str), H×W×C arrays or Pillow images
    labels: Indexed  # as the task's reader gives them
    splits: Sequence[int]  # TRAIN wherever the source does not say
    name: Callable[[int], str]  # how a note refers to an image
    groups: Sequence[str] | None = None  # "" for an image in no group
    classes: list[str] | None = None  # the source's own order, if it has one
    notes: Sequence[Note | str] = field(default_factory=list)
    mirror: bool = False
    look_for_copies: bool = True
    held_out: float = 0.15  # the default share of each split that has to be made


class Source(NamedTuple):
    """Finding a source is cheap. It is read only if a watched file has changed, or if `watched` is None."""

    watched: list[str] | None
    read: Callable[[Path, Progress], Listing]  # gets a scratch folder


class Chain:
    """Several arrays or data sets indexed as one, without copying them."""

    def __init__(self, parts: Iterable[Any]) -> None:
        self.parts = [(part, len(part)) for part in parts]

    def locate(self, index: int) -> tuple[int, int]:
        for number, (_, length) in enumerate(self.parts):
            if index < length:
                return number, index
            index -= length
        raise IndexError(index)

    def __getitem__(self, index: int) -> Any:
        number, offset = self.locate(index)
        return self.parts[number][0][offset]


def words(name: str) -> list[str]:
    """`X_train`, `Image Path` and `patientId` as lower-case words."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)).lower())


def split_named(name: str) -> int | None:
    """The split meant by a name such as `Validation` or `seg_train`."""
    return min((SPLIT_WORDS[word] for word in words(name) if word in SPLIT_WORDS), default=None)


def split_in(names: Iterable[str]) -> int | None:
    """The split that the first of some names, such as `val2017`, stands for."""
    splits = (split_named(re.sub(r"\d+", " ", name)) for name in names)
    return next((split for split in splits if split is not None), None)


def printable(name: str) -> str:
    """A file name whose bytes are not UTF-8, in a form that can be printed and saved."""
    return os.fsencode(name).decode(errors="backslashreplace")


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def walk(root: str) -> Iterator[tuple[str, ...]]:
    """The parts of the relative path of each visible file. Links are followed, except back to a folder above."""
    pending: list[tuple[str, tuple[str, ...], frozenset[Path]]] = [(root, (), frozenset())]
    while pending:
        folder, parts, above = pending.pop()
        real = Path(folder).resolve()
        if real in above:
            continue
        with os.scandir(folder) as found:
            entries = sorted(found, key=lambda entry: entry.name)
        folders = []
        for entry in entries:
            if entry.name.startswith(".") or entry.name.lower() in CLUTTER:
                continue
            if entry.is_dir():
                folders.append((entry.path, (*parts, entry.name), above | {real}))
            elif entry.is_file() or entry.is_symlink():
                yield (*parts, entry.name)
        pending += reversed(folders)
