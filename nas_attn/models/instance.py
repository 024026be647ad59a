"""A model that is given as a finished `nn.Module`, and so cannot be constructed again for each seed."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from nas_attn.errors import UserError

_SAME_SCALE_WITHIN = 1.5
_LEAST_VALUES_FOR_A_SCALE = 64


def is_trained(model: nn.Module) -> bool:
    """Training moves the scales of normalisation layers, and takes weights out of the range that torch draws from."""
    if getattr(model, "starts_pretrained", False):
        return True
    norms = [layer for layer in model.modules() if isinstance(layer, _NormBase | nn.GroupNorm | nn.LayerNorm)]
    if scales := [layer.weight for layer in norms if _has_weight(layer) and layer.weight.requires_grad]:
        return not all(map(_is_constant, scales))
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Linear) and _has_weight(layer)]
    if all(layer.weight.abs().max() <= 1.0001 / math.sqrt(layer.weight[0].numel()) for layer in layers):
        return False
    raise UserError(
        "model: it cannot be told whether this module has been trained. Write {'name': module, 'pretrained': True} to "
        "fine-tune its weights, or False to draw new ones for each seed."
    )


@torch.no_grad()
def redraw(model: nn.Module) -> None:
    """New random weights of about the old ones' scale. Constants, such as a scale of 0, and frozen weights stay."""
    for layer, own in _resettable(model):
        old = [each.clone() for each in own]
        layer.reset_parameters()  # type: ignore[operator]
        for new, before in zip(own, old, strict=True):
            if not new.requires_grad or (_is_constant(before) and (before.numel() > 1 or _is_round(before))):
                new.copy_(before)
            elif new.numel() >= _LEAST_VALUES_FOR_A_SCALE and not _is_constant(new):
                ratio = float(before.std() / new.std())
                new.mul_(1 if 1 / _SAME_SCALE_WITHIN < ratio < _SAME_SCALE_WITHIN else ratio)


def drawn_tensors(model: nn.Module) -> list[Tensor]:
    """Those whose values are an accident of construction, if the model is untrained."""
    statistics = [each for layer in model.modules() if isinstance(layer, _NormBase) for each in layer.buffers()]
    return [*(each for each in model.parameters() if each.requires_grad), *statistics]


def _resettable(model: nn.Module) -> Iterator[tuple[nn.Module, list[nn.Parameter]]]:
    for layer in model.modules():
        own = list(layer.parameters())
        if hasattr(layer, "reset_parameters") and not any(map(nn.parameter.is_lazy, own)):
            yield layer, own


def _has_weight(layer: nn.Module) -> bool:
    return isinstance(layer.weight, Tensor) and not nn.parameter.is_lazy(layer.weight)


def _is_constant(values: Tensor) -> bool:
    return bool((values == values.flatten()[0]).all())


def _is_round(value: Tensor) -> bool:
    return float(value) in (0, 1)
