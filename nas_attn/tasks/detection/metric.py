"""Average precision as COCO defines it, on any resample of the images."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nas_attn.errors import UserError
from nas_attn.tasks.detection import CROWD, DIFFICULT, ORDINARY, PADDING

OVERLAPS = {"map50": [0.5], "map": np.linspace(0.5, 0.95, 10).tolist()}
RECALLS = np.linspace(0, 1, 101)


def evaluator_library() -> Any:
    try:
        import faster_coco_eval
    except ImportError as error:
        raise UserError("detection needs the faster-coco-eval package: pip install faster-coco-eval") from error
    return faster_coco_eval


class Matches:
    """Which detections are right. A box is matched within its image, so a resample only weighs the images anew."""

    def __init__(self, detections: np.ndarray, labels: np.ndarray, classes: int, overlaps: Sequence[float]) -> None:
        owners, slots = np.nonzero(detections[..., 5] != PADDING)
        order = np.argsort(-detections[owners, slots, 4], kind="stable")
        owners, rows = owners[order], detections[owners, slots][order]
        outcomes = np.stack(list(_outcomes(owners, rows, labels, classes, overlaps)))
        members = [rows[:, 5] == number for number in range(classes)]
        self._by_class = [(owners[own], outcomes[:, own] > 0, outcomes[:, own] >= 0) for own in members]
        scored = np.where(labels[..., 5] == ORDINARY, labels[..., 4], PADDING)
        self.objects = np.stack([(scored == number).sum(1) for number in range(classes)], axis=1)
        """By image and class."""

    def precisions(self, images: np.ndarray) -> np.ndarray:
        """By class, overlap and each of `RECALLS`; NaN for a class that the images lack."""
        weights = np.bincount(images, minlength=len(self.objects))
        curves = []
        for (owners, right, counted), objects in zip(self._by_class, weights @ self.objects, strict=True):
            curve = np.full((len(right), len(RECALLS)), np.nan)
            found, made = (weights[owners] * right).cumsum(1), (weights[owners] * counted).cumsum(1)
            for overlap in range(len(right)) if objects else ():
                precision = np.append(found[overlap] / np.maximum(made[overlap], 1), 0)
                best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
                curve[overlap] = best_from_here[np.searchsorted(found[overlap] / objects, RECALLS)]
            curves.append(curve)
        return np.stack(curves)

    def score(self, images: np.ndarray) -> float:
        """The mean over classes and overlaps, in percent."""
        precisions = self.precisions(images)
        return 0.0 if np.isnan(precisions).all() else 100 * float(np.nanmean(precisions))


def _outcomes(
    owners: np.ndarray, rows: np.ndarray, labels: np.ndarray, classes: int, overlaps: Sequence[float]
) -> Iterator[np.ndarray]:
    """For each overlap and detection: 1 if right, 0 if wrong, -1 if it is of a box that does not count."""
    library = evaluator_library()
    images, slots = np.nonzero(labels[..., 4] != PADDING)
    truth = labels[images, slots]

    def collection(images: np.ndarray, boxes: np.ndarray, category: int, **columns: np.ndarray) -> Any:
        corner, sides = boxes[:, :2].astype(float), boxes[:, 2:4].astype(float) - boxes[:, :2]
        columns |= {"id": 1 + np.arange(len(boxes)), "image_id": images, "bbox": np.hstack([corner, sides])}
        columns["category_id"] = boxes[:, category].astype(int)
        entries = zip(*(column.tolist() for column in columns.values()), strict=True)
        return library.COCO(
            {
                "images": [{"id": number} for number in range(len(labels))],
                "categories": [{"id": number} for number in range(classes)],
                "annotations": [dict(zip(columns, entry, strict=True)) for entry in entries],
            }
        )

    # The evaluator ignores a box whose area is out of range, which is how Pascal VOC treats a difficult one.
    kinds = truth[:, 5]
    wanted = collection(images, truth, 4, area=np.where(kinds == DIFFICULT, -1, 1), iscrowd=(kinds == CROWD) * 1)
    found = collection(owners, rows, 5, area=np.ones(len(rows)), score=rows[:, 4])
    most = int(np.bincount(owners).max(initial=1))
    for overlap in overlaps:
        evaluator = library.COCOeval_faster(wanted, found, "bbox", print_function=lambda *_: None)
        params = evaluator.params
        params.iouThrs, params.maxDets = [overlap], [most]
        params.areaRng, params.areaRngLbl = params.areaRng[:1], params.areaRngLbl[:1]
        evaluator.evaluate()
        outcome = np.zeros(len(rows), np.int8)
        for pair in evaluator.eval["matched"]:
            detection, box = map(int, pair.split("_"))
            outcome[detection - 1] = 1 if kinds[box - 1] == ORDINARY else -1
        yield outcome
