"""Modules that choose between convolutions of several scales, and can replace a block's 3×3 convolution."""

import math

import torch
from torch import Tensor, nn

from nas_attn.attention.convolution import ThinConv2d
from nas_attn.attention.layers import ChannelMLP, NormedLinear, PerBranch, reduced_width
from nas_attn.attention.ops import hand_back, join_channels, per_channel, spatial_mean


class PyramidSplitAttention(nn.Module):
    def __init__(
        self,
        channels: int,
        kernels: PerBranch = (3, 5, 7, 9),
        groups: PerBranch = (1, 4, 8, 16),
        reduction: int = 16,
        gate: bool = True,
        *,
        stride: int = 1,
    ) -> None:
        super().__init__()
        self.channels, self.width = channels, math.ceil(channels / 4)
        self.branches = nn.ModuleList(
            ThinConv2d(channels, self.width, kernel, stride, count)
            for kernel, count in zip(kernels, groups, strict=True)
        )
        self.mlp = ChannelMLP(self.width, reduction) if gate else None

    def forward(self, x: Tensor) -> Tensor:
        features = join_channels(*[branch(x) for branch in self.branches][::-1])
        if self.mlp is None:
            return features[:, : self.channels] / 4
        weights = self.mlp(spatial_mean(features).unflatten(1, (4, -1))).sigmoid().softmax(1).flatten(1)
        if self.channels % 4:
            features, weights = features[:, : self.channels], weights[:, : self.channels]
        return features * per_channel(weights, features)


class SoftBAN(nn.Module):
    """Batch normalisation whose gain each sample shares out among the channels."""

    def __init__(self, channels: int, gate: bool = True) -> None:
        super().__init__()
        self.bn = nn.BatchNorm2d(channels, affine=False)
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.gate_scale = nn.Parameter(torch.zeros(channels)) if gate else None
        self.gate_shift = nn.Parameter(torch.full((channels,), -1.0))

    def forward(self, x: Tensor) -> Tensor:
        evidence = x.new_zeros(x.shape[:2]) if self.gate_scale is None else self.gate_scale * spatial_mean(x)
        shares = (evidence + self.gate_shift).sigmoid().softmax(1)
        return self.bn(x) * per_channel(self.weight * shares, x) + per_channel(self.bias[None], x)


class MixedBranch(nn.Module):
    """One scale of MA: a convolution, then a spatial and a channel mixer, each with a skip."""

    def __init__(self, conv: nn.Module, width: int, kernel: int, gate: bool) -> None:
        super().__init__()
        self.conv = conv
        self.dw = ThinConv2d(width, width, kernel, groups=width, bias=True)
        self.softban = SoftBAN(width, gate)
        self.pw = nn.Conv2d(width, width, 1)
        self.bn, self.dw_bn, self.pw_bn = (nn.BatchNorm2d(width) for _ in range(3))
        self.gelu = nn.GELU()

    def forward(self, x: Tensor) -> Tensor:
        x = self.bn(self.gelu(self.conv(x)))
        x = x + self.dw_bn(self.gelu(self.dw(x)))
        return x + self.pw_bn(self.gelu(self.pw(self.softban(x))))


class MultiscaleAttention(PyramidSplitAttention):
    def __init__(
        self,
        channels: int,
        kernels: PerBranch = (3, 5, 7, 9),
        groups: PerBranch = (1, 4, 8, 16),
        mixer_kernel: int = 9,
        reduction: int = 16,
        gate: bool = True,
        *,
        stride: int = 1,
    ) -> None:
        super().__init__(channels, kernels, groups, reduction, gate, stride=stride)
        self.branches = nn.ModuleList(MixedBranch(conv, self.width, mixer_kernel, gate) for conv in self.branches)


class SelectiveKernel(nn.Module):
    def __init__(
        self,
        channels: int,
        groups: tuple[int, int] = (32, 32),
        dilations: tuple[int, int] = (1, 2),
        reduction: int = 16,
        min_hidden: int = 32,
        gate: bool = True,
        *,
        stride: int = 1,
    ) -> None:
        super().__init__()
        hidden = reduced_width(channels, reduction, least=min_hidden)
        self.branches = nn.ModuleList(
            nn.Sequential(
                ThinConv2d(channels, channels, 3, stride, count, dilation), nn.BatchNorm2d(channels), nn.ReLU(True)
            )
            for count, dilation in zip(groups, dilations, strict=True)
        )
        self.gate = gate
        if gate:
            self.reduce = NormedLinear(channels, hidden)
            self.select = nn.Linear(hidden, 2 * channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        near, far = (branch(x) for branch in self.branches)
        if not self.gate:
            return hand_back((near + far) / 2, x)
        logits = self.select(self.reduce(spatial_mean(near) + spatial_mean(far)).relu())
        near_share, far_share = logits.unflatten(1, (2, -1)).softmax(1).unbind(1)
        return hand_back(near * per_channel(near_share, near) + far * per_channel(far_share, far), x)
