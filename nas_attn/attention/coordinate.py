"""Gates that are a row mask times a column mask."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nas_attn.attention.layers import reduced_width


class CoordinateAttention(nn.Module):
    def __init__(self, channels: int, reduction: int = 32) -> None:
        super().__init__()
        hidden = reduced_width(channels, reduction, least=8)
        self.reduce = nn.Linear(channels, hidden)
        self.bn = nn.BatchNorm1d(hidden)
        self.expand_h = nn.Linear(hidden, channels)
        self.expand_w = nn.Linear(hidden, channels)

    def forward(self, x: Tensor) -> Tensor:
        strip = self.reduce(torch.cat([x.mean(3), x.mean(2)], 2).mT)
        rows, columns = F.hardswish(self.bn(strip.mT).mT).split([x.shape[2], x.shape[3]], 1)
        return x * self.expand_h(rows).sigmoid().mT[..., None] * self.expand_w(columns).sigmoid().mT[:, :, None]
