"""The optimiser of a run, and its schedule."""

import math
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode

from nas_attn import usercode
from nas_attn.attention.ops import memory_order
from nas_attn.errors import UserError
from nas_attn.models.insertion import AttentionSlot
from nas_attn.training.recipe import OPTIMIZERS, Recipe

_MOST_HASTE = 30
_LEAST_FOR_VIEWS = 500_000


def make_optimizer(
    model: nn.Module, new: Collection[nn.Module], recipe: Recipe, steps: int, fused: bool = True
) -> Optimizer:
    """`new` are the modules without pretrained weights, which may learn faster."""
    if recipe.optimizer not in OPTIMIZERS:
        optimizer = usercode.load(recipe.optimizer)(model)
        if not isinstance(optimizer, Optimizer):
            raise UserError(f"training.optimizer must return a torch optimiser, not {type(optimizer).__name__}")
        return optimizer
    assert recipe.learning_rate is not None and recipe.weight_decay is not None
    fresh = {parameter for module in new for parameter in module.parameters()}
    # Attention that starts switched off has a long way to go, which a short run must cover in longer steps.
    slots = (module for module in new if isinstance(module, AttentionSlot))
    hurried = {parameter for slot in slots for parameter in slot.parameters()}
    haste = min(max(recipe.attention_steps / steps, 1), _MOST_HASTE)
    members: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in model.parameters():
        if parameter.requires_grad:
            rate = recipe.learning_rate * (recipe.new_weights_factor if parameter in fresh else 1)
            rate *= haste if parameter in hurried else 1
            decay = recipe.weight_decay if recipe.decay_all or parameter.dim() > 1 else 0.0
            members.setdefault((rate, decay), []).append(parameter)
    groups: Any = [{"params": each, "lr": rate, "weight_decay": decay} for (rate, decay), each in members.items()]
    if recipe.optimizer == "sgd":
        sgd = torch.optim.SGD(groups, momentum=recipe.momentum, nesterov=recipe.nesterov, fused=fused)
        # Fused SGD leaves these uninitialised if float16's loss scaling skips the first step.
        for parameter in (parameter for each in members.values() for parameter in each if recipe.momentum):
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    kind = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return kind(groups, betas=(recipe.momentum, 0.999), fused=fused)


def stepping(model: nn.Module) -> AbstractContextManager[Any]:
    """For the optimiser's steps. On a small model, the mode would cost more than it saves."""
    size = sum(each.numel() for each in model.parameters() if each.is_cpu and not each.is_contiguous())
    return _AsStored() if size > _LEAST_FOR_VIEWS else nullcontext()


class _AsStored(TorchFunctionMode):
    """The CPU's fused kernels transpose a copy of each channels-last gradient, which they never read."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in (torch._fused_adam_, torch._fused_adamw_, torch._fused_sgd_):
            args = tuple(list(map(_as_stored, tensors)) for tensors in args)
        return func(*args, **(kwargs or {}))


def _as_stored(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_contiguous() else tensor.permute(memory_order(tensor))


def rate_factor(recipe: Recipe, step: int, steps: int) -> float:
    """The share of the peak learning rate at a step, counted from 0."""
    warmup = round(recipe.warmup * steps)
    if step < warmup:
        return (step + 1) / (warmup + 1)
    progress = (step - warmup) / (steps - warmup)
    match recipe.schedule:
        case "cosine":
            return (1 + math.cos(math.pi * progress)) / 2
        case "linear":
            return 1 - progress
        case "step":
            return 0.1 ** sum(step >= milestone * steps for milestone in recipe.milestones)
    return 1.0
