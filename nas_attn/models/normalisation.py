"""Working out from trained weights which normalisation they were trained with."""

import math
from collections.abc import Sequence
from contextlib import suppress

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nas_attn.models.outputs import class_scores
from nas_attn.models.sources import Normalisation
from nas_attn.models.trace import evaluating

IMAGENET: Normalisation = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
_LARGEST_DIVERGENCE = 0.03
"""In nats. Weights that were trained on other kinds of image are usually further off under every normalisation."""
_CLEARLY_BETTER = 0.5


class _Reached(Exception):
    pass


def usual_normalisations(channels: int) -> list[Normalisation]:
    """ImageNet's, and values from −1 to 1, from 0 to 1 and from 0 to 255."""
    plain = [([mean] * channels, [std] * channels) for mean, std in ((0.5, 0.5), (0.0, 1.0), (0.0, 1 / 255))]
    return [IMAGENET] * (channels == 3) + plain


def shown_normalisation(
    model: nn.Module, images: Tensor, labels: Tensor | None, candidates: Sequence[Normalisation]
) -> Normalisation | None:
    """The candidate that the weights fit, or None if none does. The first is kept unless another is clearly better.

    `images` are N×C×H×W from 0 to 1. Without BatchNorm, only a classifier that knows the `labels` can tell.
    """
    norm = next((layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)), None)
    inputs = (
        (images - torch.tensor(mean).view(-1, 1, 1)) / torch.tensor(std).view(-1, 1, 1) for mean, std in candidates
    )
    with evaluating(model):
        if norm is not None and norm.track_running_stats:
            misfits, tolerated = [_divergence(model, norm, each) for each in inputs], _LARGEST_DIVERGENCE
        elif labels is not None:
            scores = [class_scores(model, model(each)) for each in inputs]
            misfits = [float(F.cross_entropy(each, labels)) for each in scores]
            tolerated = math.log(scores[0].shape[1]) / 2  # half the loss of guessing
        else:
            return None
    best = min(range(len(misfits)), key=misfits.__getitem__)
    if misfits[0] < tolerated and misfits[best] > _CLEARLY_BETTER * misfits[0]:
        best = 0
    return candidates[best] if misfits[best] < tolerated else None


def _divergence(model: nn.Module, norm: nn.BatchNorm2d, inputs: Tensor) -> float:
    """From the statistics that the layer stored to those of its input now, in the median channel."""
    divergence = math.inf

    def compare(_: nn.Module, args: tuple[Tensor, ...]) -> None:
        nonlocal divergence
        assert norm.running_mean is not None and norm.running_var is not None
        variance, mean = torch.var_mean(args[0], (0, 2, 3))
        stored = norm.running_var + 1e-12
        ratio = (variance + 1e-12) / stored
        divergence = float((ratio - 1 - ratio.log() + (mean - norm.running_mean) ** 2 / stored).median()) / 2
        raise _Reached

    with norm.register_forward_pre_hook(compare), suppress(_Reached):
        model(inputs)
    return divergence
