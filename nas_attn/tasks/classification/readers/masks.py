"""Telling segmentation masks from the photographs that they lie beside."""

import re
from collections import defaultdict
from functools import cache
from itertools import pairwise

import numpy as np

from nas_attn.data.decode import open_image
from nas_attn.data.listing import words

Parts = tuple[str, ...]

IMAGE_FOLDERS = {"images", "imgs", "jpegimages"}
_IMAGE_WORDS = {*IMAGE_FOLDERS, "image", "img", "jpeg"}
_MASK = re.compile(r"(mask|label|annotation|seg|segmentation|trimap|gt|groundtruth|truth|segmentation(class|object))s?")
_HINT = re.compile(r"mask|label|annotation|seg|trimap|gt|truth")
_FURTHER_MASK = re.compile(r"(\d.*mask)[ _-]\d$", re.IGNORECASE)  # scan7_mask_2
_PAIRS_LOOKED_AT = 8


def is_mask_folder(name: str) -> bool:
    return bool(_MASK.fullmatch("".join(words(name))))


def named_masks(images: list[Parts]) -> set[Parts]:
    """`1_mask.png` beside `1.jpg`, or `masks` beside `images`. Without such a partner, a mask may be one for a face."""
    suspects = {parts for parts in images if _HINT.search("/".join(parts).lower()) and _subject(parts)[1]}
    if not suspects:
        return set()
    photographs = [parts for parts in images if parts not in suspects]
    subjects = {_subject(parts)[0] for parts in photographs}
    beside_images = {
        parts[:at] for parts in photographs for at, name in enumerate(parts) if name.lower() in IMAGE_FOLDERS
    }
    return {
        parts
        for parts in suspects
        if _subject(parts)[0] in subjects
        or any(parts[:at] in beside_images and is_mask_folder(name) for at, name in enumerate(parts[:-1]))
    }


def _subject(parts: Parts) -> tuple[Parts, bool]:
    """The path without its words for image and mask, and whether it had one for mask."""
    name = _FURTHER_MASK.sub(r"\1", parts[-1].rpartition(".")[0])
    pieces = [*map(_folder_subject, parts[:-1]), _without_roles(name)]
    return tuple(text for text, _ in pieces if text), any(is_mask for _, is_mask in pieces)


def _without_roles(name: str) -> tuple[str, bool]:
    found = [word for word in re.findall(r"\d+|[^\d ]+", " ".join(words(name))) if word not in _IMAGE_WORDS]
    kept = [word for word in found if not _MASK.fullmatch(word)]
    return " ".join(word for word in kept if word != "ground"), len(kept) < len(found)


_folder_subject = cache(_without_roles)


def namesake_masks(prefix: str, images: list[Parts]) -> set[Parts]:
    """`1.png` beside `1.jpg`, where the files of one type are flat areas and their namesakes are not."""
    pairs = defaultdict(list)
    for first, second in pairwise(images):  # in order of name
        (stem, _, suffix), (other_stem, _, other_suffix) = first[-1].rpartition("."), second[-1].rpartition(".")
        if stem == other_stem and first[:-1] == second[:-1]:
            pairs[suffix, other_suffix].append((first, second))
    masks: set[Parts] = set()
    for found in pairs.values():
        sample = found[:: max(1, len(found) // _PAIRS_LOOKED_AT)]
        are_flat = np.mean([[_is_flat(prefix + "/".join(parts)) for parts in pair] for pair in sample], axis=0) > 0.5
        if are_flat.sum() == 1:
            masks.update(pair[are_flat.argmax()] for pair in found)
    return masks


def _is_flat(path: str) -> bool:
    try:
        with open_image(path) as image:
            counts = sorted(image.convert("L").histogram())
    except Exception:  # it is named when it is decoded
        return False
    return sum(counts[-4:]) > 0.95 * sum(counts)
