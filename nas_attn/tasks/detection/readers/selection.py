"""From annotations to splits of padded arrays, with the boxes where their objects are in the stored images."""

import math
from itertools import product

import numpy as np

from nas_attn.data.classes import number_classes
from nas_attn.data.decode import window
from nas_attn.data.formats import ImageFormat
from nas_attn.data.leaks import gaps
from nas_attn.data.listing import TEST, VAL, Listing
from nas_attn.data.scan import Scan
from nas_attn.data.settings import DataSettings
from nas_attn.data.splits import Selection, divide
from nas_attn.errors import UserError
from nas_attn.tasks.detection import CROWD, ORDINARY, PADDING
from nas_attn.tasks.detection.readers.annotation import ANY_CLASS, Annotation, Box, Tally, shown
from nas_attn.tasks.detection.readers.merging import merged

MOST_BOXES = 2000
_STEPS_PER_PIXEL = 16  # coarser than any format's rounding, so that all formats give the same numbers


def select_boxes(listing: Listing, scan: Scan, image_format: ImageFormat, settings: DataSettings) -> Selection:
    tally = Tally()
    annotations = [listing.labels[index] for index in scan.sizes]
    if settings.classes:
        annotations = merged(annotations, settings.classes, tally)
    cleaned = {
        index: _clean(annotation, size, tally)
        for annotation, (index, size) in zip(annotations, scan.sizes.items(), strict=True)
    }
    usable = {index: each for index, each in cleaned.items() if each is not None}
    boxes = {index: [box for box in each if box.name != ANY_CLASS] for index, each in usable.items()}
    if not any(boxes.values()):
        raise UserError(
            " ".join([f"{settings.source} has no usable boxes.", *map(str, [*listing.notes, *tally.notes])])
        )
    owners = [listing.splits[index] for index, each in boxes.items() for _ in each]
    classes, numbers = number_classes([box.name for each in boxes.values() for box in each], owners, None, settings)
    by_image = np.split(numbers, np.cumsum([len(each) for each in boxes.values()])[:-1])
    rows = {}
    for (index, each), own in zip(boxes.items(), by_image, strict=True):
        # A region that no class counts is a crowd of each.
        regions = product((box for box in usable[index] if box.name == ANY_CLASS), range(len(classes)))
        rows[index] = _rows([*zip(each, own, strict=True), *regions], scan.sizes[index], image_format)

    # Each image counts for its rarest class, which is the one that a split is likeliest to lack.
    frequency = np.bincount(numbers)
    strata = [min(own, key=lambda number: (frequency[number], number), default=len(classes)) for own in by_image]
    selection = divide(listing, scan, settings, list(rows), classes, np.array(strata))
    counts, most = [], max(map(len, rows.values()))
    for name, indices in selection.indices.items():
        labels = selection.labels[name] = np.zeros((len(indices), most, 6), np.float32)
        labels[..., 4] = PADDING
        for padded, index in zip(labels, indices.tolist(), strict=True):
            padded[: len(rows[index])] = rows[index]
        scored = labels[(labels[..., 4] != PADDING) & (labels[..., 5] == ORDINARY)]
        if not len(scored):
            raise UserError(
                f"the {name} split of {settings.source} has no boxes; label it, or remove it to have one made"
            )
        counts.append(np.bincount(scored[:, 4].astype(int), minlength=len(classes)))
    made = {VAL, TEST}.difference(listing.splits[index] for index in rows)
    selection.notes = [*tally.notes, *selection.notes, *gaps(classes, np.stack(counts), "box", made)]
    return selection


def _clean(annotation: Annotation, size: tuple[int, int], tally: Tally) -> list[Box] | None:
    """The boxes in the upright image's pixels. None if the image cannot be used."""
    name, (height, width) = shown(annotation.image), size
    if len(annotation.boxes) > MOST_BOXES:
        raise UserError(f"{name} has {len(annotation.boxes):,} boxes; the limit is {MOST_BOXES:,}. Cut it into tiles.")
    stated = annotation.size if annotation.size and all(0 < side < math.inf for side in annotation.size) else size
    if not annotation.relative and annotation.boxes and stated != size:
        sizes = f"{name} ({width}×{height}, labelled as {stated[1]:g}×{stated[0]:g})"
        if not math.isclose(stated[0] / stated[1], height / width, rel_tol=0.02):
            tally.add("Left out {} turned or cropped since labelling", "image", sizes)
            return None
        tally.add("Scaled the boxes of {} resized since labelling", "image", sizes)
    scale = (width, height) if annotation.relative else (width / stated[1], height / stated[0])
    kept: dict[Box, None] = {}
    for box in annotation.boxes:
        given = [
            round(edge * factor * _STEPS_PER_PIXEL, 0) / _STEPS_PER_PIXEL
            for edge, factor in zip(box.corners, scale * 2, strict=True)
        ]
        left, top, right, bottom = (
            min(max(0.0, edge), end) for edge, end in zip(given, (width, height) * 2, strict=True)
        )
        inside = box._replace(corners=(left, top, right, bottom))
        if not (given[0] < given[2] and given[1] < given[3] and all(map(math.isfinite, given))):
            tally.add("Dropped {} without area", "box", name)
        elif left == right or top == bottom:
            tally.add("Dropped {} outside the image", "box", name)
        elif inside in kept:
            tally.add("Dropped {} given twice", "box", name)
        else:
            kept[inside] = None
            if list(inside.corners) != given:
                tally.add("Cut {} at the image's edge", "box", name)
            if box.kind == CROWD:
                noun = "DontCare region" if box.name == ANY_CLASS else "crowd region"
                tally.add("Neither training nor scores count {}", noun, name)
            elif box.kind != ORDINARY:
                tally.add("Scores do not count {} marked difficult", "box", name)
    if not kept:
        tally.add("Kept {} without objects", "image", name)
    return list(kept)


def _rows(boxes: list[tuple[Box, int]], size: tuple[int, int], image_format: ImageFormat) -> np.ndarray:
    corner, inner = window(size, image_format.size, image_format.resize)
    rows = np.array(sorted((*box.corners, number, box.kind) for box, number in boxes))
    rows = rows.reshape(-1, 6).astype(float)
    rows[:, :4] = rows[:, :4] * np.tile(np.divide(inner, size[::-1]), 2) + np.tile(corner, 2)
    return rows
