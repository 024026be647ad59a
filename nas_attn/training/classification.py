"""Image classification."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from nas_attn import usercode
from nas_attn.errors import UserError
from nas_attn.models.trace import tensors_in
from nas_attn.training.augment import mixup, shift_and_flip, zoom
from nas_attn.training.feed import Data
from nas_attn.training.insight import describe_classifier
from nas_attn.training.recipe import METRICS, Recipe
from nas_attn.training.task import Scorer


class Classification:
    def __init__(self, recipe: Recipe, data: Data) -> None:
        self.recipe, self.data = recipe, data
        self.classes = len(data.dataset.classes)
        self._weights = self._class_weights()
        self._loss = usercode.load(recipe.loss) if recipe.loss else self._cross_entropy
        self._transform = usercode.load(recipe.transform) if recipe.transform else None
        self._metric = None if recipe.metric in METRICS else usercode.load(recipe.metric)

    def training_batch(self, images: Tensor, labels: Tensor, generator: Generator) -> tuple[Tensor, Any]:
        augment = self.recipe.augment
        images = shift_and_flip(images, augment.shift or 0, bool(augment.flip), generator)
        if self._transform:
            images = self._transform(images.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        inputs = self.data.normalise(images)
        if augment.zoom:
            inputs = zoom(inputs, augment.zoom, generator)
        if self.recipe.mixup:
            return mixup(inputs, labels, self.classes, self.recipe.mixup, generator)
        return inputs, labels

    def loss(self, model: nn.Module, inputs: Tensor, targets: Any) -> Tensor:
        return self._loss(self.predict(model, inputs), targets)

    def predict(self, model: nn.Module, inputs: Tensor) -> Tensor:
        # Some networks add auxiliary outputs while they train.
        return next(tensors_in(model(inputs))).float()

    def scorer(self, predictions: Tensor, labels: Tensor) -> Scorer:
        if metric := self._metric:
            return lambda images: float(metric(predictions[images], labels[images]))
        guesses, truth = predictions.argmax(1).numpy(), labels.numpy()
        return lambda images: score(self.recipe.metric, guesses[images], truth[images], self.classes)

    def describe(self, model: nn.Module) -> dict[str, Any]:
        return describe_classifier(model, self, self.data)

    def _cross_entropy(self, scores: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(scores, targets, self._weights, label_smoothing=self.recipe.label_smoothing)

    def _class_weights(self) -> Tensor | None:
        weights = self.recipe.class_weights
        if weights == "balanced":
            counts = np.bincount(self.data.dataset.splits["train"].labels, minlength=self.classes)
            weights = (counts.mean() / np.maximum(counts, 1)).tolist()
        if weights is not None and len(weights) != self.classes:
            raise UserError(f"training.class_weights lists {len(weights)} weights for {self.classes} classes")
        return None if weights is None else torch.tensor(weights, device=self.data.device)


def score(metric: str, guesses: np.ndarray, truth: np.ndarray, classes: int) -> float:
    """In percent. Counting directly keeps the hundreds of resamples behind an interval cheap."""
    hits = np.bincount(truth[guesses == truth], minlength=classes)
    if metric == "accuracy":
        return 100 * float(hits.sum()) / len(truth)
    total = np.bincount(truth, minlength=classes)
    if metric == "macro_f1":
        hits, total = 2 * hits, total + np.bincount(guesses, minlength=classes)
    return 100 * float(np.mean(hits[total > 0] / total[total > 0]))
