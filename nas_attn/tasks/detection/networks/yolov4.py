"""YOLOv4 (Bochkovskiy, Wang and Liao, 2020): CSPDarknet53, spatial pyramid pooling, a PAN and three anchor heads."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nas_attn.tasks.detection.networks.anchors import AnchorYolo, anchor_sizes, widening_head
from nas_attn.tasks.detection.networks.parts import (
    LEAKY,
    STRIDES,
    Activation,
    Backbone,
    Bottleneck,
    Merge,
    PyramidPooling,
    alternating,
    checked_activation,
    repeats,
    scaled,
    unit,
)


class CrossStage(nn.Module):
    """Halves the map, and sends one part of it through residual blocks and the other past them."""

    def __init__(self, inputs: int, outputs: int, part: int, blocks: int, activation: Activation) -> None:
        super().__init__()
        self.down = unit(inputs, outputs, 3, activation, stride=2)
        self.enter = unit(outputs, part, 1, activation)
        self.blocks = nn.Sequential(*(Bottleneck(part, outputs // 2, activation) for _ in range(blocks)))
        self.leave = unit(part, part, 1, activation)
        self.bypass = unit(outputs, part, 1, activation)
        self.join = unit(2 * part, outputs, 1, activation)

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        return self.join(torch.cat([self.leave(self.blocks(self.enter(x))), self.bypass(x)], 1))


def csp_darknet(channels: int, width: float, depth: float, activation: Activation) -> Backbone:
    widths = [scaled(32 << stage, width) for stage in range(6)]
    stem, stages = unit(channels, widths[0], 3, activation), []
    for index, blocks in enumerate((1, 2, 8, 8, 4)):
        inputs, outputs = widths[index : index + 2]
        part = outputs // 2 if index else outputs
        stages.append(CrossStage(inputs, outputs, part, repeats(blocks, depth), activation))
    return Backbone(stem, stages, widths)


class PathAggregation(nn.Module):
    """Passes the coarsest map's features to the finest and back. A module's number is its stride's power of two."""

    def __init__(self, inputs: Sequence[int], channels: int, pairs: int) -> None:
        super().__init__()

        def merge(each: int) -> Merge:
            return Merge(alternating(2 * each, each, pairs))

        self.pool = PyramidPooling(alternating(inputs[2], 4 * channels, 1), alternating(16 * channels, 4 * channels, 1))
        self.lateral4 = unit(inputs[1], 2 * channels, 1, LEAKY)
        self.narrow5 = unit(4 * channels, 2 * channels, 1, LEAKY)
        self.top_down4 = merge(2 * channels)
        self.lateral3 = unit(inputs[0], channels, 1, LEAKY)
        self.narrow4 = unit(2 * channels, channels, 1, LEAKY)
        self.top_down3 = merge(channels)
        self.shrink3 = unit(channels, 2 * channels, 3, LEAKY, stride=2)
        self.bottom_up4 = merge(2 * channels)
        self.shrink4 = unit(2 * channels, 4 * channels, 3, LEAKY, stride=2)
        self.bottom_up5 = merge(4 * channels)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        coarse = self.pool(maps[2])
        middle = self.top_down4(self.lateral4(maps[1]), self.narrow5(coarse))
        fine = self.top_down3(self.lateral3(maps[0]), self.narrow4(middle))
        middle = self.bottom_up4(self.shrink3(fine), middle)
        return [fine, middle, self.bottom_up5(self.shrink4(middle), coarse)]


class YOLOv4(AnchorYolo):
    """`backbone` is `cspdarknet53` or `timm:NAME`; `activation` is that of CSPDarknet53."""

    def __init__(
        self,
        classes: int = 20,
        channels: int = 3,
        size: Sequence[int] = (416, 416),
        width: float = 1.0,
        depth: float = 1.0,
        activation: str = "mish",
        backbone: str = "cspdarknet53",
    ) -> None:
        act, narrowest = checked_activation(activation, width, depth), scaled(128, width)
        body: nn.Module
        if backbone.lower() == "cspdarknet53":
            body = csp_darknet(channels, width, depth, act)
            widths = body.widths
        else:
            body, widths = timm_backbone(backbone, channels)
        neck = PathAggregation(widths, narrowest, repeats(2, depth))
        heads = [widening_head(narrowest << level, classes, LEAKY) for level in range(len(STRIDES))]
        super().__init__(body, neck, heads, anchor_sizes(max(size)))


def timm_backbone(name: str, channels: int, pretrained: bool = False) -> tuple[nn.Module, list[int]]:
    """A timm model's last three maps, and their widths."""
    if not name.lower().startswith("timm:"):
        raise ValueError(f"backbone must be cspdarknet53 or timm:NAME, not {name!r}")
    import timm

    if not timm.is_model(name[5:]):
        raise ValueError(f"timm has no model {name[5:]!r}")
    model = timm.create_model(name[5:], pretrained, in_chans=channels, features_only=True, out_indices=(-3, -2, -1))
    maps = model.feature_info
    if tuple(maps.reduction()) != STRIDES:  # type: ignore[union-attr, operator]
        raise ValueError(f"the last three maps of {name} are not at strides {STRIDES}")
    return model, maps.channels()  # type: ignore[union-attr, operator]
