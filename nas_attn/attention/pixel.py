"""UPANets' channel pixel attention (CPA), spatial pixel attention (SPA) and extreme connection (ExC)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nas_attn.attention.ops import pixel_rows, spatial_mean


def channel_projection(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1), nn.BatchNorm2d(outputs))


def normalize_sample(x: Tensor) -> Tensor:
    """Layer normalisation over channels and pixels, without parameters."""
    return torch.group_norm(x, 1).to(x.dtype)  # CUDA's autocast would hand on float32


class ChannelPixelAttention(nn.Module):
    """CPA with the input as its own partner."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.proj = channel_projection(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return normalize_sample(x + self.proj(x))


class SpatialPixelAttention(nn.Module):
    """Global pooling with a learned weight for each pixel."""

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.pixel = nn.Linear(size[0] * size[1], 1)

    def forward(self, x: Tensor) -> Tensor:
        return (self.pixel.weight.expand(x.shape[0], 1, -1) @ pixel_rows(x)).squeeze(1) + self.pixel.bias


class ExtremeConnection(nn.Module):
    """Pool maps of several depths, by their mean, by SPA or by both, into one vector with the deepest first."""

    def __init__(self, widths: Sequence[int], sizes: Sequence[tuple[int, int]], gap: bool, spa: bool) -> None:
        super().__init__()
        self.gap, self.widths = gap, tuple(widths)
        self.spa = nn.ModuleList(SpatialPixelAttention(size) for size in sizes) if spa else None
        self.bn = nn.BatchNorm1d(sum(widths))

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        vectors = []
        for index, width in enumerate(self.widths):
            pooled = spatial_mean(maps[index]) if self.spa is None else self.spa[index](maps[index])
            if self.gap and self.spa is not None:
                pooled = pooled + spatial_mean(maps[index])
            vectors.append(F.layer_norm(pooled, (width,)))
        return self.bn(torch.cat(vectors[::-1], 1))
