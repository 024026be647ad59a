"""Object detection: its recipe, augmentation, loss and score, and what its exports say."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from nas_attn.data.dataset import Dataset
from nas_attn.models.settings import ModelSettings
from nas_attn.tasks.detection import CROWD, PADDING
from nas_attn.tasks.detection.insight import describe_detector
from nas_attn.tasks.detection.metric import OVERLAPS, Matches, evaluator_library
from nas_attn.tasks.detection.networks.factory import DetectorFactory
from nas_attn.tasks.detection.readers.prepare import prepare_boxes
from nas_attn.tasks.task import Task
from nas_attn.training.feed import Data
from nas_attn.training.recipe import Augmentation, Recipe
from nas_attn.training.scoring import Scorer

_LEAST_VISIBLE = 0.25
_OUTPUT = (
    "N × K × 6 rows of left, top, right, bottom, score and class index, best first, after non-maximum suppression. "
    "Unused rows have the class -1. Boxes are in the input's pixels; `model.locate(rows, file)` gives them in the "
    "file's. The differences above are in pixels, between corresponding boxes. Rounding may swap boxes of equal score, "
    "or tip one over a threshold; an export is refused if it tips more than 2%."
)
_DESCRIBE = '''\
def locate(rows: Tensor, path: str | Path, least_score: float = 0.25) -> Tensor:
    """One image's confident detections, with their boxes in the pixels of the upright file."""
    with open_image(path) as image:
        width, height = ImageOps.exif_transpose(image).size
    corner, inner = window((height, width), SHAPE[1:], PREPROCESSING["resize"])
    rows = rows[(rows[:, 4] >= least_score) & (rows[:, 5] >= 0)]
    shares = (rows[:, :4] - torch.tensor(corner * 2)) / torch.tensor(inner * 2)
    return torch.cat([shares.clamp(0, 1) * torch.tensor([width, height] * 2), rows[:, 4:]], 1)


