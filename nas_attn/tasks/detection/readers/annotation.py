"""What a reader of boxes hands over, and the folder that it reads from."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nas_attn.data.listing import is_image, printable, split_in, walk
from nas_attn.data.notes import Note
from nas_attn.errors import counted, some
from nas_attn.tasks.detection import ORDINARY

Parts = tuple[str, ...]
"""A file's path below the source's folder."""

ANY_CLASS = "\0"
"""The name of a region that is ignored whatever the class."""

_CONTAINERS = {"images", "image", "imgs", "img", "jpegimages", "labels", "label", "annotations", "annotation", "xmls"}
_MASKS = {"SegmentationClass", "SegmentationObject"}


class Box(NamedTuple):
    name: str
    corners: tuple[float, float, float, float]
    kind: int = ORDINARY


@dataclass
class Annotation:
    image: Parts
    boxes: list[Box]
    size: tuple[float, float] | None = None  # the image's height and width, if the label states them
    relative: bool = False  # whether the corners are fractions of the image
    split: int | None = None
    group: str = ""


@dataclass
class Tally:
    """Things that were dropped or changed, gathered into one note for each reason."""

    _cases: dict[tuple[str, str], list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, sentence: str, noun: str, where: str) -> None:
        """`sentence` has {} in the place of the count, as in "Dropped {} without area"."""
        self._cases[sentence, noun].append(where)

    def unreadable(self, file: Parts, error: Exception) -> None:
        reason = f"{error} is missing" if isinstance(error, KeyError) else getattr(error, "strerror", None) or error
        self.add("Left out {} whose labels cannot be read", "image", f"{shown(file)} ({str(reason)[:120]})")

    @property
    def notes(self) -> list[Note]:
        return [
            Note(sentence.format(counted(len(cases), noun)), some(dict.fromkeys(cases), 5))
            for (sentence, noun), cases in self._cases.items()
        ]


class Tree:
    """The files below a folder. Labels name their images loosely, so images are found by their closest match."""

    def __init__(self, root: Path, files: list[Parts] | None = None) -> None:
        self.root = root
        self.files = files or [parts for parts in walk(str(root)) if _MASKS.isdisjoint(parts)]
        self.images = [parts for parts in self.files if is_image(parts[-1])]
        self._by_ending: dict[Parts, list[Parts]] = defaultdict(list)
        self._by_key: dict[Parts, list[Parts]] = defaultdict(list)
        self._by_split: dict[tuple[int | None, str], list[Parts]] = defaultdict(list)
        for image in self.images:
            self._by_key[key := _key(image)].append(image)
            self._by_split[split_in(image[:-1]), key[-1]].append(image)
            for start in range(len(key)):
                self._by_ending[key[start:]].append(image)

    def path(self, parts: Parts) -> Path:
        return self.root.joinpath(*parts)

    @property
    def paths(self) -> list[str]:
        return [str(self.path(parts)) for parts in self.files]

    def ending_in(self, *suffixes: str) -> list[Parts]:
        return [parts for parts in self.files if parts[-1].lower().endswith(suffixes)]

    def matches(self, name: Parts, beside: Parts = (), split: int | None = None) -> list[Parts]:
        """The images that a file in the folder `beside`, written for `split`, may mean by `name`."""
        key = _key(name)
        options = [
            self._by_key.get(_key((*beside, *name))),
            *(self._by_ending.get(key[start:]) for start in range(len(key) - 1)),
            self._by_split.get((split, key[-1])) if split is not None else None,
            # A namesake in another split is another image.
            self._by_ending.get(key[-1:]) if split is None else self._by_split.get((None, key[-1])),
        ]
        found = next(filter(None, options), [])
        return [image for image in found if _folded(image[-1]) == _folded(name[-1])] or found

    def image_for(self, name: Parts, tally: Tally, beside: Parts = (), split: int | None = None) -> Parts | None:
        found = self.matches(name, beside, split)
        if len(found) != 1:
            problem = "that fit more than one image" if found else "without an image"
            tally.add(f"Ignored {{}} {problem}", "label", shown(name))
        return found[0] if len(found) == 1 else None


def is_container(folder: str) -> bool:
    """Whether a folder's name says only that it holds images or labels."""
    return _folded(folder) in _CONTAINERS


def parts_of(path: object) -> Parts:
    """A path as written on any system, without its steps upwards."""
    return tuple(part for part in re.split(r"[/\\]", str(path).strip()) if part not in ("", ".", "..")) or ("",)


def shown(parts: Parts) -> str:
    return printable("/".join(parts))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _key(parts: Parts) -> Parts:
    """Equal for `images/train/1.jpg` and `train/labels/1.txt`."""
    *folders, name = map(_folded, parts)
    if is_image(name) or name.endswith((".xml", ".txt")):
        name = name.rpartition(".")[0]
    return *(folder for folder in folders if folder not in _CONTAINERS), name
