"""Calling a study's `training.function`, and checking that it feeds the model what the study would."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from nas_attn.data.dataset import Dataset
from nas_attn.errors import UserError
from nas_attn.models.sources import Normalisation
from nas_attn.training.feed import Data

_MOST_VALUES = 2**26
"""Inputs are watched until they add up to this many."""
_COMPARED_IMAGES = 256
_SAME_RANGE_WITHIN = 0.02
_SAME_MOMENTS_WITHIN = 0.25
"""In deviations. Augmentation moves the moments by less."""


class Examples(torch.utils.data.Dataset[tuple[Tensor, Tensor]]):
    """One split as (normalised C×H×W image, label), on the CPU."""

    def __init__(self, dataset: Dataset, split: str, normalisation: Normalisation) -> None:
        self._data, self._split = Data(dataset, *normalisation, torch.device("cpu")), dataset.splits[split]
        self.classes = dataset.classes

    def __len__(self) -> int:
        return len(self._split)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        image = self._data.normalise(torch.tensor(self._split.images[index])[None])[0]
        return image, torch.tensor(self._split.labels[index])


class Inputs:
    """As a model's hook, it gathers the shapes of the images given to it, and each channel's moments and range."""

    def __init__(self) -> None:
        self.shapes: set[tuple[int, ...]] = set()
        self._rows: list[Tensor] = []
        self._values = 0

    def __call__(self, model: nn.Module | None, args: tuple[Any, ...]) -> None:
        if args and isinstance(args[0], Tensor) and args[0].dim() == 4:
            self.shapes.add(tuple(args[0].shape[1:]))
            if self._values < _MOST_VALUES:
                images, pixels = args[0].detach().float(), (2, 3)
                facts = images.mean(pixels), images.square().mean(pixels), images.amin(pixels), images.amax(pixels)
                self._rows.append(torch.stack(facts))
                self._values += images.numel()

    def summary(self) -> tuple[Tensor, Tensor, Tensor]:
        """By channel: the mean, the deviation, and the least and greatest value."""
        means, squares, least, greatest = torch.cat([rows.cpu() for rows in self._rows], 1)
        deviation = (squares.mean(0) - means.mean(0) ** 2).clamp(min=1e-12).sqrt()
        return means.mean(0), deviation, torch.stack([least.amin(0), greatest.amax(0)])


def train_with(
    function: Callable[..., Any], model: nn.Module, seed: int, data: Data, normalisation: Normalisation
) -> Any:
    """What the function returns. If that is None, the model is fit to be scored on `data`."""
    if "splits" in inspect.signature(function).parameters:
        splits = {name: Examples(data.dataset, name, normalisation) for name in data.dataset.splits}
        return function(model, seed, splits=splits)
    with model.register_forward_pre_hook(seen := Inputs()):
        scores = function(model, seed)
    if scores is None and seen.shapes and (difference := _difference(seen, data)):
        raise UserError(
            f"training.function gave the model {difference}, so the study cannot score it. Give the function a "
            "parameter `splits` and train on splits['train'], or make data.image_size, model.mean and model.std "
            "match its images, or return its own scores."
        )
    return scores


def _difference(seen: Inputs, data: Data) -> str | None:
    if (shape := data.dataset.shape) not in seen.shapes:
        return f"images of the shape {max(seen.shapes)}, but the study's have {shape}"
    ours = Inputs()
    for images, _ in data["train"].batches(torch.arange(min(len(data["train"]), _COMPARED_IMAGES)), 32):
        ours(None, (data.normalise(images),))
    (mean, deviation, limits), (our_mean, our_deviation, our_limits) = seen.summary(), ours.summary()
    # Padding and cropping keep the range of the values, and noise and mixing keep their moments.
    same_range = (limits - our_limits).abs() <= _SAME_RANGE_WITHIN * our_limits.diff(dim=0)
    apart = torch.maximum((mean - our_mean).abs(), (deviation - our_deviation).abs())
    if same_range.all() or (apart <= _SAME_MOMENTS_WITHIN * our_deviation + 1e-3).all():
        return None
    return (
        f"images with a mean of {mean.mean():.2f} and a deviation of {deviation.mean():.2f}, "
        f"but the study's have {our_mean.mean():.2f} and {our_deviation.mean():.2f}"
    )
