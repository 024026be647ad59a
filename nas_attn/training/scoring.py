"""What the loop needs of a task, and scoring a model on a split."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Generator, Tensor, nn

from nas_attn.models.trace import evaluating
from nas_attn.training.device import exact_convolutions, untuned_convolutions
from nas_attn.training.feed import Data

Scorer = Callable[[np.ndarray], float]
"""The metric in percent on the images with the given indices, which may repeat."""
RESAMPLES = 200
_BATCHES_AT_ONCE_ON_A_GPU = 4
"""Scoring keeps no activations for gradients, and a GPU waits for Python between small batches."""


class Supervision(Protocol):
    @abstractmethod
    def training_batch(self, images: Tensor, labels: Tensor, generator: Generator) -> tuple[Tensor, Any]:
        """The network's augmented input and the loss's targets, from images and labels as stored."""

    @abstractmethod
    def loss(self, model: nn.Module, inputs: Tensor, targets: Any) -> Tensor: ...

    @abstractmethod
    def predict(self, model: nn.Module, inputs: Tensor) -> Tensor:
        """One row per image."""

    @abstractmethod
    def scorer(self, predictions: Tensor, labels: Tensor) -> Scorer:
        """Both tensors are on the CPU."""

    def begin_epoch(self, model: nn.Module, epoch: int) -> None:
        """Called before an epoch's batches are made, also when a run resumes in its middle."""

    def log_loss(self, predictions: Tensor, labels: Tensor) -> float | None:
        """The mean negative log probability of the labels, where predictions give one."""
        return None


@dataclass(frozen=True)
class Score:
    value: float
    """NaN if the model's output is not finite."""
    resampled: list[float]
    """The metric on bootstrap samples of the groups. Every run gets the same samples, so they pair up."""
    log_loss: float | None = None


def predict(model: nn.Module, task: Supervision, data: Data, split: str, order: Tensor, batch_size: int) -> Tensor:
    with evaluating(model), exact_convolutions(), untuned_convolutions():
        batches = data[split].batches(
            order, batch_size * (_BATCHES_AT_ONCE_ON_A_GPU if data.device.type == "cuda" else 1)
        )
        return torch.cat([task.predict(model, data.normalise(images)) for images, _ in batches]).cpu()


def resamples_of(groups: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """The images of each bootstrap sample. A group, such as a patient, is drawn whole."""
    _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
    # Numbered as they come, images without groups get the draws that a study's earlier runs may have had.
    numbers, total, rng = first.argsort().argsort()[inverse], len(first), np.random.default_rng(0)
    for _ in range(count):
        draws = np.bincount(rng.integers(total, size=total), minlength=total)
        yield np.repeat(np.arange(len(groups)), draws[numbers])


def evaluate(
    model: nn.Module,
    task: Supervision,
    data: Data,
    split: str,
    batch_size: int,
    most: int | None = None,
    resamples: int = 0,
) -> Score:
    """Score the split, or its first `most` images."""
    count = min(len(data[split]), most or len(data[split]))
    predictions = predict(model, task, data, split, torch.arange(count), batch_size)
    if not predictions.isfinite().all():
        return Score(math.nan, [])
    labels = data[split].labels[:count].cpu()
    scorer = task.scorer(predictions, labels)
    value = scorer(np.arange(count))
    resampled = list(map(scorer, resamples_of(data[split].groups[:count], resamples)))
    # A user's metric may be undefined on a resample that lacks a rare class.
    resampled = [round(each if math.isfinite(each) else value, 4) for each in resampled]
    return Score(value, resampled, task.log_loss(predictions, labels))
