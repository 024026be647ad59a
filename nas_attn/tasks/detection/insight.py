"""What a trained detector finds, as data that a report can draw without the network."""

import base64
import io
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from nas_attn.tasks.detection import ORDINARY, PADDING
from nas_attn.tasks.detection.metric import OVERLAPS, Matches
from nas_attn.training.feed import Data
from nas_attn.training.scoring import Supervision, predict

SCENES = 4
SHOWN_FROM_SCORE = 0.25
_PICTURE_SIDE = 416


def describe_detector(model: nn.Module, task: Supervision, data: Data, batch_size: int) -> dict[str, Any]:
    """The fields are those of `DetectorInsight`."""
    split = data.dataset.splits["val"]
    found = predict(model, task, data, "val", torch.arange(len(split)), batch_size).numpy()
    matches = Matches(found, split.labels, len(data.dataset.classes), OVERLAPS["map"])
    precisions, objects = 100 * matches.precisions(np.arange(len(split))), matches.objects.sum(0)
    curves = [
        {
            "label": label,
            "objects": int(objects[label]),
            "ap50": round(float(precisions[label, 0].mean()), 2),
            "ap": round(float(precisions[label].mean()), 2),
            "precision": precisions[label, 0].round(1).tolist(),
        }
        for label in np.flatnonzero(objects).tolist()
    ]
    # The first image of each class, then the first of all: the same for every network of a study.
    firsts = (matches.objects > 0).argmax(0).tolist()
    chosen = list(dict.fromkeys([*firsts, *range(min(len(split), SCENES))]))[:SCENES]
    scenes = [_scene(split.images[index], split.labels[index], found[index]) for index in chosen]
    return {"curves": curves, "scenes": scenes}


def _scene(image: np.ndarray, labels: np.ndarray, found: np.ndarray) -> dict[str, Any]:
    picture, file = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image), io.BytesIO()
    sides = np.tile(picture.size, 2)
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    picture.save(file, "JPEG", quality=85)

    def box(row: np.ndarray, label: float, score: float) -> dict[str, Any]:
        corners = (row[:4] / sides).clip(0).round(4).tolist()
        return {"corners": corners, "label": int(label), "score": round(float(score), 2)}

    return {
        "image": base64.b64encode(file.getvalue()).decode(),
        "truth": [box(row, row[4], 1) for row in labels if row[4] != PADDING and row[5] == ORDINARY],
        "found": [box(row, row[5], row[4]) for row in found if row[4] >= SHOWN_FROM_SCORE],
    }
