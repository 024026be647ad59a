"""Object detection."""

from typing import Any

import torch
from torch import Generator, Tensor, nn

from nas_attn.data.boxes import CROWD, PADDING
from nas_attn.training.detection_augment import move
from nas_attn.training.detection_insight import describe_detector
from nas_attn.training.detection_metric import OVERLAPS, Matches, evaluator_library
from nas_attn.training.feed import Data
from nas_attn.training.recipe import Recipe
from nas_attn.training.task import Scorer


class Detection:
    def __init__(self, recipe: Recipe, data: Data) -> None:
        evaluator_library()  # if it is missing, say so before any training
        self.recipe, self.data = recipe, data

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

    def describe(self, model: nn.Module) -> dict[str, Any]:
        return describe_detector(model, self, self.data, self.recipe.batch_size)
