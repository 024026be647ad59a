"""Layers that several attention modules share."""

import math

import torch
from torch import Tensor, nn

from nas_attn.attention.convolution import ThinConv2d
from nas_attn.attention.ops import max_along, mean_along, spread

PerBranch = tuple[int, int, int, int]


def reduced_width(channels: int, reduction: int, least: int = 1) -> int:
    return max(least, channels // reduction)


def adaptive_kernel(channels: int, round_up: bool = True) -> int:
    """ECA's rule: an odd kernel that grows with the logarithm of the width."""
    taps = int((math.log2(channels) + 1) / 2)
    return taps if taps % 2 else max(1, taps + 1 if round_up else taps - 1)


class ChannelMLP(nn.Module):
    """Linear, ReLU, linear along the last axis, through a bottleneck."""

    def __init__(self, channels: int, reduction: int, bias: bool = True) -> None:
        super().__init__()
        hidden = reduced_width(channels, reduction)
        self.reduce = nn.Linear(channels, hidden, bias)
        self.expand = nn.Linear(hidden, channels, bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.expand(self.reduce(x).relu())


class NormedLinear(nn.Module):
    """Linear, then batch normalisation, along the last axis."""

    def __init__(self, inputs: int, outputs: int, bias: bool = False) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias)
        self.bn = nn.BatchNorm1d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        y = self.linear(x)
        return self.bn(y.flatten(0, -2)).view_as(y)


class PlaneMask(nn.Module):
    """A mask for x from the maximum and mean along `dim`, convolved over the other two axes."""

    def __init__(self, kernel: int, dim: int = 1, norm: bool = True) -> None:
        super().__init__()
        self.dim = dim
        self.conv = ThinConv2d(2, 1, kernel)
        self.bn = nn.BatchNorm2d(1) if norm else nn.Identity()

    def forward(self, x: Tensor, gain: float = 1.0) -> Tensor:
        planes = torch.cat([pool(x, self.dim).transpose(1, self.dim) for pool in (max_along, mean_along)], 1)
        mask = self.bn(self.conv(planes)).sigmoid() * gain
        return spread(mask.transpose(1, self.dim), x)
