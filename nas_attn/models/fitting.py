"""Fitting someone else's model to the data's channels and classes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from nas_attn.errors import UserError
from nas_attn.models.outputs import find_scores, heads_of, likeliest_scores, same_scores
from nas_attn.models.trace import Trace, evaluating, trace

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Fit:
    heads: tuple[str, ...]
    """Paths of the layers that give the class scores."""
    resized: dict[str, tuple[int, int]]
    """Path -> (inputs, outputs) of each layer whose widths must change."""
    scores_at: tuple[int, int] = (0, 0)
    """The position of the scores among the output's tensors, in evaluation and in training."""
    auxiliary: tuple[str, ...] = ()
    """Paths of the modules that run only in training."""
    squeezes: bool = False
    drops: bool = False
    """Whether dropout stays on in evaluation mode."""
    likelier_scores: str | None = None
    """The output that seems to hold the scores, if another one is taken for them."""


def plan_fit(model: nn.Module, shape: Shape, classes: int, scores_wish: int | str) -> Fit:
    graph = _trace_with_accepted_channels(model, shape)
    position = find_scores(graph, classes, scores_wish)
    scores = graph.outputs[position][1]
    assert scores
    resized = {}
    if graph.values[0].channels != shape[0]:
        first = next(value for value in graph.values if value.is_layer)
        resized[first.call.path] = (shape[0], first.channels)
    heads = {value.call.path: value.call.module for value in sorted(heads_of(scores), key=lambda head: -head.index)}
    if scores.channels != classes:
        for path, layer in heads.items():
            if not isinstance(layer, nn.Linear | nn.Conv2d) or len(layer.weight) != scores.channels:
                raise UserError(f"the model gives {scores.channels} scores, but the data has {classes} classes")
            resized[path] = (layer.weight.shape[1], classes)
    training = graph
    with suppress(Exception):  # it may need more than one image; training itself reports any other fault
        training = trace(model, torch.zeros(graph.values[0].shape), training=True)
    in_training = position if training is graph else same_scores(scores, training) if training.outputs[1:] else 0
    auxiliary = {call.path for call in training.calls} - {call.path for call in graph.calls}
    likely = likeliest_scores(graph, classes)
    other = graph.outputs[likely[0]][0] if len(likely) == 1 and likely != [position] else None
    return Fit(tuple(heads), resized, (position, in_training), tuple(auxiliary), graph.squeezes, graph.drops, other)


def initialise_lazy(model: nn.Module, shape: tuple[int, ...]) -> None:
    """Lazy layers get their weights from the first input that they see."""
    if is_lazy(model):
        with evaluating(model):
            example = torch.zeros(2, *shape, device=next(model.parameters()).device)
            model(example)
            if is_lazy(model):  # in an auxiliary head
                model.training = True
                model(example)


def is_lazy(model: nn.Module) -> bool:
    return any(map(nn.parameter.is_lazy, [*model.parameters(), *model.buffers()]))


def apply_fit(model: nn.Module, fit: Fit) -> None:
    for path, (inputs, outputs) in fit.resized.items():
        layer: Any = model.get_submodule(path)
        old = {name: tensor.detach().clone() for name, tensor in layer.named_parameters()}
        resize_layer(model, path, inputs, outputs)
        if path not in fit.heads:
            # Spread the old filters over the new channels, so that a grey image gives the response it gave before.
            old["weight"] = old["weight"].sum(1, keepdim=True).expand(-1, inputs, -1, -1) / inputs
            layer.load_state_dict(old, strict=False)


def _trace_with_accepted_channels(model: nn.Module, shape: Shape) -> Trace:
    native = next((layer.in_channels for layer in model.modules() if isinstance(layer, nn.Conv2d)), shape[0])
    errors = []
    for channels in dict.fromkeys((shape[0], native)):
        try:
            return trace(model, torch.zeros(1, channels, *shape[1:]))
        except UserError:
            raise
        except Exception as error:
            errors.append(error)
    raise cannot_run(model, (native, *shape[1:]), errors[-1]) from errors[-1]


def cannot_run(model: nn.Module, shape: Shape, error: Exception) -> UserError:
    """The image size is blamed only if another one works."""
    cause = f"the model cannot run on images of {shape[1]}×{shape[2]} pixels"
    published = getattr(model, "pretrained_cfg", {}).get("input_size", ())[1:]
    for size in filter(None, (published, *((side, side) for side in (28, 32, 64, 96, 128, 224, 256, 299)))):
        with suppress(Exception), evaluating(model):
            model(torch.zeros(2, shape[0], *size))
            return UserError(f"{cause}, but does on {size[0]}×{size[1]}; check data.image_size. {error}")
    if any(isinstance(layer, nn.Conv3d) for layer in model.modules()):
        return UserError(f"{cause}: it has 3-D convolutions, and only models of 2-D images are searched. {error}")
    return UserError(
        f"{cause}: {type(error).__name__}: {error}. Its forward pass must take one N×C×H×W tensor; "
        "if it is made for an unusual size, set data.image_size"
    )


def load_state(model: nn.Module, tensors: Mapping[str, Tensor], strict: bool = True) -> Any:
    """Through the model's own `state_dict`, which also holds its layers' versions. MNASNet loads nothing without."""
    state = model.state_dict()
    state.clear()
    state.update(tensors)
    return model.load_state_dict(state, strict)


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
