"""A channel gate and a spatial gate together."""

from typing import Literal

import torch
from torch import Tensor, nn

from nas_attn.attention.convolution import ChannelTaps, ThinConv2d
from nas_attn.attention.layers import ChannelMLP, NormedLinear, PlaneMask, adaptive_kernel, reduced_width
from nas_attn.attention.ops import max_along, mean_along, per_channel, per_pixel, spatial_max, spatial_mean, spread


class CBAM(nn.Module):
    def __init__(self, channels: int, reduction: int = 16, kernel: int = 7) -> None:
        super().__init__()
        self.mlp = ChannelMLP(channels, reduction)
        self.spatial = PlaneMask(kernel)

    def forward(self, x: Tensor) -> Tensor:
        mean, peak = self.mlp(torch.stack([spatial_mean(x), spatial_max(x)])).unbind()
        x = x * per_channel((mean + peak).sigmoid(), x)
        return x * self.spatial(x)


class BAM(nn.Module):
    def __init__(
        self, channels: int, reduction: int = 16, dilation: int = 4, combine: Literal["mul", "add"] = "mul"
    ) -> None:
        super().__init__()
        hidden, self.combine = reduced_width(channels, reduction), combine
        self.channel = nn.Sequential(NormedLinear(channels, hidden, bias=True), nn.ReLU(), nn.Linear(hidden, channels))
        self.spatial = nn.Sequential()
        for inputs, kernel in ((channels, 1), (hidden, 3), (hidden, 3)):
            conv = ThinConv2d(inputs, hidden, kernel, dilation=dilation if kernel > 1 else 1, bias=True)
            self.spatial.extend([conv, nn.BatchNorm2d(hidden), nn.ReLU()])
        self.spatial.append(nn.Conv2d(hidden, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        channel, spatial = per_channel(self.channel(spatial_mean(x)), x), per_pixel(self.spatial(x), x)
        return x + x * (spatial * channel if self.combine == "mul" else spatial + channel).sigmoid()


class TripletAttention(nn.Module):
    def __init__(self, channels: int, kernel: int = 7, spatial: bool = True) -> None:
        super().__init__()
        self.masks = nn.ModuleList(PlaneMask(kernel, dim) for dim in ((2, 3, 1) if spatial else (2, 3)))

    def forward(self, x: Tensor) -> Tensor:
        first, *others = (mask(x, gain=1 / len(self.masks)) for mask in self.masks)
        return x * sum(others, first)


class HybridAttention(nn.Module):
    def __init__(self, channels: int, separation: float = 0.6, kernel: int = 7) -> None:
        super().__init__()
        if separation >= 1:
            raise ValueError(f"separation is the share of important channels, so it must be below 1, not {separation}")
        important = int(separation * channels)
        important = max(1, min(important + important % 2, channels - 1))
        self.counts = (important, max(1, channels - important))
        self.alpha = nn.Parameter(torch.full((1,), 0.5))
        self.beta = nn.Parameter(torch.full((1,), 0.5))
        self.taps = ChannelTaps(adaptive_kernel(channels), bias=True)
        self.spatial = nn.Sequential(ThinConv2d(2, 1, kernel), nn.BatchNorm2d(1), nn.ReLU(), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        scores = self.taps((0.5 + self.alpha) * spatial_mean(x) + (0.5 + self.beta) * spatial_max(x))
        important = torch.zeros_like(scores).scatter(1, scores.topk(self.counts[0]).indices, 1.0)
        gated = []
        for members, count in zip((important, 1 - important), self.counts, strict=True):
            part = x * per_channel(scores.sigmoid() * members, x)
            planes = torch.cat([mean_along(part, 1) * (x.shape[1] / count), max_along(part, 1)], 1)
            gated.append(part * spread(self.spatial(planes), x))
        return gated[0] + gated[1]
