"""COCO: one JSON file for many images."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from nas_attn.data.listing import split_in
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError
from nas_attn.tasks.detection import CROWD, DIFFICULT, ORDINARY
from nas_attn.tasks.detection.readers.annotation import Annotation, Box, Parts, Tally, Tree, parts_of, shown

_PEEK_BYTES = 1 << 20


def label_files(tree: Tree) -> list[Parts]:
    files = tree.ending_in(".json")
    # The official download has captions and key points for the same images beside its boxes.
    if any(file[-1].startswith("instances") for file in files):
        files = [file for file in files if not file[-1].startswith(("captions_", "person_keypoints_", "stuff_"))]
    return [file for file in files if _looks_like_coco(tree, file)]


def _looks_like_coco(tree: Tree, file: Parts) -> bool:
    with tree.path(file).open("rb") as content:
        start = content.read(_PEEK_BYTES).replace(b"\0", b"")  # UTF-16 is valid JSON too
    return b'"images"' in start or (b'"annotations"' in start and len(start) >= _PEEK_BYTES // 2)


def read(tree: Tree, files: list[Parts], settings: DataSettings, tally: Tally) -> list[Annotation]:
    annotations: list[Annotation] = []
    for file in files:
        try:
            content = json.loads(tree.path(file).read_bytes())
            if content.get("annotations"):
                annotations += _annotations(content, file, tree, tally)
            else:
                tally.add("Ignored {} without annotations", "JSON file", shown(file))
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            reason = f"the key {error} is missing" if isinstance(error, KeyError) else error
            raise UserError(f"{tree.path(file)} cannot be read as COCO JSON: {reason}") from error
    return annotations


def _annotations(content: dict[str, Any], file: Parts, tree: Tree, tally: Tally) -> Iterator[Annotation]:
    # Some tools write an id as text in one place and as a number in another.
    names = {str(category["id"]): str(category["name"]) for category in content["categories"]}
    entries = {str(entry["id"]): entry for entry in content["images"]}
    if len(entries) < len(content["images"]):
        raise ValueError("several images have the same id, so it is unclear whose boxes are whose")
    objects = defaultdict(list)
    for each in content["annotations"]:
        objects[str(each["image_id"])].append(each)
    for identifier in objects:
        if identifier not in entries:
            tally.add("Ignored {} without an image", "label", f"image_id {identifier} in {shown(file)}")
    split = split_in((*file[:-1], file[-1].rpartition(".")[0]))
    for identifier, entry in entries.items():
        if image := tree.image_for(parts_of(entry["file_name"]), tally, file[:-1], split):
            try:
                size = float(entry.get("height") or 0), float(entry.get("width") or 0)
                yield Annotation(image, [_box(each, names) for each in objects[identifier]], size, split=split)
            except (ValueError, TypeError, KeyError) as error:
                tally.unreadable(image, error)


def _box(entry: dict[str, Any], names: dict[str, str]) -> Box:
    left, top, width, height = map(float, entry["bbox"])
    if (category := str(entry["category_id"])) not in names:
        raise ValueError(f"category {category} is not among the categories")
    is_crowd, is_ignored = (int(entry.get(flag) or 0) for flag in ("iscrowd", "ignore"))
    kind = CROWD if is_crowd else DIFFICULT if is_ignored else ORDINARY
    return Box(names[category], (left, top, left + width, top + height), kind)
