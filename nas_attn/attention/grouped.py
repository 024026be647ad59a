"""Gates that cut the channels into groups and use the same few weights for every group."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nas_attn.attention.convolution import guarded_conv2d, merge_groups
from nas_attn.attention.ops import (
    is_eager,
    is_eager_on_cpu,
    mean_along,
    per_channel,
    pixel_map,
    pixel_rows,
    spatial_mean,
    spread,
    wrap_channels,
)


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

    def forward(self, x: Tensor) -> Tensor:
        gated = x * self.strip_mask(x, 3) * self.strip_mask(x, 2)
        _, centred, inverse = centre_and_scale(gated)
        gain, shift = self.norm_weight.repeat(self.groups), self.norm_bias.repeat(self.groups)[None]
        wide = centred * per_channel(inverse * gain, x) + per_channel(shift, x)
        local = self.convolve(x)
        return x * self.blend(wide, self.shares(local), local, self.shares(wide))

    def strip_mask(self, x: Tensor, dim: int) -> Tensor:
        strip = mean_along(x, dim).movedim(1, 3).unflatten(3, (self.groups, -1))
        return spread(self.strip(strip).sigmoid().flatten(3).movedim(3, 1), x)

    def convolve(self, x: Tensor) -> Tensor:
        weight, groups = self.local.weight.repeat(self.groups, 1, 1, 1), self.groups
        if is_eager_on_cpu(x):
            weight, groups = merge_groups(weight, groups, x)
        return guarded_conv2d(
            x, weight, self.local.get_parameter("bias").repeat(self.groups), (1, 1), (1, 1), (1, 1), groups
        )

    def shares(self, x: Tensor) -> Tensor:
        """B×G×1×(C/G): a softmax over the means of each group's channels."""
        return spatial_mean(x).unflatten(1, (self.groups, 1, -1)).softmax(3)

    def blend(self, a: Tensor, a_shares: Tensor, b: Tensor, b_shares: Tensor) -> Tensor:
        """For every channel, the sigmoid of its group's weighted sum of a and b."""
        if not is_eager(a):
            a_groups, b_groups = (each.flatten(2).unflatten(1, (self.groups, -1)) for each in (a, b))
            return (a_shares @ a_groups + b_shares @ b_groups).sigmoid().expand_as(a_groups).reshape(a.shape)
        rows = pixel_rows(a * per_channel(a_shares.flatten(1), a) + b * per_channel(b_shares.flatten(1), b))
        # One product with blocks of ones sums each group and hands the sum to all its channels.
        width = self.strip.in_features
        group = torch.arange(width * math.gcd(self.groups, 8), device=a.device) // width
        sums = rows.reshape(-1, len(group)) @ (group[:, None] == group).to(rows.dtype)
        return pixel_map(sums.view(rows.shape).sigmoid().to(a.dtype), a)
