"""Changing a model from outside. Exports carry a copy of this file, so it imports only torch."""

from typing import Any

import torch
from torch import Tensor, nn


class AttentionSlot(nn.Module):
    """Applies attention to a feature map of another module, as that module's hook."""

    def __init__(self, attention: nn.Module, blend: bool = False, channels_last: bool = False) -> None:
        super().__init__()
        self.attention = attention
        self.channels_last = channels_last
        # How much of the attention's output is used: none at first, so the network starts unchanged.
        self.blend = nn.Parameter(torch.zeros(1)) if blend else None

    def forward(self, features: Tensor) -> Tensor:
        x = features.permute(0, 3, 1, 2) if self.channels_last else features
        y = self.attention(x)
        if self.blend is not None:
            y = x + self.blend.to(x.dtype) * (y - x)
        y = y.permute(0, 2, 3, 1) if self.channels_last else y
        return y.contiguous() if features.is_contiguous() else y  # the model may go on to `view` it

    def on_input(self, module: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return (self(args[0]), *args[1:])

    def on_output(self, module: nn.Module, args: tuple[Any, ...], output: Tensor) -> Tensor:
        return self(output)


class AttentionSlots(nn.ModuleDict):
    """Owns the slots, so that the model's own modules and `state_dict` keys stay as they were."""

    def forward(self, output: Any) -> Any:
        # A model that is an nn.Sequential calls every child.
        return output


def attach(model: nn.Module, name: str, slot: AttentionSlot, module: str, side: str) -> None:
    """Put `slot` on the "input" or "output" of `module`, or "replace" that module by it."""
    if side == "replace":
        model.set_submodule(module, slot)
        return
    if not hasattr(model, "attention_slots"):
        model.add_module("attention_slots", AttentionSlots())
    model.get_submodule("attention_slots").add_module(name, slot)
    if side == "input":
        model.get_submodule(module).register_forward_pre_hook(slot.on_input)
    else:
        model.get_submodule(module).register_forward_hook(slot.on_output)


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
