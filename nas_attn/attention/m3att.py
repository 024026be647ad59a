"""M3Att: four slices of the channels, each seen at its own scale, compete through shared gates."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from nas_attn.attention.convolution import ThinConv2d
from nas_attn.attention.layers import PerBranch, PlaneMask
from nas_attn.attention.ops import is_eager_on_cpu, memory_order, stored_in, wrap_channels


def m3att_branch(channels: int, kernel: int, groups: int, depth: int) -> nn.Module:
    groups = math.gcd(groups, channels)
    branch = nn.Sequential(*(ThinConv2d(channels, channels, kernel, groups=groups) for _ in range(depth)))
    return branch.append(nn.ChannelShuffle(groups)) if 1 < groups < channels else branch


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
        self.channels, self.extra, self.skip = channels, -channels % 4, skip
        self.branches = nn.ModuleList(
            m3att_branch(math.ceil(channels / 4), *branch) if multiscale else nn.Identity()
            for branch in zip(kernels, groups, depths, strict=True)
        )
        self.channel = nn.ModuleList([PlaneMask(7, dim=2), PlaneMask(7, dim=3)]) if channel else None
        self.spatial = PlaneMask(7, norm=False) if spatial else None

    def forward(self, x: Tensor) -> Tensor:
        parts = wrap_channels(x, self.extra).chunk(4, 1)
        features = torch.stack([branch(part) for branch, part in zip(self.branches, parts, strict=True)])
        if self.channel is not None or self.spatial is not None:
            features = self.compete(features)
        y = features.transpose(0, 1).flatten(1, 2)[:, : self.channels].to(x.dtype)
        if is_eager_on_cpu(x):
            y = stored_in(y, memory_order(x))
        return x + y if self.skip == "add" else x * y if self.skip == "mul" else y

    def compete(self, features: Tensor) -> Tensor:
        """Weigh 4×B×(C/4)×H×W features by a softmax over the branches, which pass the gates as one batch."""
        maps = features.flatten(0, 1)
        if is_eager_on_cpu(maps):
            # Branches are narrow and maps often small, so the batch is the only axis long enough to vectorise.
            maps = stored_in(maps, (1, 2, 3, 0))
        scores = maps
        if self.channel is not None:
            scores = scores * (self.channel[0](maps, gain=0.5) + self.channel[1](maps, gain=0.5))
        if self.spatial is not None:
            scores = scores * self.spatial(maps)
        maps, scores = (each.movedim(0, 3).unflatten(3, (4, -1)) for each in (maps, scores))
        weighted = maps * scores.softmax(3)
        if is_eager_on_cpu(maps):
            weighted = stored_in(weighted, range(5))
        return weighted.permute(3, 4, 0, 1, 2)
