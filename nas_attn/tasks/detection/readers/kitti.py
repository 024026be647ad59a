"""KITTI: one text file for each image, with a line for each object: its type, 3 numbers, its box and 7 more."""

import re

from nas_attn.data.listing import split_in
from nas_attn.data.settings import DataSettings
from nas_attn.tasks.detection import CROWD
from nas_attn.tasks.detection.readers.annotation import ANY_CLASS, Annotation, Box, Parts, Tally, Tree
from nas_attn.tasks.detection.readers.yolo import lines_of, numbers_in, starts_like

# The first line of a calibration file has a colon, and YOLO's starts with a number.
_LINE = re.compile(r"(?P<name>[^\d\s:][^:]*?)[\s,;]+(?P<numbers>[-+]?\.?\d[-+\d\s.,;eE]*)")
_NUMBERS = (14, 15)  # the last is a detector's score


def label_files(tree: Tree) -> list[Parts]:
    """By folder, because a file may be empty, and the calibration files have the same names."""
    folders: dict[Parts, list[Parts]] = {}
    for file in tree.ending_in(".txt"):
        folders.setdefault(file[:-1], []).append(file)
    return [file for files in folders.values() if starts_like(tree, files, _box) for file in files]


def labelled_part(tree: Tree, files: list[Parts]) -> Tree:
    """The official test images have no labels, and the same names as those for training."""
    if any(file[0].lower() == "testing" for file in files) or not any(
        each[0].lower() == "testing" for each in tree.images
    ):
        return tree
    return Tree(
        tree.root, [each for each in tree.files if each[0].lower() != "testing" and each[-1].lower() != "test.txt"]
    )


def read(tree: Tree, files: list[Parts], settings: DataSettings, tally: Tally) -> list[Annotation]:
    annotations = []
    for file in files:
        # The number is the camera's.
        name = tuple(re.sub(r"(?i)^label(?=_\d$)", "image", part) for part in file)
        if image := tree.image_for(name, tally, split=split_in(file[:-1])):
            try:
                annotations.append(Annotation(image, list(map(_box, lines_of(tree.path(file), settings)))))
            except (OSError, ValueError) as error:
                tally.unreadable(file, error)
    return annotations


def _box(line: str) -> Box:
    fields = _LINE.fullmatch(line)
    if not fields or len(numbers := numbers_in(fields["numbers"])) not in _NUMBERS:
        raise ValueError("a line is not a type followed by 14 numbers")
    left, top, right, bottom = numbers[3:7]
    name, corners = fields["name"].strip(), (left, top, right, bottom)
    return Box(ANY_CLASS, corners, CROWD) if name.lower() == "dontcare" else Box(name, corners)
