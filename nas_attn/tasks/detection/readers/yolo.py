"""YOLO: one text file for each image, with a line for each box, in fractions of the image."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from nas_attn.data.listing import SPLIT_WORDS, split_in
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError, some
from nas_attn.tasks.detection.readers.annotation import Annotation, Box, Parts, Tally, Tree, shown
from nas_attn.tasks.detection.readers.keypoints import keypoint_numbers

_NAME_LISTS = ("classes.txt", "labels.txt", ".names", "_darknet.labels")
_MOST_YAML_BYTES = 1 << 20
_LARGEST_FRACTION = 2
_FILES_LOOKED_AT = 200
_PEEK_BYTES = 512


def label_files(tree: Tree) -> list[Parts]:
    files = [
        file
        for file in tree.ending_in(".txt")
        if file[-1].lower() not in _NAME_LISTS
        and file[-1].lower().removesuffix(".txt") not in SPLIT_WORDS
        and not file[-1].lower().startswith(("readme", "license"))
        and "imagesets" not in map(str.lower, file)
    ]
    return files if any(map(tree.matches, files)) else []


def read(tree: Tree, files: list[Parts], settings: DataSettings, tally: Tally) -> list[Annotation]:
    names = class_names(tree, settings)
    keypoints = _keypoint_numbers(tree, files, settings) if settings.version > 1 else 0
    annotations, labelled = [], set()
    for file in files:
        if image := tree.image_for(file, tally, split=split_in(file[:-1])):
            labelled.add(image)
            try:
                boxes = [_box(line, names, keypoints) for line in lines_of(tree.path(file), settings)]
                annotations.append(Annotation(image, boxes, relative=True))
                if keypoints and boxes:
                    tally.add("Used the boxes and ignored the keypoints of {}", "image", shown(image))
            except (OSError, ValueError) as error:
                tally.unreadable(file, error)
    # In this format an image needs no file to say that it is empty, but a folder without any was never labelled.
    folders = {image[:-1] for image in labelled}
    for image in tree.images:
        if image not in labelled and image[:-1] in folders:
            tally.add("Took {} without a label file to show no objects", "image", shown(image))
            annotations.append(Annotation(image, []))
    return annotations


def lines_of(path: Path, settings: DataSettings) -> list[str]:
    try:
        text = path.read_text(settings.encoding or "utf-8").removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise UserError(f"{path} is not {settings.encoding or 'UTF-8'} text; set data.encoding") from error
    return [line.strip() for line in text.splitlines() if line.strip()]


def starts_like(tree: Tree, files: list[Parts], parse: Callable[[str], object]) -> bool:
    """Whether the first line of any of a sample of the files can be parsed."""
    for file in files[:: max(1, len(files) // _FILES_LOOKED_AT)]:
        with suppress(OSError, ValueError), tree.path(file).open("rb") as content:
            text = content.read(_PEEK_BYTES).replace(b"\0", b"").decode("utf-8-sig", "ignore")
            parse(text.strip().partition("\n")[0].strip())
            return True
    return False


def description(tree: Tree, settings: DataSettings) -> dict[str, Any]:
    """The content of the data.yaml that is the source, or else of the one in its folder."""
    source = Path(settings.source)
    if is_description(source):
        return read_description(source)
    found = {file: read_description(tree.path(file)) for file in tree.ending_in(".yaml", ".yml")}
    found = {file: content for file, content in found.items() if "names" in content}
    if len(found) > 1:
        raise UserError(f"{source} has several descriptions ({some(map(shown, found))}); name one as data.source")
    return next(iter(found.values()), {})


def is_description(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml") and path.is_file()


def read_description(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MOST_YAML_BYTES:
        raise UserError(f"{path} is larger than {_MOST_YAML_BYTES:,} bytes, the limit for a data set's description")
    try:
        content = yaml.load(path.read_bytes(), yaml.BaseLoader)  # all text, so that the class `no` is not False
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path} cannot be read as YAML: {error}") from error
    return {key.lower(): value for key, value in content.items()} if isinstance(content, dict) else {}


def class_names(tree: Tree, settings: DataSettings) -> dict[str, str] | None:
    names = description(tree, settings).get("names")
    if not names:
        lists = {tuple(lines_of(tree.path(file), settings)): file for file in tree.ending_in(*_NAME_LISTS)}
        if len(lists) > 1:
            raise UserError(f"the lists of class names {some(map(shown, lists.values()))} differ; keep only one")
        if not lists:
            return None
        names = list(next(iter(lists)))
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise UserError(f"the description of {settings.source} must list the classes, as in names: [cat, dog]")
    return names


def _keypoint_numbers(tree: Tree, files: list[Parts], settings: DataSettings) -> int:
    """How many numbers follow the box in each line of a pose data set, or 0."""
    if shape := description(tree, settings).get("kpt_shape"):
        if not (isinstance(shape, list) and len(shape) == 2 and all(str(each).isdecimal() for each in shape)):
            raise UserError(f"the description of {settings.source} must give kpt_shape as two numbers, as in [17, 3]")
        return int(shape[0]) * int(shape[1])
    rows = []
    for file in files[:: max(1, len(files) // _FILES_LOOKED_AT)]:
        with suppress(OSError, ValueError):  # named when it is read
            rows += [numbers_in(line)[1:] for line in lines_of(tree.path(file), settings)]
    return keypoint_numbers(rows, settings.source)


def numbers_in(line: str) -> list[float]:
    fields = [field.strip(",") for field in line.replace(";", " ").split()]
    # Between spaces, a comma is a decimal mark.
    fields = line.split(",") if len(fields) == 1 else [field.replace(",", ".") for field in fields]
    return list(map(float, fields))


def _box(line: str, names: dict[str, str] | None, keypoints: int) -> Box:
    index, *numbers = numbers_in(line)
    if keypoints and len(numbers) > 5:
        if len(numbers) - keypoints not in (4, 5):
            raise ValueError(f"a line has {len(numbers) - 4} numbers for its keypoints instead of {keypoints}")
        numbers = numbers[:4]
    if len(numbers) in (4, 5):  # a fifth is a detector's confidence
        x, y, width, height = numbers = numbers[:4]
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    elif len(numbers) >= 6 and len(numbers) % 2 == 0:  # an outline
        corners = min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2])
    else:
        raise ValueError(f"a line has {len(numbers) + 1} numbers instead of class, x, y, width and height")
    if max(numbers) > _LARGEST_FRACTION:
        raise ValueError("its numbers are not fractions of the image's width and height")
    if index < 0 or not index.is_integer() or (names and str(int(index)) not in names):
        raise ValueError(f"class {index:g} is not among the classes")
    return Box(names[str(int(index))] if names else str(int(index)), corners)
