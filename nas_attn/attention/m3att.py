"""M3Att: four slices of the channels, each seen at its own scale, compete through shared gates."""

import math
from typing import Literal

from torch import Tensor, nn

from nas_attn.attention.convolution import ThinConv2d
from nas_attn.attention.layers import PerBranch, PlaneMask
from nas_attn.attention.ops import compete, split_channels, wrap_channels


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
        parts = split_channels(wrap_channels(x, self.extra), 4)
        features = [branch(part) for branch, part in zip(self.branches, parts, strict=True)]
        gated = self.channel is not None or self.spatial is not None
        y = compete(*features, score=self.scores if gated else None).to(x.dtype)
        y = y[:, : self.channels] if self.extra else y
        return x + y if self.skip == "add" else x * y if self.skip == "mul" else y.clone()

    def scores(self, maps: Tensor) -> Tensor:
        scores = maps
        if self.channel is not None:
            scores = scores * (self.channel[0](maps, gain=0.5) + self.channel[1](maps, gain=0.5))
        return scores if self.spatial is None else scores * self.spatial(maps)
