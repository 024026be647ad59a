"""UPANets: densely growing stages with CPA in every block, and a head that reads every stage."""

import math
from functools import partial
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from nas_attn.attention.pixel import ExtremeConnection, channel_projection, normalize_sample
from nas_attn.models.resnet import checked_count, plain_conv, scaled_width

UPAHead = Literal["exc_spa_gap", "exc_spa", "exc_gap", "final_spa", "final_gap"]


class UPABlock(nn.Module):
    """Two convolutions joined to the input by CPA. `grow` appends the result to the input; `down` halves the map."""

    def __init__(
        self, inputs: int, outputs: int, mode: Literal["grow", "same", "down"], groups: int, cpa: bool
    ) -> None:
        super().__init__()
        self.grows = mode == "grow"
        self.conv1 = plain_conv(inputs, 2 * outputs, 3, groups=math.gcd(groups, inputs, 2 * outputs))
        self.bn1 = nn.BatchNorm2d(2 * outputs)
        self.relu1 = nn.ReLU(inplace=True)
        self.conv2 = plain_conv(2 * outputs, outputs, 3, groups=math.gcd(groups, outputs))
        self.bn2 = nn.BatchNorm2d(outputs)
        self.relu2 = nn.ReLU(inplace=True)
        self.proj = channel_projection(inputs, outputs) if cpa else None
        self.proj2 = channel_projection(inputs, outputs) if cpa and not self.grows else None
        self.pool = nn.AvgPool2d(2) if mode == "down" else None

    def forward(self, x: Tensor) -> Tensor:
        out = self.relu1(self.bn1(self.conv1(x)))
        out = self.relu2(self.bn2(self.conv2(out)))
        if self.proj is not None:
            out = normalize_sample(out + self.proj(x))
        if self.proj2 is not None:
            out = out + self.proj2(x)
        if self.pool is not None:
            out = self.pool(out)
        return torch.cat([x, out], 1) if self.grows else out


class UPANet(nn.Module):
    def __init__(
        self,
        base: int,
        classes: int = 10,
        channels: int = 3,
        *,
        size: tuple[int, int] = (32, 32),
        width: float = 1.0,
        depth: int = 1,
        groups: int = 1,
        cpa: bool = True,
        head: UPAHead = "exc_spa_gap",
    ) -> None:
        super().__init__()
        filters, grown = scaled_width(base, width), 4 * checked_count("depth", depth, 16)
        if filters % grown:
            raise ValueError(
                f"width {width} gives {filters} filters, but depth {depth} needs a multiple of {grown}; "
                f"choose a width that is a multiple of {grown / base:g}"
            )
        if min(size) < 8:
            raise ValueError(f"UPANet halves the image three times, so it needs at least 8×8 pixels, not {size}")
        if not isinstance(cpa, bool):
            raise ValueError(f"cpa must be true or false, not {cpa!r}")
        if str(head).lower() not in get_args(UPAHead):
            raise ValueError(f"head must be one of {', '.join(get_args(UPAHead))}, not {head!r}")
        block = partial(UPABlock, groups=checked_count("groups", groups, 4096), cpa=cpa)
        self.stem = block(channels, filters, "same", groups=1)
        self.stages = nn.ModuleList()
        widths, sizes = [filters], [(size[0], size[1])]
        for stage in range(4):
            inputs, growth = widths[-1], widths[-1] // grown
            growing = [block(inputs + index * growth, growth, "grow") for index in range(grown)]
            self.stages.append(nn.Sequential(block(inputs, inputs, "down" if stage else "same"), *growing))
            widths.append(2 * inputs)
            sizes.append((size[0] >> stage, size[1] >> stage))
        parts = head.lower().split("_")
        self.first_tap = 0 if "exc" in parts else 4
        widths, sizes = widths[self.first_tap :], sizes[self.first_tap :]
        self.head = ExtremeConnection(widths, sizes, gap="gap" in parts, spa="spa" in parts)
        self.fc = nn.Linear(sum(widths), classes)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.stem(x)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return self.fc(self.head(maps[self.first_tap :]))


BACKBONES: dict[str, partial] = {f"upanet{base}": partial(UPANet, base) for base in (16, 32, 64)}
