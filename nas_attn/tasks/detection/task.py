"""Object detection: its recipe, augmentation, loss and score, and what its exports say."""

from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor, nn

from nas_attn.codegen.own_code import Script
from nas_attn.data.dataset import Dataset
from nas_attn.data.decode import LETTERBOX_GREY
from nas_attn.data.settings import DataSettings
from nas_attn.models.factory import Factory, Knobs
from nas_attn.models.settings import ModelSettings
from nas_attn.tasks.detection import CROWD, PADDING
from nas_attn.tasks.detection.augment import move, recolour
from nas_attn.tasks.detection.insight import describe_detector
from nas_attn.tasks.detection.metric import OVERLAPS, Matches, evaluator_library
from nas_attn.tasks.detection.networks.factory import DetectorFactory
from nas_attn.tasks.detection.readers.prepare import prepare_boxes
from nas_attn.tasks.detection.ultralytics.export import WAY_BACK_README, way_back_code
from nas_attn.tasks.detection.ultralytics.source import Ultralytics
from nas_attn.tasks.task import Task
from nas_attn.training.feed import Data
from nas_attn.training.recipe import Recipe
from nas_attn.training.scoring import Scorer

_MOSAIC_EPOCHS = 0.8
"""The share of the epochs that has mosaics. The last ones see whole images, as scoring does."""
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
    least_curve_images = 16  # each has several objects
    prepare = staticmethod(prepare_boxes)

    def __init__(self, recipe: Recipe, data: Data) -> None:
        evaluator_library()  # if it is missing, say so before any training
        super().__init__(recipe, data)
        self._augment = recipe.augment
        self._background = LETTERBOX_GREY if data.dataset.resize == "letterbox" else 0

    @staticmethod
    def recipe_defaults(fine_tunes: bool, mirror: bool, side: int) -> dict[str, Any]:
        augment = {"shift": side // 8, "flip": mirror}
        return {"metric": "map50", "batch_size": 16, "epochs": 20 if fine_tunes else 100, "augment": augment}

    @staticmethod
    def model_defaults(model: ModelSettings, dataset: Dataset) -> dict[str, Any]:
        """COCO's 100 detections where no image has more objects than that, and otherwise twice the most."""
        labels = (split.labels for split in dataset.splits.values())
        most = max(int(((each[..., 4] != PADDING) & (each[..., 5] != CROWD)).sum(1).max()) for each in labels)
        is_crowded = most > model.max_detections and "max_detections" not in model.model_fields_set
        return {"max_detections": 2 * most} if is_crowded else {}

    def fitted_layers(self, factory: Factory, knobs: Knobs) -> dict[str, dict[str, Tensor]]:
        assert isinstance(factory, DetectorFactory)
        return factory.kept_classes(knobs, self.data.dataset.classes)

    def begin_epoch(self, model: Any, epoch: int) -> None:
        is_late = epoch >= _MOSAIC_EPOCHS * self.recipe.epochs
        self._augment = self.recipe.augment.model_copy(update={"mosaic": 0.0} if is_late else {})
        model.begin_epoch(epoch, self.recipe.epochs)

    def training_batch(self, images: Tensor, labels: Tensor, generator: Generator) -> tuple[Tensor, Any]:
        classes = torch.where(labels[..., 5:] == CROWD, PADDING, labels[..., 4:5])
        targets = torch.cat([labels[..., :4], classes], 2)
        images, targets = move(images, targets, self._augment, generator, self._background)
        return self.data.normalise(recolour(images, self._augment.colour, generator)), targets

    def loss(self, model: nn.Module, inputs: Tensor, targets: Any) -> Tensor:
        return model(inputs, targets)

    def predict(self, model: nn.Module, inputs: Tensor) -> Tensor:
        return model(inputs)

    def scorer(self, predictions: Tensor, labels: Tensor) -> Scorer:
        classes = len(self.data.dataset.classes)
        return Matches(predictions.numpy(), labels.numpy(), classes, OVERLAPS[self.recipe.metric]).score

    def export_code(self, factory: Factory, data: DataSettings, script: Script) -> str:
        return way_back_code(self.data.dataset.classes, data, script) if isinstance(factory.source, Ultralytics) else ""

    def export_readme(self, factory: Factory) -> str:
        return WAY_BACK_README * isinstance(factory.source, Ultralytics)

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


def _distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From each box to the nearest other one of its image, class and score."""
    apart = np.abs(rows[:, :, None] - others[:, None])
    nearest = np.where((apart[..., 4] <= _SAME_SCORE) & (apart[..., 5] == 0), apart[..., :4].max(3), np.inf).min(2)
    # On a uniform area many boxes get one score, and each runtime keeps others among them.
    scores = rows[..., 4]
    is_tied = (np.abs(scores[:, :, None] - scores[:, None]) <= _TIED_SCORE * scores[..., None]).sum(2) > 1
    return nearest[(rows[..., 5] != -1) & ~(is_tied & np.isfinite(nearest))]
