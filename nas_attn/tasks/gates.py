"""How much each inserted module of a trained network depends on the image."""

import math
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from nas_attn.models.insertion import AttentionSlot
from nas_attn.models.trace import evaluating
from nas_attn.training.feed import Data

_GATE_PIXELS = 2**17
"""Gates are measured on about this many pixels, in 4 to 32 images."""


def gate_inputs(data: Data) -> Tensor:
    """The first few validation images, normalised, for `gate_variation`."""
    count = min(max(_GATE_PIXELS // math.prod(data.dataset.shape[1:]), 4), 32, len(data["val"]))
    return data.normalise(next(data["val"].batches(torch.arange(count), count))[0])


def activity(model: nn.Module, data: Data) -> float | None:
    """The largest `output` of `gate_variation`. A module that changes its map's size counts as fully active."""
    measured = gate_variation(model, gate_inputs(data))
    return max((1.0 if each["output"] is None else each["output"] for each in measured), default=None)


def gate_variation(model: nn.Module, inputs: Tensor) -> list[dict[str, Any]]:
    """How much each inserted module depends on the image, in any model that can be called with `inputs`.

    `gate` is the deviation between images of the module's sigmoid or softmax values over their root mean square, for
    the liveliest of its gates. `output` is the share of the output's deviation that the best fixed scale and shift per
    channel leaves unexplained. Each is None where it does not apply.
    """
    slots = {slot: path for path, slot in model.named_modules() if isinstance(slot, AttentionSlot)}
    half = len(inputs) // 2
    if not slots or not half:
        return []
    watcher = _GateWatcher()
    with ExitStack() as stack:
        stack.enter_context(evaluating(model))
        for slot in slots:
            stack.enter_context(slot.register_forward_pre_hook(watcher.enter))
            stack.enter_context(slot.register_forward_hook(watcher.leave))
        stack.enter_context(watcher)
        # Two batches can be compared element by element, wherever a module keeps the batch axis of its gates.
        model(inputs[:half])
        model(inputs[half : 2 * half])
    measured = []
    for slot, (first, second) in watcher.seen.items():
        pairs = zip(first["gates"], second["gates"], strict=False)
        gate = max((_ratio((a - b).norm(), (a.norm() ** 2 + b.norm() ** 2).sqrt()) for a, b in pairs), default=None)
        x, y = (torch.cat([first[side], second[side]]) for side in ("input", "output"))
        output = _unexplained(x, y, 3 if slot.channels_last else 1) if x.shape == y.shape else None
        measured.append({"slot": slots[slot], "gate": gate, "output": output})
    return measured


def _unexplained(x: Tensor, y: Tensor, channel_axis: int) -> float:
    others = [axis for axis in range(4) if axis != channel_axis]
    x, y = x - x.mean(others, keepdim=True), y - y.mean(others, keepdim=True)
    slopes = ((x * y).sum(others, keepdim=True) / (x * x).sum(others, keepdim=True)).nan_to_num()
    return _ratio((y - slopes * x).norm(), y.norm())


def _ratio(part: Tensor, whole: Tensor) -> float:
    return round(float((part / whole).nan_to_num()), 4)


class _GateWatcher(TorchFunctionMode):
    """Keeps, for each call of a slot, what went in and out and the gates computed in between."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: dict[Any, list[dict[str, Any]]] = {}
        self._gates: list[Tensor] | None = None

    def enter(self, slot: nn.Module, args: tuple[Tensor, ...]) -> None:
        self._gates = []
        self.seen.setdefault(slot, []).append({"input": _copy(args[0]), "gates": self._gates})

    def leave(self, slot: nn.Module, args: object, output: Tensor) -> None:
        self._gates, self.seen[slot][-1]["output"] = None, _copy(output)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if self._gates is not None and getattr(func, "__name__", "").strip("_") in (
            "sigmoid",
            "hardsigmoid",
            "softmax",
        ):
            self._gates.append(_copy(result))
        return result


def _copy(tensor: Tensor) -> Tensor:
    """Safe from later operations in place."""
    return tensor.to(torch.float32, copy=True)
