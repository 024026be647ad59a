"""Fitting someone else's model to the data's channels and classes, and loading their weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from nas_attn.errors import UserError
from nas_attn.models.trace import Trace, trace

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Fit:
    heads: tuple[str, ...]
    """Paths of the layers that give the class scores."""
    resized: dict[str, tuple[int, int]]
    """Path -> (inputs, outputs) of each layer whose widths must change."""


def plan_fit(model: nn.Module, shape: Shape, classes: int) -> Fit:
    graph = _trace_with_accepted_channels(model, shape)
    scores = graph.root.output
    if scores is None or len(scores.shape) != 2:
        raise UserError("the model must return class scores of shape (images, classes)")
    resized = {}
    if graph.values[0].channels != shape[0]:
        first = next(value for value in graph.values if value.is_layer)
        resized[first.call.path] = (shape[0], first.channels)
    heads = {value.call.path: value.call.module for value in scores.ancestors(through_layers=False) if value.is_layer}
    if scores.channels != classes:
        for path, layer in heads.items():
            if not isinstance(layer, nn.Linear | nn.Conv2d) or len(layer.weight) != scores.channels:
                raise UserError(f"the model gives {scores.channels} scores, but the data has {classes} classes")
            resized[path] = (layer.weight.shape[1], classes)
    return Fit(tuple(heads), resized)


def apply_fit(model: nn.Module, fit: Fit) -> None:
    for path, (inputs, outputs) in fit.resized.items():
        layer: Any = model.get_submodule(path)
        old = {name: tensor.detach().clone() for name, tensor in layer.named_parameters()}
        resize_layer(model, path, inputs, outputs)
        if path not in fit.heads:
            # Spread the old filters over the new channels, so that a grey image gives the response it gave before.
            old["weight"] = old["weight"].sum(1, keepdim=True).expand(-1, inputs, -1, -1) / inputs
            layer.load_state_dict(old, strict=False)


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    try:
        state = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except Exception as error:
        raise UserError(
            f"model.checkpoint: {path} cannot be read as weights ({str(error).splitlines()[0]}). "
            "Save them with torch.save(model.state_dict(), path) or as .safetensors."
        ) from error
    for wrapper in ("state_dict", "model_state_dict", "model"):
        if isinstance(state, Mapping) and isinstance(state.get(wrapper), Mapping):
            state = state[wrapper]
    if not isinstance(state, Mapping):
        raise UserError(f"model.checkpoint: {path} holds no state_dict")
    # DataParallel and torch.compile each put a prefix before every key.
    return {key.removeprefix("module.").removeprefix("_orig_mod."): tensor for key, tensor in state.items()}


def load_matching(model: nn.Module, state: Mapping[str, Tensor]) -> set[str]:
    """Load each tensor that has its name and shape in the model, and return those names."""
    own = model.state_dict()
    matching = {key: state[key] for key, tensor in own.items() if key in state and state[key].shape == tensor.shape}
    model.load_state_dict(matching, strict=False)
    return set(matching)


def _trace_with_accepted_channels(model: nn.Module, shape: Shape) -> Trace:
    native = next((layer.in_channels for layer in model.modules() if isinstance(layer, nn.Conv2d)), shape[0])
    errors = []
    for channels in dict.fromkeys((shape[0], native)):
        try:
            return trace(model, torch.zeros(1, channels, *shape[1:]))
        except Exception as error:
            errors.append(error)
    raise UserError(
        f"the model cannot run on images of {shape[1]}×{shape[2]} pixels; check data.image_size. {errors[-1]}"
    ) from errors[-1]


def resize_layer(model: nn.Module, path: str, inputs: int, outputs: int) -> None:
    """Give a linear or convolutional layer new widths and fresh weights."""
    layer: Any = model.get_submodule(path)
    if isinstance(layer, nn.Linear):
        layer.in_features, layer.out_features = inputs, outputs
    else:
        layer.in_channels, layer.out_channels = inputs, outputs
    layer.weight = nn.Parameter(layer.weight.new_empty(outputs, inputs, *layer.weight.shape[2:]))
    if layer.bias is not None and len(layer.bias) != outputs:
        layer.bias = nn.Parameter(layer.bias.new_empty(outputs))
    layer.reset_parameters()
