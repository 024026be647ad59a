"""Layers that several attention modules share."""

import math

from torch import Tensor, nn

from nas_attn.attention.ops import max_and_mean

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


class PlaneMask(nn.Module):
    """A mask over the two axes that remain when `dim` is pooled away; it keeps `dim`, with length 1."""

    def __init__(self, kernel: int, dim: int = 1, norm: bool = True) -> None:
        super().__init__()
        self.dim = dim
        self.conv = nn.Conv2d(2, 1, kernel, padding=kernel // 2, bias=False)
        self.bn = nn.BatchNorm2d(1) if norm else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        planes = max_and_mean(x, self.dim)
        if self.dim == 3:
            planes = planes.transpose(2, 3)
        return self.bn(self.conv(planes)).sigmoid().transpose(1, self.dim)
