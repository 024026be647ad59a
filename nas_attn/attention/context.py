"""Modules that relate every pixel to the others."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from nas_attn.attention.layers import NormedLinear, reduced_width
from nas_attn.attention.ops import (
    attend,
    channel_rows,
    outside_float16,
    per_channel,
    pixel_map,
    pixel_rows,
    relate,
    spread,
)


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

    @outside_float16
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

    @outside_float16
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

    @outside_float16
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


class RelationMask(nn.Module):
    """B×nodes×features to one weight per node."""

    def __init__(self, nodes: int, features: int, node_reduction: int, reduction: int, gate_reduction: int) -> None:
        super().__init__()
        relations = reduced_width(nodes, node_reduction)
        hidden = reduced_width(1 + relations, gate_reduction)
        self.theta, self.phi, self.own = (NormedLinear(features, reduced_width(features, reduction)) for _ in range(3))
        self.relation = NormedLinear(2 * nodes, relations)
        self.reduce = NormedLinear(1 + relations, hidden)
        self.score = NormedLinear(hidden, 1)

    def forward(self, nodes: Tensor) -> Tensor:
        relations = relate(self.theta(nodes).relu(), self.phi(nodes).relu(), self.relation.linear.weight)
        relations = self.relation.bn(relations.flatten(0, 1)).view_as(relations).relu()
        own = self.own(nodes).relu().mean(2, keepdim=True)
        return self.score(self.reduce(torch.cat([own, relations], 2)).relu()).sigmoid()


class RelationAwareAttention(nn.Module):
    def __init__(
        self,
        channels: int,
        reduction: int = 8,
        spatial_reduction: int = 8,
        gate_reduction: int = 8,
        *,
        size: tuple[int, int],
    ) -> None:
        super().__init__()
        pixels = size[0] * size[1]
        self.spatial = RelationMask(pixels, channels, spatial_reduction, reduction, gate_reduction)
        self.channel = RelationMask(channels, pixels, reduction, spatial_reduction, gate_reduction)

    def forward(self, x: Tensor) -> Tensor:
        x = x * spread(pixel_map(self.spatial(pixel_rows(x)), x), x)
        return x * per_channel(self.channel(channel_rows(x)).squeeze(2), x)
