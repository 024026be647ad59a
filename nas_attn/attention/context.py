"""Modules that relate every pixel to the others."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nas_attn.attention.layers import NormedLinear, reduced_width
from nas_attn.attention.ops import is_eager, per_channel, pixel_map, pixel_rows


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """softmax(query · keyᵀ) · value, for B×N×features rows."""
    if not is_eager(query):
        return (query @ key.mT).softmax(2) @ value
    pairs = query.shape[1] * key.shape[1]
    if not query.is_cpu or (query.dtype != torch.bfloat16 and pairs >= 2**16):
        # The fused kernel never holds the table of pairs, but wants all three equally wide.
        query, key = (F.pad(each, (0, value.shape[2] - each.shape[2])) for each in (query, key))
        return F.scaled_dot_product_attention(query[:, None], key[:, None], value[:, None], scale=1.0).squeeze(1)
    # Here the fused kernel is slow. Take a few samples at a time, so that their table stays in the cache.
    samples = max(1, 2**21 // pairs)
    batches = zip(query.split(samples), key.split(samples), value.split(samples), strict=True)
    return torch.cat([(q @ k.mT).softmax(2) @ v for q, k, v in batches])


class GlobalContext(nn.Module):
    def __init__(self, channels: int, reduction: int = 16, fusion: Literal["add", "mul"] = "add") -> None:
        super().__init__()
        # Normalising a single value would erase it.
        hidden, self.fusion = reduced_width(channels, reduction, least=2), fusion
        self.score = nn.Linear(channels, 1)
        self.reduce = nn.Linear(channels, hidden)
        self.ln = nn.LayerNorm(hidden)
        self.expand = nn.Linear(hidden, channels)
        for parameter in self.expand.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        rows = pixel_rows(x)
        context = (self.score(rows).mT.softmax(2) @ rows).squeeze(1)
        change = self.expand(self.ln(self.reduce(context)).relu())
        return x + per_channel(change, x) if self.fusion == "add" else x * per_channel(change.sigmoid(), x)


class NonLocal(nn.Module):
    def __init__(self, channels: int, reduction: int = 2, subsample: bool = True) -> None:
        super().__init__()
        self.hidden = reduced_width(channels, reduction)
        self.pool = nn.MaxPool2d(2, ceil_mode=True) if subsample else nn.Identity()
        self.query, self.key, self.value = (nn.Linear(channels, self.hidden) for _ in range(3))
        self.out = NormedLinear(self.hidden, channels, bias=True)
        nn.init.zeros_(self.out.bn.weight)

    def forward(self, x: Tensor) -> Tensor:
        sources = pixel_rows(self.pool(x))
        context = attend(self.query(pixel_rows(x)), self.key(sources) * self.hidden**-0.5, self.value(sources))
        return x + pixel_map(self.out(context), x)


class PositionAttention(nn.Module):
    """What DANet's position branch adds to the map."""

    def __init__(self, channels: int, reduction: int) -> None:
        super().__init__()
        self.query, self.key = (nn.Linear(channels, reduced_width(channels, reduction)) for _ in range(2))
        self.value = nn.Linear(channels, channels)
        self.gamma = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        rows = pixel_rows(x)
        return self.gamma * pixel_map(attend(self.query(rows), self.key(rows), self.value(rows)), x)


class DualAttention(nn.Module):
    def __init__(self, channels: int, reduction: int = 8, position: bool = True, channel: bool = True) -> None:
        super().__init__()
        if not (position or channel):
            raise ValueError("switch on at least one of position and channel")
        self.position = PositionAttention(channels, reduction) if position else None
        self.channel_gamma = nn.Parameter(torch.zeros(())) if channel else None

    def forward(self, x: Tensor) -> Tensor:
        y = x if self.position is None else x + self.position(x)
        if self.channel_gamma is None:
            return y
        rows = pixel_rows(x)
        weights = self.channel_gamma * (-(rows.mT @ rows)).softmax(2)
        return y + pixel_map(rows @ weights.mT, x)


class CrissCross(PositionAttention):
    def __init__(self, channels: int, reduction: int = 8, passes: int = 2) -> None:
        super().__init__(channels, reduction)
        self.passes = passes

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2], x.shape[3]
        places = torch.arange(height, device=x.device)
        # A pixel is in its own row and its own column, and must count once.
        itself = torch.where(places[:, None] == places, -math.inf, 0.0)
        for _ in range(self.passes):
            query, key, value = (layer(x.permute(0, 2, 3, 1)) for layer in (self.query, self.key, self.value))
            in_column = query.transpose(1, 2) @ key.transpose(1, 2).mT + itself.to(query.dtype)
            weights = torch.cat([query @ key.mT, in_column.transpose(1, 2)], 3).softmax(3)
            row, column = weights.split([width, height], 3)
            context = row @ value + (column.transpose(1, 2) @ value.transpose(1, 2)).transpose(1, 2)
            x = x + self.gamma * context.permute(0, 3, 1, 2)
        return x
