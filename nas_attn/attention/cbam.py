"""A channel gate and a spatial gate together."""

import torch
from torch import Tensor, nn

from nas_attn.attention.layers import ChannelMLP, PlaneMask
from nas_attn.attention.ops import scale_channels, spatial_max, spatial_mean


class CBAM(nn.Module):
    def __init__(self, channels: int, reduction: int = 16, kernel: int = 7) -> None:
        super().__init__()
        self.mlp = ChannelMLP(channels, reduction)
        self.spatial = PlaneMask(kernel)

    def forward(self, x: Tensor) -> Tensor:
        x = scale_channels(x, self.mlp(torch.stack([spatial_mean(x), spatial_max(x)])).sum(0).sigmoid())
        return x * self.spatial(x)
