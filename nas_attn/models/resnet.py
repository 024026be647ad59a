"""ResNets for small images: the three-stage originals (6n+2 layers) and the four-stage CIFAR-style ones."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor, nn

from nas_attn.attention.convolution import GuardedConv2d


def scaled_width(base: int, width: float) -> int:
    if isinstance(width, bool) or not isinstance(width, int | float) or not 0 < width <= 16:
        raise ValueError(f"width must be a number above 0 and at most 16, not {width!r}")
    return max(1, round(base * width))


def checked_count(name: str, value: int, largest: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= largest:
        raise ValueError(f"{name} must be a whole number from 1 to {largest}, not {value!r}")
    return value


def plain_conv(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    kind = GuardedConv2d if stride > 1 else nn.Conv2d
    return kind(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)


class PaddedShortcut(nn.Module):
    """Shortcut A: skip pixels, and pad the channels with zeros on both sides."""

    def __init__(self, extra: int, stride: int) -> None:
        super().__init__()
        self.padding = (0, 0, 0, 0, extra // 2, extra - extra // 2)
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        # A window of one pixel picks what slicing would, but its gradient keeps a channels-last layout.
        return F.pad(F.avg_pool2d(x, 1, self.stride), self.padding)


class GlobalPool(nn.Module):
    """The mean of each channel. Unlike adaptive pooling's, its gradient keeps a channels-last layout."""

    def forward(self, x: Tensor) -> Tensor:
        return F.avg_pool2d(x, x.shape[2:])


def make_shortcut(inputs: int, outputs: int, stride: int, kind: str = "B") -> nn.Module:
    if stride == 1 and inputs == outputs:
        return nn.Identity()
    if kind == "A":
        return PaddedShortcut(outputs - inputs, stride)
    return nn.Sequential(plain_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    expansion = 1

    def __init__(self, inputs: int, width: int, stride: int, shortcut: str) -> None:
        super().__init__()
        self.conv1 = plain_conv(inputs, width, 3, stride)
        self.bn1 = nn.BatchNorm2d(width)
        self.relu1 = nn.ReLU(inplace=True)
        self.conv2 = plain_conv(width, width, 3)
        self.bn2 = nn.BatchNorm2d(width)
        self.shortcut = make_shortcut(inputs, width, stride, shortcut)
        self.relu2 = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        out = self.relu1(self.bn1(self.conv1(x)))
        out = self.bn2(self.conv2(out))
        return self.relu2(out + self.shortcut(x))


class Bottleneck(nn.Module):
    expansion = 4

    def __init__(self, inputs: int, width: int, stride: int, shortcut: str) -> None:
        super().__init__()
        self.conv1 = plain_conv(inputs, width, 1)
        self.bn1 = nn.BatchNorm2d(width)
        self.relu1 = nn.ReLU(inplace=True)
        self.conv2 = plain_conv(width, width, 3, stride)
        self.bn2 = nn.BatchNorm2d(width)
        self.relu2 = nn.ReLU(inplace=True)
        self.conv3 = plain_conv(width, width * self.expansion, 1)
        self.bn3 = nn.BatchNorm2d(width * self.expansion)
        self.shortcut = make_shortcut(inputs, width * self.expansion, stride, shortcut)
        self.relu3 = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        out = self.relu1(self.bn1(self.conv1(x)))
        out = self.relu2(self.bn2(self.conv2(out)))
        out = self.bn3(self.conv3(out))
        return self.relu3(out + self.shortcut(x))


class ResNet(nn.Module):
    """A 3×3 stem, then stages that each double the width and halve the map."""

    def __init__(
        self,
        block: type[Any],
        depths: Sequence[int],
        base: int,
        classes: int,
        channels: int,
        width: float,
        shortcut: str,
        stem_stride: int,
    ) -> None:
        super().__init__()
        inputs = scaled_width(base, width)
        self.conv1 = plain_conv(channels, inputs, 3, checked_count("stem_stride", stem_stride, 2))
        self.bn1 = nn.BatchNorm2d(inputs)
        self.relu = nn.ReLU(inplace=True)
        self.stages = nn.Sequential()
        for stage, depth in enumerate(depths):
            blocks, planes = nn.Sequential(), scaled_width(base * 2**stage, width)
            for index in range(depth):
                blocks.append(block(inputs, planes, 2 if stage and not index else 1, shortcut))
                inputs = planes * block.expansion
            self.stages.append(blocks)
        self.pool = GlobalPool()
        self.fc = nn.Linear(inputs, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stages(self.relu(self.bn1(self.conv1(x))))
        return self.fc(self.pool(x).flatten(1))


class SmallResNet(ResNet):
    """He et al.'s CIFAR network of 6·depth + 2 layers, with their initialisation."""

    def __init__(
        self,
        classes: int = 10,
        channels: int = 3,
        *,
        width: float = 1.0,
        depth: int = 3,
        shortcut: Literal["A", "B"] = "A",
        stem_stride: int = 1,
    ) -> None:
        kind = str(shortcut).upper()
        if kind not in ("A", "B"):
            raise ValueError(f"shortcut must be A (zero padding) or B (projection), not {shortcut!r}")
        depths = [checked_count("depth", depth, 200)] * 3
        super().__init__(BasicBlock, depths, 16, classes, channels, width, kind, stem_stride)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)


class CifarResNet(ResNet):
    """An ImageNet ResNet with a 3×3 stem and no max pool."""

    def __init__(
        self,
        block: type[Any],
        depths: Sequence[int],
        classes: int = 10,
        channels: int = 3,
        *,
        width: float = 1.0,
        stem_stride: int = 1,
    ) -> None:
        super().__init__(block, depths, 64, classes, channels, width, "B", stem_stride)


BACKBONES: dict[str, partial] = {
    **{f"resnet{6 * depth + 2}": partial(SmallResNet, depth=depth) for depth in (1, 2, 3, 5, 7, 9, 18)},
    "cifar_resnet18": partial(CifarResNet, BasicBlock, (2, 2, 2, 2)),
    "cifar_resnet34": partial(CifarResNet, BasicBlock, (3, 4, 6, 3)),
    "cifar_resnet50": partial(CifarResNet, Bottleneck, (3, 4, 6, 3)),
    "cifar_resnet101": partial(CifarResNet, Bottleneck, (3, 4, 23, 3)),
}
