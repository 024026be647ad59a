"""Comparing a few steps of the fast path with plain float32 steps."""

import math
from collections.abc import Callable, Collection
from itertools import islice
from typing import get_args

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from nas_attn.training.device import exact_convolutions, is_out_of_memory, untuned_convolutions
from nas_attn.training.graph import WARM_UP_STEPS
from nas_attn.training.loop import Trainer
from nas_attn.training.recipe import Part, Recipe

PARTS: frozenset[Part] = frozenset(get_args(Part))
_STEPS = {"cpu": 2, "cuda": WARM_UP_STEPS + 2}
_BATCH_SIZE = {"cpu": 8, "cuda": 32}
_SLOWDOWN = 100
"""The weights hardly move, so that small differences do not grow from step to step."""
_EXACT_WITHIN, _ROUNDED_WITHIN = 0.05, 0.5
"""Distances between two changes of the weights, as a share of the plain one's length."""
_FLOAT32_ROUNDING, _MIXED_ROUNDING = 2**-18, 2**-8
_MARGIN = 3
_LOSS_SCALE = 128.0
"""From its usual start, float16's scaling skips the first steps."""


def brief(recipe: Recipe, device: torch.device, images: int) -> Recipe:
    """The recipe of the steps that are compared."""
    size = max(min(recipe.batch_size, _BATCH_SIZE[device.type], images // _STEPS[device.type]), 2)
    few = {"epochs": 1, "batch_size": size, "accumulate": 1, "average": 0}
    return recipe.model_copy(update=few | {"schedule": "constant", "warmup": 0, "compile": False})


def faulty_parts(trainer: Callable[[Collection[Part]], Trainer]) -> dict[Part, str]:
    """The parts that fail or disagree, with what each did. `trainer` starts one and the same run without some parts."""
    with exact_convolutions(), untuned_convolutions():
        try:
            first = trainer(PARTS)
            plain, can_mix = _change(first), first.native_precision is not None
            del first  # so that only one trainer holds memory at a time
        except torch.AcceleratorError:
            raise
        except Exception:  # not the fast path's fault; the network's own run will report it
            return {}
        if not 0 < plain.norm() < math.inf:
            return {}

        def distance(parts: Collection[Part], rounding: float = 0) -> float:
            return float((_change(trainer(PARTS.difference(parts)), rounding) - plain).norm() / plain.norm())

        def fault(parts: Collection[Part]) -> str | None:
            is_mixed = "mixed precision" in parts
            within, rounding = (_ROUNDED_WITHIN, _MIXED_ROUNDING) if is_mixed else (_EXACT_WITHIN, _FLOAT32_ROUNDING)
            try:
                found = distance(parts)
            except torch.AcceleratorError:
                raise
            except Exception as error:
                return None if is_out_of_memory(error) else f"failed ({type(error).__name__}: {str(error)[:200]})"
            if not math.isfinite(found):
                return "gave weights that are not finite"
            # A deep network magnifies rounding itself, and by how much is found by jittering its weights.
            if found <= within or found <= _MARGIN * distance((), rounding):
                return None
            return f"moved the weights {found:.0%} away from plain float32 steps"

        faults: dict[Part, str] = {}
        exact = sorted(PARTS - {"mixed precision"})
        if together := fault(exact):
            faults = {part: alone for part in exact if (alone := fault([part]))} or dict.fromkeys(exact, together)
        if can_mix and (mixed := fault(PARTS.difference(faults))):
            faults["mixed precision"] = mixed
        return faults


def _change(trainer: Trainer, rounding: float = 0) -> Tensor:
    model, device = trainer.model, trainer.data.device
    for layer in model.modules():  # dropout's masks differ between layouts and precisions
        if not list(layer.children()) and not isinstance(layer, _BatchNorm | torch.nn.RNNBase):
            layer.eval()
    trainer.peak_rates = [rate / _SLOWDOWN for rate in trainer.peak_rates]
    trainer.scaler = torch.amp.GradScaler(device.type, _LOSS_SCALE, enabled=trainer.scaler.is_enabled())
    weights = [each.detach() for each in model.parameters() if each.requires_grad]
    if rounding:
        torch.manual_seed(trainer.seed + 1)  # any randomness that is left counts as rounding too
        for each in weights:
            each.mul_(1 + rounding * torch.randn_like(each))
    before = torch.cat([each.flatten() for each in weights])
    for _ in islice(trainer.run(), _STEPS[device.type]):
        pass
    if trainer.graph and trainer.graph.failure:
        raise RuntimeError(trainer.graph.failure)
    return torch.cat([each.flatten() for each in weights]) - before
