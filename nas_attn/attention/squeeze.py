"""Gates that squeeze the map to one number per channel."""

from typing import Literal

import torch
from torch import Tensor, nn

from nas_attn.attention.convolution import ChannelTaps
from nas_attn.attention.layers import ChannelMLP, adaptive_kernel
from nas_attn.attention.ops import maximum, outside_float16, per_channel, pixel_map, pixel_rows, spatial_mean, spread


class NoAttention(nn.Identity):
    def __init__(self, channels: int) -> None:
        super().__init__()


class SqueezeExcitation(nn.Module):
    def __init__(self, channels: int, reduction: int = 16, bias: bool = True) -> None:
        super().__init__()
        self.mlp = ChannelMLP(channels, reduction, bias)

    def forward(self, x: Tensor) -> Tensor:
        return x * per_channel(self.mlp(spatial_mean(x)).sigmoid(), x)


class EfficientChannelAttention(nn.Module):
    def __init__(self, channels: int, kernel: int | None = None) -> None:
        super().__init__()
        self.conv = ChannelTaps(kernel or adaptive_kernel(channels))

    def forward(self, x: Tensor) -> Tensor:
        return x * per_channel(self.conv(spatial_mean(x)).sigmoid(), x)


class ConcurrentSqueezeExcitation(nn.Module):
    def __init__(self, channels: int, reduction: int = 2, combine: Literal["max", "add"] = "max") -> None:
        super().__init__()
        self.combine = combine
        self.mlp = ChannelMLP(channels, reduction)
        self.score = nn.Linear(channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        channel = per_channel(self.mlp(spatial_mean(x)).sigmoid(), x)
        spatial = spread(pixel_map(self.score(pixel_rows(x)).sigmoid(), x), x)
        return x * spatial + x * channel if self.combine == "add" else maximum(x * spatial, x * channel)


class GatedChannelTransformation(nn.Module):
    def __init__(self, channels: int, norm: Literal["l2", "l1"] = "l2") -> None:
        super().__init__()
        self.norm = norm
        self.alpha = nn.Parameter(torch.ones(channels))
        self.gamma = nn.Parameter(torch.zeros(channels))
        self.beta = nn.Parameter(torch.zeros(channels))

    @outside_float16
    def forward(self, x: Tensor) -> Tensor:
        pixels = x.shape[2] * x.shape[3]
        if self.norm == "l2":
            size = self.alpha * (spatial_mean(x * x).float() * pixels + 1e-5).sqrt()
            typical = (size.square().mean(1, keepdim=True) + 1e-5).sqrt()
        else:
            size = self.alpha * spatial_mean(x.abs()).float() * pixels
            typical = size.abs().mean(1, keepdim=True) + 1e-5
        return x * per_channel(1 + (self.gamma * size / typical + self.beta).tanh(), x)
