"""A folder of class folders, with or without train, val and test folders above them."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from nas_attn.data.listing import SPLIT_WORDS, TRAIN, Listing, Source, is_image, printable, split_in, split_named, walk
from nas_attn.data.notes import Note
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError, counted, some
from nas_attn.tasks.classification.readers.labels import not_a_task
from nas_attn.tasks.classification.readers.masks import IMAGE_FOLDERS, Parts, named_masks, namesake_masks

LAYOUT = "Put the images in one folder for each class (cats/1.jpg), or list them in a CSV file of paths and labels."
_PORTION = re.compile(r"(fold|split|shard|chunk|batch)[\W_]*\d+", re.IGNORECASE)
# These can be classes too, as part numbers are, unless each has the same folders inside.
_ORIGIN = re.compile(r"(part|set|subset|patient|subject|case|site|session|day|run)[\W_]*\d+", re.IGNORECASE)
_ONLY_A_SPLIT = re.compile(rf"({'|'.join(SPLIT_WORDS)})[\W\d_]*(set|data|images)?", re.IGNORECASE)


def find(settings: DataSettings) -> Source:
    files = list(walk(settings.source))
    prefix = f"{Path(settings.source)}/"
    return Source([prefix + "/".join(parts) for parts in files], lambda *_: _read(settings, prefix, files))


def _read(settings: DataSettings, prefix: str, files: list[Parts]) -> Listing:
    source, is_checked = settings.source, settings.version > 1
    images = [parts for parts in files if is_image(parts[-1])]
    if not images:
        raise UserError(f"{source} holds no images. {LAYOUT}")
    masks = named_masks(images) | namesake_masks(prefix, images) if is_checked else set()
    images = [parts for parts in images if parts not in masks]
    folders = {parts[:-1] for parts in images}
    meant = {
        each: tuple(name for name in each if not (is_checked and name.lower() in IMAGE_FOLDERS)) for each in folders
    }
    # Archives often unpack into one more folder of the same name.
    wrappers = 0
    while len({each[0] for each in meant.values() if each}) == 1 and any(len(each) > 1 for each in meant.values()):
        meant, wrappers = {folder: each[1:] for folder, each in meant.items()}, wrappers + 1
    if masks and len({name for each in meant.values() for name in each if split_in([name]) is None}) < 2:
        raise not_a_task("segmentation", f"{source} holds images and their masks, without classes", LAYOUT)
    split_of = _split_folders(
        source, set(meant.values()), (lambda name: split_in([name])) if is_checked else split_named
    )
    # For each folder, the class and the folders inside it.
    below = {
        folder: each[1:] if split_of else each for folder, each in meant.items() if not split_of or each[:1] in split_of
    }
    below = {folder: each for folder, each in below.items() if each}

    labelled = [parts for parts in images if parts[:-1] in below]
    if not labelled:
        has_boxes = any(parts[-1].lower().endswith((".xml", ".txt", ".json")) for parts in files)
        hint = " If its other files hold boxes, add `task: detection` to the study." * has_boxes
        raise UserError(f"the images in {source} have no class folders. {LAYOUT}{hint}")
    if is_checked:
        _refuse_other_folders(source, set(below.values()))

    omitted = {
        ("Left out {} outside the class folders", "image"): [parts for parts in images if parts[:-1] not in below],
        ("Left out {}", "segmentation mask"): sorted(masks),
        ("Ignored {} without an image extension", "file"): [
            parts for parts in files if not is_image(parts[-1]) and len(parts) > wrappers + 1
        ],
    }
    notes = [
        Note(sentence.format(counted(len(found), noun)), some(map(_shown, found), 5))
        for (sentence, noun), found in omitted.items()
        if found
    ]
    classes = {folder: printable(each[0]) for folder, each in below.items()}
    return Listing(
        [prefix + "/".join(parts) for parts in labelled],
        [classes[parts[:-1]] for parts in labelled],
        [split_of.get(meant[parts[:-1]][:1], TRAIN) for parts in labelled],
        lambda index: _shown(labelled[index]),
        notes=notes,
    )


def _shown(parts: Parts) -> str:
    return printable("/".join(parts))


def _split_folders(source: str, folders: set[Parts], meaning: Callable[[str], int | None]) -> dict[Parts, int]:
    """The top folders that are splits. A folder called `train` that holds only pictures is a class, of trains."""
    top = sorted({folder[0] for folder in folders if folder})
    named = {name: split for name in top if (split := meaning(name)) is not None}
    if not named.keys() & {folder[0] for folder in folders if len(folder) > 1}:
        if len(set(named.values())) > 1 and len(named) == len(top):
            raise UserError(f"{source} has the folders {some(named)}, but no class folders inside them. {LAYOUT}")
        return {}
    if len(set(named.values())) < len(named) or TRAIN not in named.values() or len(named) == 1:
        raise UserError(
            f"it is unclear whether the folders in {source} ({some(top)}) are splits or classes. Keep one folder "
            "each for train, val and test, or point data.source at the folder that holds the class folders."
        )
    return {(name,): split for name, split in named.items()}


def _refuse_other_folders(source: str, folders: set[Parts]) -> None:
    """Refuse would-be classes whose names say that they are splits, folds or other portions of the data."""
    inside: dict[str, set[str]] = defaultdict(set)
    for name, *rest in sorted(folders):
        inside[name].update(rest[:1])
    splits = [name for name in inside if _ONLY_A_SPLIT.fullmatch(name)]
    if len(splits) > 1:
        raise UserError(f"{source} has the folders {some(splits)}, but no class folders inside them. {LAYOUT}")
    origins = [name for name in inside if _ORIGIN.fullmatch(name) and len(inside[name]) > 1]
    are_alike = bool(origins) and bool(set.intersection(*(inside[name] for name in origins)))
    portions = [name for name in inside if _PORTION.fullmatch(name) or (are_alike and name in origins)]
    if len(portions) > 1:
        raise UserError(
            f"the folders {some(portions, 5)} in {source} look like portions of the data, not classes. Merge them into "
            "one folder for each class, or list the images in a CSV file with the columns path, label, and split or "
            "group. If they are classes, rename them."
        )
