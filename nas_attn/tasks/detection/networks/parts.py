"""The layers that the built-in YOLOs share."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Activation = Callable[[], nn.Module]
STRIDES = (8, 16, 32)
LEAKY = partial(nn.LeakyReLU, 0.1, inplace=True)
OBJECT_PRIOR = math.log(0.01)
"""Nearly every place is background; starting from that spares the first epochs from learning it."""
_ACTIVATIONS: dict[str, Activation] = {
    "mish": nn.Mish,
    "silu": nn.SiLU,
    "relu": partial(nn.ReLU, inplace=True),
    "leaky_relu": LEAKY,
}


def checked_activation(name: str, width: float, depth: float) -> Activation:
    if width <= 0 or depth <= 0 or name.lower() not in _ACTIVATIONS:
        raise ValueError(f"width and depth must be positive, and activation one of {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[name.lower()]


def scaled(channels: int, width: float) -> int:
    return max(8, 8 * round(channels * width / 8))


def repeats(blocks: int, depth: float) -> int:
    return max(1, round(blocks * depth))


def unit(inputs: int, outputs: int, kernel: int, activation: Activation, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation())


def alternating(inputs: int, channels: int, pairs: int, activation: Activation = LEAKY) -> nn.Sequential:
    """A 1×1 convolution, then pairs of a widening 3×3 and a narrowing 1×1."""
    layers = [unit(inputs, channels, 1, activation)]
    for _ in range(pairs):
        layers += [unit(channels, 2 * channels, 3, activation), unit(2 * channels, channels, 1, activation)]
    return nn.Sequential(*layers)


class Bottleneck(nn.Module):
    def __init__(self, channels: int, hidden: int, activation: Activation, skip: bool = True) -> None:
        super().__init__()
        self.mix = unit(channels, hidden, 1, activation)
        self.spread = unit(hidden, channels, 3, activation)
        self.skip = skip

    def forward(self, x: Tensor) -> Tensor:
        y = self.spread(self.mix(x))
        return x + y if self.skip else y


class Backbone(nn.Module):
    """Returns the maps at strides 8, 16 and 32, which have `widths` channels."""

    def __init__(self, stem: nn.Module, stages: Sequence[nn.Module], widths: Sequence[int]) -> None:
        super().__init__()
        self.stem, self.stages, self.widths = stem, nn.ModuleList(stages), list(widths[-3:])

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[-3:]


class PyramidPooling(nn.Module):
    """`after` gets four times the channels that `before` gives."""

    def __init__(self, before: nn.Module, after: nn.Module) -> None:
        super().__init__()
        self.before, self.after = before, after

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.before(x)]
        for _ in range(3):  # equals windows of 5, 9 and 13, for a quarter of the work
            maps.append(F.max_pool2d(maps[-1], 5, stride=1, padding=2))
        return self.after(torch.cat(maps, 1))


class Merge(nn.Module):
    """Passes two maps through `layers`, side by side and at the size of the first."""

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, x: Tensor, other: Tensor) -> Tensor:
        if other.shape[2:] != x.shape[2:]:
            other = F.interpolate(other, size=x.shape[2:])
        return self.layers(torch.cat([x, other], 1))


class Yolo(nn.Module):
    """Returns a map of predictions for each of `STRIDES`."""

    def __init__(self, backbone: nn.Module, neck: nn.Module, heads: Sequence[nn.Module]) -> None:
        super().__init__()
        self.backbone, self.neck, self.heads = backbone, neck, nn.ModuleList(heads)

    def forward(self, images: Tensor) -> list[Tensor]:
        return [head(x) for head, x in zip(self.heads, self.neck(self.backbone(images)), strict=True)]
