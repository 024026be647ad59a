"""Gates that squeeze the map to one number per channel."""

from torch import Tensor, nn

from nas_attn.attention.layers import ChannelMLP, adaptive_kernel
from nas_attn.attention.ops import scale_channels, spatial_mean


class NoAttention(nn.Identity):
    def __init__(self, channels: int) -> None:
        super().__init__()


class SqueezeExcitation(nn.Module):
    def __init__(self, channels: int, reduction: int = 16, bias: bool = True) -> None:
        super().__init__()
        self.mlp = ChannelMLP(channels, reduction, bias)

    def forward(self, x: Tensor) -> Tensor:
        return scale_channels(x, self.mlp(spatial_mean(x)).sigmoid())


class EfficientChannelAttention(nn.Module):
    def __init__(self, channels: int, kernel: int | None = None) -> None:
        super().__init__()
        kernel = kernel or adaptive_kernel(channels)
        self.conv = nn.Conv1d(1, 1, kernel, padding=kernel // 2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return scale_channels(x, self.conv(spatial_mean(x)[:, None])[:, 0].sigmoid())
