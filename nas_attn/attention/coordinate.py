"""Gates that are a row mask times a column mask."""

from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nas_attn.attention.convolution import ChannelTaps
from nas_attn.attention.layers import NormedLinear, adaptive_kernel, reduced_width
from nas_attn.attention.ops import max_along, mean_along, spread


def pooled_strip(x: Tensor, pool: Callable[[Tensor, int], Tensor]) -> Tensor:
    """B×(H+W)×C: every row pooled, then every column."""
    return torch.cat([pool(x, 3).squeeze(3).mT, pool(x, 2).squeeze(2).mT], 1)


class CoordinateAttention(nn.Module):
    def __init__(self, channels: int, reduction: int = 32) -> None:
        super().__init__()
        self.hidden = reduced_width(channels, reduction, least=8)
        self.reduce = NormedLinear(channels, self.hidden, bias=True)
        self.expand_h: nn.Module = nn.Linear(self.hidden, channels)
        self.expand_w: nn.Module = nn.Linear(self.hidden, channels)

    def encode(self, x: Tensor) -> Tensor:
        return F.hardswish(self.reduce(pooled_strip(x, mean_along)))

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = self.encode(x).split([x.shape[2], x.shape[3]], 1)
        row_mask = self.expand_h(rows).sigmoid().mT[:, :, :, None]
        column_mask = self.expand_w(columns).sigmoid().mT[:, :, None]
        return x * (spread(row_mask, x) * spread(column_mask, x))


class SPCII(CoordinateAttention):
    def __init__(
        self,
        channels: int,
        reduction: int = 32,
        avg: bool = True,
        max: bool = True,
        mixer: Literal["banded", "dense", "none"] = "banded",
    ) -> None:
        super().__init__(channels, reduction)
        if not (avg or max):
            raise ValueError("switch on at least one of avg and max")
        self.avg, self.max = avg, max
        if mixer == "dense":
            self.expand_h = nn.Sequential(nn.Linear(self.hidden, self.hidden), self.expand_h)
            self.expand_w = nn.Sequential(nn.Linear(self.hidden, self.hidden), self.expand_w)
        elif mixer == "banded":
            kernel = adaptive_kernel(channels, round_up=False)
            self.expand_h = nn.Sequential(self.expand_h, ChannelTaps(kernel))
            self.expand_w = nn.Sequential(self.expand_w, ChannelTaps(kernel))

    def encode(self, x: Tensor) -> Tensor:
        if not self.max:
            return super().encode(x)
        peaks = F.hardswish(self.reduce(pooled_strip(x, max_along)))
        return super().encode(x) + peaks if self.avg else peaks
