"""YOLOv5 (Jocher, 2020) as in its sixth release: partial blocks in a backbone and a PAN, and anchor heads."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from nas_attn.tasks.detection.networks.anchors import COCO_SIZES, AnchorYolo, anchor_layer, anchor_sizes
from nas_attn.tasks.detection.networks.parts import (
    Activation,
    Backbone,
    Bottleneck,
    Merge,
    PyramidPooling,
    checked_activation,
    repeats,
    scaled,
    unit,
)


class Partial(nn.Module):
    """Sends half of the channels through bottlenecks, and the other half past them."""

    def __init__(self, inputs: int, outputs: int, blocks: int, activation: Activation, skip: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.enter = unit(inputs, half, 1, activation)
        self.blocks = nn.Sequential(*(Bottleneck(half, half, activation, skip) for _ in range(blocks)))
        self.bypass = unit(inputs, half, 1, activation)
        self.join = unit(2 * half, outputs, 1, activation)

    def forward(self, x: Tensor) -> Tensor:
        return self.join(torch.cat([self.blocks(self.enter(x)), self.bypass(x)], 1))


def partial_backbone(
    channels: int, width: float, blocks: Sequence[int], activation: Activation, pools_first: bool
) -> Backbone:
    """With `pools_first`, the last stage pools before its bottlenecks, which then have no skip."""
    widths = [scaled(64 << stage, width) for stage in range(5)]
    # It equals the 3×3 convolution over 2×2 blocks of pixels that the papers call Focus.
    stem, stages = unit(channels, widths[0], 6, activation, stride=2), []
    for number, ((inputs, outputs), count) in enumerate(zip(pairwise(widths), blocks, strict=True), 1):
        is_last = number == len(blocks)
        down = unit(inputs, outputs, 3, activation, stride=2)
        stages.append(nn.Sequential(down, Partial(outputs, outputs, count, activation, not (is_last and pools_first))))
    last = widths[-1]
    pooling = PyramidPooling(unit(last, last // 2, 1, activation), unit(2 * last, last, 1, activation))
    stages[-1].insert(1 if pools_first else 2, pooling)
    return Backbone(stem, stages, widths)


class PartialAggregation(nn.Module):
    """Passes the coarsest map's features to the finest and back. Each map keeps its width."""

    def __init__(self, widths: Sequence[int], blocks: int, activation: Activation) -> None:
        super().__init__()
        fine, middle, coarse = widths

        def merge(each: int, outputs: int) -> Merge:
            return Merge(Partial(2 * each, outputs, blocks, activation, skip=False))

        self.narrow5, self.top_down4 = unit(coarse, middle, 1, activation), merge(middle, middle)
        self.narrow4, self.top_down3 = unit(middle, fine, 1, activation), merge(fine, fine)
        self.shrink3, self.bottom_up4 = unit(fine, fine, 3, activation, stride=2), merge(fine, middle)
        self.shrink4, self.bottom_up5 = unit(middle, middle, 3, activation, stride=2), merge(middle, coarse)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        narrow5 = self.narrow5(maps[2])
        narrow4 = self.narrow4(self.top_down4(maps[1], narrow5))
        fine = self.top_down3(maps[0], narrow4)
        middle = self.bottom_up4(self.shrink3(fine), narrow4)
        return [fine, middle, self.bottom_up5(self.shrink4(middle), narrow5)]


class YOLOv5(AnchorYolo):
    """The default width and depth are size s."""

    def __init__(
        self,
        classes: int = 20,
        channels: int = 3,
        size: Sequence[int] = (640, 640),
        width: float = 0.5,
        depth: float = 0.33,
        activation: str = "silu",
    ) -> None:
        act = checked_activation(activation, width, depth)
        blocks = [repeats(each, depth) for each in (3, 6, 9, 3)]
        backbone = partial_backbone(channels, width, blocks, act, pools_first=False)
        neck = PartialAggregation(backbone.widths, blocks[0], act)
        heads = [anchor_layer(each, classes) for each in backbone.widths]
        super().__init__(backbone, neck, heads, anchor_sizes(max(size), COCO_SIZES, made_for=640))
