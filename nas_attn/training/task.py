"""What the loop needs to know about a kind of problem."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from torch import Generator, Tensor, nn

Scorer = Callable[[np.ndarray], float]
"""The metric in percent on the images with the given indices, which may repeat."""


class Task(Protocol):
    def training_batch(self, images: Tensor, labels: Tensor, generator: Generator) -> tuple[Tensor, Any]:
        """The network's augmented input and the loss's targets, from images and labels as stored."""

    def loss(self, model: nn.Module, inputs: Tensor, targets: Any) -> Tensor: ...

    def predict(self, model: nn.Module, inputs: Tensor) -> Tensor:
        """One row per image."""

    def scorer(self, predictions: Tensor, labels: Tensor) -> Scorer:
        """Both tensors are on the CPU."""

    def describe(self, model: nn.Module) -> dict[str, Any]:
        """What the report shows of a trained finalist, from validation images, as JSON data."""
