"""M3Att: four slices of the channels, each seen at its own scale, compete through shared gates."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from nas_attn.attention.layers import PerBranch, PlaneMask
from nas_attn.attention.ops import shuffle_channels, wrap_channels


class M3AttBranch(nn.Module):
    def __init__(self, channels: int, kernel: int, groups: int, depth: int) -> None:
        super().__init__()
        self.groups = math.gcd(groups, channels)
        self.convs = nn.Sequential()
        for _ in range(depth):
            self.convs.append(nn.Conv2d(channels, channels, kernel, 1, kernel // 2, groups=self.groups, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        return shuffle_channels(self.convs(x), self.groups)


class M3Att(nn.Module):
    def __init__(
        self,
        channels: int,
        kernels: PerBranch = (3, 5, 7, 9),
        groups: PerBranch = (1, 4, 16, 32),
        depths: PerBranch = (1, 1, 1, 1),
        multiscale: bool = True,
        channel: bool = True,
        spatial: bool = True,
        skip: Literal["add", "mul", "none"] = "add",
    ) -> None:
        super().__init__()
        if not (multiscale or channel or spatial):
            raise ValueError("switch on at least one of multiscale, channel and spatial")
        self.channels, self.width, self.skip = channels, math.ceil(channels / 4), skip
        self.branches = nn.ModuleList(
            M3AttBranch(self.width, *branch) if multiscale else nn.Identity()
            for branch in zip(kernels, groups, depths, strict=True)
        )
        self.channel = nn.ModuleList([PlaneMask(7, dim=2), PlaneMask(7, dim=3)]) if channel else None
        self.spatial = PlaneMask(7, norm=False) if spatial else None

    def forward(self, x: Tensor) -> Tensor:
        parts = wrap_channels(x, 4 * self.width).chunk(4, 1)
        features = torch.stack([branch(part) for branch, part in zip(self.branches, parts, strict=True)], 1)
        scores = maps = features.flatten(0, 1)
        if self.channel is not None:
            scores = scores * (self.channel[0](maps) + self.channel[1](maps)) / 2
        if self.spatial is not None:
            scores = scores * self.spatial(maps)
        if self.channel is not None or self.spatial is not None:
            features = features * scores.unflatten(0, (-1, 4)).softmax(1)
        y = features.flatten(1, 2)[:, : self.channels]
        return y + x if self.skip == "add" else y * x if self.skip == "mul" else y