def describe(rows: Tensor, path: str | Path) -> str:
    """One image's detections: class, score, and left, top, right and bottom."""
    found = locate(rows, path).tolist()
    lines = [f"{CLASSES[int(label)]} {score:.2f} {[round(edge) for edge in box]}" for *box, score, label in found]
    return "; ".join(lines) or "nothing"'''

_MOST_TIPPED = 0.02
_SAME_SCORE, _TIED_SCORE = 1e-3, 1e-5


class Detection(Task):
    factory_type = DetectorFactory
    output_name, output, describe_code = "detections", _OUTPUT, _DESCRIBE
    describes_with_file, packages = True, ("torchvision",)
    prepare = staticmethod(prepare_boxes)

    def __init__(self, recipe: Recipe, data: Data) -> None:
        evaluator_library()  # if it is missing, say so before any training
        super().__init__(recipe, data)

    @staticmethod
    def recipe_defaults(fine_tunes: bool, mirror: bool, side: int) -> dict[str, Any]:
        augment = {"shift": side // 8, "flip": mirror}
        return {"metric": "map50", "batch_size": 16, "epochs": 20 if fine_tunes else 100, "augment": augment}

    @staticmethod
    def model_defaults(model: ModelSettings, dataset: Dataset) -> dict[str, Any]:
        """COCO's 100 detections where no image has more objects than that, and otherwise twice the most."""
        most = max(int((split.labels[..., 4] != PADDING).sum(1).max()) for split in dataset.splits.values())
        is_crowded = most > model.max_detections and "max_detections" not in model.model_fields_set
        return {"max_detections": 2 * most} if is_crowded else {}

    def training_batch(self, images: Tensor, labels: Tensor, generator: Generator) -> tuple[Tensor, Any]:
        classes = torch.where(labels[..., 5:] == CROWD, PADDING, labels[..., 4:5])
        images, targets = move(images, torch.cat([labels[..., :4], classes], 2), self.recipe.augment, generator)
        return self.data.normalise(images), targets

    def loss(self, model: nn.Module, inputs: Tensor, targets: Any) -> Tensor:
        return model(inputs, targets)

    def predict(self, model: nn.Module, inputs: Tensor) -> Tensor:
        return model(inputs)

    def scorer(self, predictions: Tensor, labels: Tensor) -> Scorer:
        classes = len(self.data.dataset.classes)
        return Matches(predictions.numpy(), labels.numpy(), classes, OVERLAPS[self.recipe.metric]).score

    def insight(self, model: nn.Module) -> dict[str, Any]:
        return describe_detector(model, self, self.data, self.recipe.batch_size)

    @staticmethod
    def difference(outputs: np.ndarray, expected: np.ndarray, tolerance: float) -> float:
        """The largest distance between corresponding boxes; above `tolerance` if too many have no counterpart."""
        distances = np.concatenate([_distances(outputs, expected), _distances(expected, outputs)])
        close = distances <= tolerance
        return float(
            distances[close].max(initial=0) if (~close).sum() <= _MOST_TIPPED * len(close) else distances.max()
        )


def move(images: Tensor, targets: Tensor, augment: Augmentation, generator: Generator) -> tuple[Tensor, Tensor]:
    """Zoom, shift and mirror N×H×W×C images over black. Boxes that end up mostly outside become padding."""
    if not augment.is_on:
        return images, targets
    count, height, width, _ = images.shape
    shift, device = augment.shift or 0, images.device
    draws = torch.rand(count, 2, generator=generator, device=device)
    scale = ((1 - augment.zoom) ** (2 * draws[:, :1] - 1)).repeat(1, 2)
    if augment.flip:
        scale[:, 0] *= torch.where(draws[:, 1] < 0.5, -1, 1)
    size = scale.new_tensor([width, height])
    offset = size / 2 * (1 - scale) + torch.randint(-shift, shift + 1, (count, 2), generator=generator, device=device)
    return _warped(images, scale, offset), _moved(targets, scale, offset, size)


def _warped(images: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
    """What was at the point p is now at p × scale + offset."""
    count, height, width, _ = images.shape
    grid = scale.new_empty(count, height, width, 2)
    for axis, side in enumerate((width, height)):
        sources = (torch.arange(side, device=scale.device) + 0.5 - offset[:, axis, None]) / scale[:, axis, None]
        grid[..., axis] = (2 * sources / side - 1).unsqueeze(1 + axis)
    planes = images.permute(0, 3, 1, 2).float()
    return F.grid_sample(planes, grid, align_corners=False).permute(0, 2, 3, 1).contiguous()


def _moved(targets: Tensor, scale: Tensor, offset: Tensor, size: Tensor) -> Tensor:
    corners = targets[..., :4].unflatten(2, (2, 2)) * scale[:, None, None] + offset[:, None, None]
    whole = torch.stack([corners.amin(2), corners.amax(2)], 2)
    visible = whole.clamp(min=0).minimum(size)
    seen, area = ((boxes[:, :, 1] - boxes[:, :, 0]).prod(2) for boxes in (visible, whole))
    classes = torch.where(seen > _LEAST_VISIBLE * area, targets[..., 4], PADDING)
    return torch.cat([visible.flatten(2), classes[..., None]], 2)


def _distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From each box to the nearest other one of its image, class and score."""
    apart = np.abs(rows[:, :, None] - others[:, None])
    nearest = np.where((apart[..., 4] <= _SAME_SCORE) & (apart[..., 5] == 0), apart[..., :4].max(3), np.inf).min(2)
    # On a uniform area many boxes get one score, and each runtime keeps others among them.
    scores = rows[..., 4]
    is_tied = (np.abs(scores[:, :, None] - scores[:, None]) <= _TIED_SCORE * scores[..., None]).sum(2) > 1
    return nearest[(rows[..., 5] != -1) & ~(is_tied & np.isfinite(nearest))]
