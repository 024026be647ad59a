"""YOLOv3 (Redmon and Farhadi, 2018): Darknet-53, a feature pyramid and three anchor heads."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from nas_attn.tasks.detection.networks.anchors import COCO_SIZES, AnchorYolo, anchor_sizes, widening_head
from nas_attn.tasks.detection.networks.parts import (
    Activation,
    Backbone,
    Bottleneck,
    Merge,
    alternating,
    checked_activation,
    repeats,
    scaled,
    unit,
)


def darknet(channels: int, width: float, depth: float, activation: Activation) -> Backbone:
    widths = [scaled(32 << stage, width) for stage in range(6)]
    stem = unit(channels, widths[0], 3, activation)
    stages = [
        nn.Sequential(
            unit(inputs, outputs, 3, activation, stride=2),
            *(Bottleneck(outputs, outputs // 2, activation) for _ in range(repeats(blocks, depth))),
        )
        for (inputs, outputs), blocks in zip(pairwise(widths), (1, 2, 8, 8, 4), strict=True)
    ]
    return Backbone(stem, stages, widths)


class FeaturePyramid(nn.Module):
    """Passes the coarsest map's features to the finest. A module's number is its stride's power of two."""

    def __init__(self, inputs: Sequence[int], channels: int, pairs: int, activation: Activation) -> None:
        super().__init__()
        self.top5 = alternating(inputs[2], 4 * channels, pairs, activation)
        self.narrow5 = unit(4 * channels, 2 * channels, 1, activation)
        self.top_down4 = Merge(alternating(inputs[1] + 2 * channels, 2 * channels, pairs, activation))
        self.narrow4 = unit(2 * channels, channels, 1, activation)
        self.top_down3 = Merge(alternating(inputs[0] + channels, channels, pairs, activation))

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        coarse = self.top5(maps[2])
        middle = self.top_down4(maps[1], self.narrow5(coarse))
        return [self.top_down3(maps[0], self.narrow4(middle)), middle, coarse]


class YOLOv3(AnchorYolo):
    def __init__(
        self,
        classes: int = 20,
        channels: int = 3,
        size: Sequence[int] = (416, 416),
        width: float = 1.0,
        depth: float = 1.0,
        activation: str = "leaky_relu",
    ) -> None:
        act, narrowest = checked_activation(activation, width, depth), scaled(128, width)
        backbone = darknet(channels, width, depth, act)
        neck = FeaturePyramid(backbone.widths, narrowest, repeats(2, depth), act)
        heads = [widening_head(narrowest << level, classes, act) for level in range(3)]
        super().__init__(backbone, neck, heads, anchor_sizes(max(size), COCO_SIZES))
