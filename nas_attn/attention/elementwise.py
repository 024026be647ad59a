"""Gates with a value of their own for every channel at every pixel."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nas_attn.attention.convolution import GuardedConv2d
from nas_attn.attention.layers import ChannelMLP, reduced_width
from nas_attn.attention.ops import outside_float16, per_channel, spatial_mean


class GCSA(nn.Module):
    def __init__(self, channels: int, reduction: int = 4, kernel: int = 7, groups: int = 4) -> None:
        super().__init__()
        hidden, groups = reduced_width(channels, reduction), math.gcd(groups, channels)
        self.mlp = ChannelMLP(channels, reduction)
        self.shuffle = nn.ChannelShuffle(groups) if 1 < groups < channels else nn.Identity()
        self.spatial = nn.Sequential(
            GuardedConv2d(channels, hidden, kernel, padding=kernel // 2),
            nn.BatchNorm2d(hidden),
            nn.ReLU(inplace=True),
            GuardedConv2d(hidden, channels, kernel, padding=kernel // 2),
            nn.BatchNorm2d(channels),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.shuffle(x * self.mlp(x.permute(0, 2, 3, 1)).sigmoid().permute(0, 3, 1, 2))
        return x * self.spatial(x).sigmoid()


class SimAM(nn.Module):
    def __init__(self, channels: int, regularizer: float = 1e-4) -> None:
        super().__init__()
        self.regularizer = regularizer

    @outside_float16
    def forward(self, x: Tensor) -> Tensor:
        pixels = int(x.shape[2] * x.shape[3])
        centred = x + per_channel(-spatial_mean(x), x)
        distance = centred * centred
        variance = spatial_mean(distance).float() * (pixels / max(1, pixels - 1))
        return x * (distance * per_channel(0.25 / (variance + self.regularizer), x) + 0.5).sigmoid()


class PreActivationUnit(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = reduced_width(channels, 4)
        self.layers = nn.Sequential(
            *preactivated(channels, hidden, 1), *preactivated(hidden, hidden, 3), *preactivated(hidden, channels, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


def preactivated(inputs: int, outputs: int, kernel: int) -> list[nn.Module]:
    return [
        nn.BatchNorm2d(inputs),
        nn.ReLU(True),
        GuardedConv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False),
    ]


class Hourglass(nn.Module):
    """Halve the map `depth` times and enlarge it again, with a skip at each inner level."""

    def __init__(self, channels: int, depth: int) -> None:
        super().__init__()
        self.first, self.last = PreActivationUnit(channels), PreActivationUnit(channels)
        self.inner = nn.ModuleList([Hourglass(channels, depth - 1), PreActivationUnit(channels)] if depth > 1 else [])

    def forward(self, x: Tensor) -> Tensor:
        small = self.first(F.max_pool2d(x, 3, 2, 1))
        if self.inner:
            small = self.inner[0](small) + self.inner[1](small)
        return F.interpolate(self.last(small), x.shape[2:], mode="bilinear", align_corners=True)


class ResidualAttention(nn.Module):
    def __init__(self, channels: int, depth: int = 1, trunk: bool = False) -> None:
        super().__init__()
        head = [*preactivated(channels, channels, 1), *preactivated(channels, channels, 1)]
        self.mask = nn.Sequential(Hourglass(channels, depth), *head, nn.Sigmoid())
        self.before, self.trunk, self.after = (
            nn.Sequential(*(PreActivationUnit(channels) for _ in range(units if trunk else 0))) for units in (1, 2, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.before(x)
        features = self.trunk(x)
        return self.after(torch.addcmul(features, features, self.mask(x)))
