"""CSPDarknet53, the backbone of YOLOv4."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

Activation = Callable[[], nn.Module]


def unit(inputs: int, outputs: int, kernel: int, activation: Activation, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation())


def scaled(channels: int, width: float) -> int:
    return max(8, 8 * round(channels * width / 8))


class Residual(nn.Module):
    def __init__(self, channels: int, hidden: int, activation: Activation) -> None:
        super().__init__()
        self.mix = unit(channels, hidden, 1, activation)
        self.spread = unit(hidden, channels, 3, activation)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.spread(self.mix(x))


class CrossStage(nn.Module):
    """Halves the map, and sends one part of it through residual blocks and the other past them."""

    def __init__(self, inputs: int, outputs: int, part: int, blocks: int, activation: Activation) -> None:
        super().__init__()
        self.down = unit(inputs, outputs, 3, activation, stride=2)
        self.enter = unit(outputs, part, 1, activation)
        self.blocks = nn.Sequential(*(Residual(part, outputs // 2, activation) for _ in range(blocks)))
        self.leave = unit(part, part, 1, activation)
        self.bypass = unit(outputs, part, 1, activation)
        self.join = unit(2 * part, outputs, 1, activation)

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        return self.join(torch.cat([self.leave(self.blocks(self.enter(x))), self.bypass(x)], 1))


class CSPDarknet(nn.Module):
    """Returns the maps at strides 8, 16 and 32."""

    def __init__(self, channels: int, width: float, depth: float, activation: Activation) -> None:
        super().__init__()
        widths = [scaled(32 << stage, width) for stage in range(6)]
        self.widths = widths[3:]
        self.stem = unit(channels, widths[0], 3, activation)
        self.stages = nn.ModuleList()
        for index, blocks in enumerate((1, 2, 8, 8, 4)):
            inputs, outputs = widths[index : index + 2]
            part = outputs // 2 if index else outputs
            self.stages.append(CrossStage(inputs, outputs, part, max(1, round(blocks * depth)), activation))

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[-3:]
