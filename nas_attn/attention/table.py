"""The table of attention types. A type's knobs, with their defaults and value types, are its constructor's."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import nn

from nas_attn.attention.cbam import CBAM
from nas_attn.attention.coordinate import CoordinateAttention
from nas_attn.attention.m3att import M3Att
from nas_attn.attention.squeeze import EfficientChannelAttention, NoAttention, SqueezeExcitation

# Given channels, pixels and every knob: why the type cannot serve such a site, or None.
Limit = Callable[[int, int, Mapping[str, Any]], str | None]


@dataclass(frozen=True)
class AttentionType:
    module: type[nn.Module]
    summary: str
    paper: str
    limits: tuple[Limit, ...] = ()
    built_in: bool = True

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """The constructor's named parameters after the first, which is the number of channels."""
        _, *rest = inspect.signature(self.module).parameters.values()
        return {each.name: each for each in rest if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: each.default for name, each in self.parameters.items() if name not in ("size", "stride")}

    @property
    def replaces(self) -> bool:
        """Whether it can stand in for a block's 3×3 convolution, stride included."""
        return "stride" in self.parameters


TYPES: dict[str, AttentionType] = {
    "none": AttentionType(NoAttention, "No attention", ""),
    "se": AttentionType(SqueezeExcitation, "Channel gate from the spatial mean", "Squeeze-and-Excitation Networks"),
    "eca": AttentionType(EfficientChannelAttention, "Channel gate of a few shared taps", "ECA-Net"),
    "cbam": AttentionType(CBAM, "Channel gate, then spatial gate", "CBAM"),
    "ca": AttentionType(CoordinateAttention, "Row gate times column gate", "Coordinate Attention"),
    "m3att": AttentionType(M3Att, "Four scales compete through shared gates", "M3Att"),
}
