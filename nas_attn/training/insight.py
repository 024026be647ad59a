"""What a trained network looks at, as data that a report can draw without the network."""

import base64
import io
import math
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from nas_attn.models.surgery import AttentionSlot
from nas_attn.models.trace import Call, Value, evaluating, trace
from nas_attn.training.feed import Data
from nas_attn.training.task import Task

EXAMPLES = 6
_THUMBNAIL_SIDE = 128
_HEAT_SIDE = 16
_GATE_PIXELS = 2**17
"""Gates are measured on about this many pixels, in 4 to 32 images."""


def describe_classifier(model: nn.Module, task: Task, data: Data) -> dict[str, Any]:
    """The fields are those of `nas_attn.report.insights.Insight`."""
    feed = data["val"]
    # The first image of each class, then the first of all: the same for every network of a study.
    firsts = np.unique(feed.labels.cpu().numpy(), return_index=True)[1].tolist()
    chosen = list(dict.fromkeys([*firsts, *range(min(len(feed), EXAMPLES))]))[:EXAMPLES]
    images, labels = next(feed.batches(torch.tensor(chosen), EXAMPLES))
    heat, scores = grad_cam(model, task, data.normalise(images), labels)
    confidences, guesses = scores.softmax(1).max(1)
    examples = [
        {
            "image": thumbnail(images[index]),
            "label": int(labels[index]),
            "guess": int(guesses[index]),
            "confidence": round(float(confidences[index]), 3),
            "heat": (100 * heat[index]).round().int().tolist(),
        }
        for index in range(len(chosen))
    ]
    return {"examples": examples, "gates": gate_variation(model, gate_inputs(data))}


def thumbnail(image: Tensor) -> str:
    """An image as stored (H×W×C) as a small PNG in base64."""
    pixels = image.cpu().float()
    if pixels.shape[2] != 3:
        pixels = pixels.mean(2)
    if image.dtype != torch.uint8:
        pixels = (255 * (pixels - pixels.min()) / (pixels.max() - pixels.min())).nan_to_num()
    picture, file = Image.fromarray(pixels.round().to(torch.uint8).numpy()), io.BytesIO()
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    picture.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def grad_cam(model: nn.Module, task: Task, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """For each image, the evidence for its label from 0 to 1 on a coarse grid; and the network's scores."""
    module, value = _last_map(model, inputs)
    maps: list[Tensor] = []

    def cut(module: nn.Module, args: object, output: Tensor) -> Tensor:
        maps.append(output.detach().requires_grad_())
        torch.set_grad_enabled(True)  # only from here on; `evaluating` restores the mode
        return maps[0].clone()  # the next layer may work in place

    with evaluating(model), module.register_forward_hook(cut):
        scores = task.predict(model, inputs)
        (gradient,) = torch.autograd.grad(scores.gather(1, labels[:, None]).sum(), maps)
    features, gradient = (each.detach().movedim(3 if value.channels_last else 1, 1) for each in (maps[0], gradient))
    heat = (gradient.mean((2, 3), keepdim=True) * features).sum(1).relu().float().cpu()
    heat = F.adaptive_avg_pool2d(heat, (min(heat.shape[1], _HEAT_SIDE), min(heat.shape[2], _HEAT_SIDE)))
    return (heat / heat.amax((1, 2), keepdim=True)).nan_to_num(), scores.detach()


def _last_map(model: nn.Module, inputs: Tensor) -> tuple[nn.Module, Value]:
    """The last map of at least 3×3 cells that no shortcut passes by, or else that the fewest do."""
    graph = trace(model, inputs)
    calls, outputs = list(graph.root.children), []
    for call in calls:
        if not isinstance(call.module, AttentionSlot):
            calls += call.children
        if call.once and call.output and call.output.is_map and "adaptive" not in call.output.op:
            outputs.append((call, call.output))
    size = max(outputs, key=lambda each: (min(*each[1].size, 3), each[1].index))[1].size
    spans = [(value.index, value.consumers[-1].index) for value in graph.values if value.consumers]

    def merit(candidate: tuple[Call, Value]) -> tuple[int, int]:
        index = candidate[1].index
        return -sum(made < index < last_used for made, last_used in spans), index

    call, value = max((each for each in outputs if each[1].size == size), key=merit)
    return call.module, value


def gate_inputs(data: Data) -> Tensor:
    """The first few validation images, normalised, for `gate_variation`."""
    count = min(max(_GATE_PIXELS // math.prod(data.dataset.shape[1:]), 4), 32, len(data["val"]))
    return data.normalise(next(data["val"].batches(torch.arange(count), count))[0])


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
