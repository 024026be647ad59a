"""Gates that cut the channels into groups and use the same few weights for every group."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nas_attn.attention.convolution import shared_conv3x3
from nas_attn.attention.ops import blend, mean_along, outside_float16, per_channel, spatial_mean, spread, wrap_channels


def centre_and_scale(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For instance normalisation: the mean, x less its mean, and the inverse of the deviation."""
    mean = spatial_mean(x)
    centred = x + per_channel(-mean, x)
    return mean, centred, (spatial_mean(centred * centred).float() + 1e-5).rsqrt()


class ShuffleAttention(nn.Module):
    def __init__(self, channels: int, groups: int = 64) -> None:
        super().__init__()
        self.channels, self.extra, pairs = channels, channels % 2, math.ceil(channels / 2)
        self.groups = math.gcd(groups, pairs)
        width = pairs // self.groups
        self.channel_scale, self.spatial_scale, self.norm_bias = (nn.Parameter(torch.zeros(width)) for _ in range(3))
        self.channel_shift, self.spatial_shift, self.norm_weight = (nn.Parameter(torch.ones(width)) for _ in range(3))

    @outside_float16
    def forward(self, x: Tensor) -> Tensor:
        x = wrap_channels(x, self.extra)
        mean, centred, inverse = centre_and_scale(x)
        mean, inverse = (each.unflatten(1, (self.groups, 2, -1)) for each in (mean, inverse))
        # Both halves' gates are σ(slope · centred + offset), the first with slope 0, so the map is never split.
        slope = self.spatial_scale * self.norm_weight * inverse[:, :, 1]
        first = self.channel_scale * mean[:, :, 0] + self.channel_shift
        second = (self.spatial_scale * self.norm_bias + self.spatial_shift).expand_as(first)
        slopes = torch.cat([torch.zeros_like(slope), slope], 2).flatten(1)
        offsets = torch.cat([first, second], 2).flatten(1)
        y = F.channel_shuffle(x * (centred * per_channel(slopes, x) + per_channel(offsets, x)).sigmoid(), 2)
        return y[:, : self.channels] if self.extra else y


class EfficientMultiscaleAttention(nn.Module):
    def __init__(self, channels: int, groups: int = 32) -> None:
        super().__init__()
        self.groups = math.gcd(groups, channels)
        width = channels // self.groups
        self.strip = nn.Linear(width, width)
        self.local = nn.Conv2d(width, width, 3, padding=1)
        self.norm_weight = nn.Parameter(torch.ones(width))
        self.norm_bias = nn.Parameter(torch.zeros(width))

    @outside_float16
    def forward(self, x: Tensor) -> Tensor:
        gated = x * self.strip_mask(x, 3) * self.strip_mask(x, 2)
        _, centred, inverse = centre_and_scale(gated)
        gain, shift = self.norm_weight.repeat(self.groups), self.norm_bias.repeat(self.groups)[None]
        wide = centred * per_channel(inverse * gain, x) + per_channel(shift, x)
        local = shared_conv3x3(x, self.local.weight, self.local.get_parameter("bias"), self.groups)
        return x * blend(wide, self.shares(local), local, self.shares(wide), self.groups)

    def strip_mask(self, x: Tensor, dim: int) -> Tensor:
        strip = mean_along(x, dim).movedim(1, 3).unflatten(3, (self.groups, -1))
        return spread(self.strip(strip).sigmoid().flatten(3).movedim(3, 1), x)

    def shares(self, x: Tensor) -> Tensor:
        """B×G×1×(C/G): a softmax over the means of each group's channels."""
        return spatial_mean(x).unflatten(1, (self.groups, 1, -1)).softmax(3)
