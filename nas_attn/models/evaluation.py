"""Evaluating models that were written for training batches only. Exports copy this source."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


def is_bare_squeeze(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """`squeeze()` without an axis, which also removes that of a batch of one."""
    return name == "squeeze" and len(args) == 1 and not kwargs and not isinstance(args[0], nn.Parameter)


def squeeze_within_images(values: Tensor) -> Tensor:
    return values.squeeze(tuple(range(1, values.dim())))


class Evaluation(TorchFunctionMode):
    def __init__(self, dropout: bool) -> None:
        super().__init__()
        self.dropout = dropout

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if is_bare_squeeze(name, args, kwargs):
            return squeeze_within_images(args[0])
        return args[0] if "dropout" in name and not self.dropout else func(*args, **kwargs)


def _steady_forward(model: nn.Module, dropout: bool, *args: Any, **kwargs: Any) -> Any:
    if model.training:
        return type(model).forward(model, *args, **kwargs)
    with Evaluation(dropout):
        return type(model).forward(model, *args, **kwargs)


def steady_evaluation(model: nn.Module, dropout: bool) -> None:
    """In evaluation mode, `squeeze()` spares the batch axis, and dropout is off unless `dropout` keeps it."""
    model.forward = partial(_steady_forward, model, dropout)
