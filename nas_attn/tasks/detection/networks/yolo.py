"""YOLOv4 (Bochkovskiy, Wang and Liao, 2020): CSPDarknet53, spatial pyramid pooling, a PAN and three anchor heads."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nas_attn.tasks.detection.networks.anchors import ANCHORS_PER_CELL, STRIDES, anchor_loss, anchor_sizes, decode_maps

Activation = Callable[[], nn.Module]
_ACTIVATIONS: dict[str, Activation] = {"mish": nn.Mish, "silu": nn.SiLU, "relu": partial(nn.ReLU, inplace=True)}
_LEAKY = partial(nn.LeakyReLU, 0.1, inplace=True)
_OBJECT_PRIOR = 0.01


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


def _alternating(inputs: int, channels: int, pairs: int) -> nn.Sequential:
    """A 1×1 convolution, then pairs of a widening 3×3 and a narrowing 1×1."""
    layers = [unit(inputs, channels, 1, _LEAKY)]
    for _ in range(pairs):
        layers += [unit(channels, 2 * channels, 3, _LEAKY), unit(2 * channels, channels, 1, _LEAKY)]
    return nn.Sequential(*layers)


class PyramidPooling(nn.Module):
    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.before = _alternating(inputs, channels, 1)
        self.after = _alternating(4 * channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.before(x)]
        for _ in range(3):  # equals windows of 5, 9 and 13, for a quarter of the work
            maps.append(F.max_pool2d(maps[-1], 5, stride=1, padding=2))
        return self.after(torch.cat(maps, 1))


class Merge(nn.Module):
    def __init__(self, channels: int, pairs: int) -> None:
        super().__init__()
        self.layers = _alternating(2 * channels, channels, pairs)

    def forward(self, x: Tensor, other: Tensor) -> Tensor:
        if other.shape[2:] != x.shape[2:]:
            other = F.interpolate(other, size=x.shape[2:])
        return self.layers(torch.cat([x, other], 1))


class PathAggregation(nn.Module):
    """Passes the coarsest map's features to the finest and back. A module's number is its stride's power of two."""

    def __init__(self, inputs: Sequence[int], channels: int, pairs: int) -> None:
        super().__init__()
        self.pool = PyramidPooling(inputs[2], 4 * channels)
        self.lateral4 = unit(inputs[1], 2 * channels, 1, _LEAKY)
        self.narrow5 = unit(4 * channels, 2 * channels, 1, _LEAKY)
        self.top_down4 = Merge(2 * channels, pairs)
        self.lateral3 = unit(inputs[0], channels, 1, _LEAKY)
        self.narrow4 = unit(2 * channels, channels, 1, _LEAKY)
        self.top_down3 = Merge(channels, pairs)
        self.shrink3 = unit(channels, 2 * channels, 3, _LEAKY, stride=2)
        self.bottom_up4 = Merge(2 * channels, pairs)
        self.shrink4 = unit(2 * channels, 4 * channels, 3, _LEAKY, stride=2)
        self.bottom_up5 = Merge(4 * channels, pairs)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        coarse = self.pool(maps[2])
        middle = self.top_down4(self.lateral4(maps[1]), self.narrow5(coarse))
        fine = self.top_down3(self.lateral3(maps[0]), self.narrow4(middle))
        middle = self.bottom_up4(self.shrink3(fine), middle)
        return [fine, middle, self.bottom_up5(self.shrink4(middle), coarse)]


class YOLOv4(nn.Module):
    """`backbone` is `cspdarknet53` or `timm:NAME`; `activation` is that of CSPDarknet53."""

    anchors: Tensor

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
        super().__init__()
        if width <= 0 or depth <= 0 or activation.lower() not in _ACTIVATIONS:
            raise ValueError(f"width and depth must be positive, and activation one of {', '.join(_ACTIVATIONS)}")
        self.backbone: nn.Module
        if backbone.lower() == "cspdarknet53":
            self.backbone = darknet = CSPDarknet(channels, width, depth, _ACTIVATIONS[activation.lower()])
            widths = darknet.widths
        else:
            self.backbone, widths = timm_backbone(backbone, channels)
        narrowest = scaled(128, width)
        self.neck = PathAggregation(widths, narrowest, pairs=max(1, round(2 * depth)))
        self.heads = nn.ModuleList(_head(narrowest << level, classes) for level in range(len(STRIDES)))
        self.register_buffer("anchors", anchor_sizes(max(size)), persistent=False)

    def forward(self, images: Tensor) -> list[Tensor]:
        return [head(x) for head, x in zip(self.heads, self.neck(self.backbone(images)), strict=True)]

    def loss(self, outputs: list[Tensor], targets: Tensor) -> Tensor:
        return anchor_loss(outputs, targets, self.anchors)

    def decode(self, outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        return decode_maps(outputs, self.anchors)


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


def _head(channels: int, classes: int) -> nn.Sequential:
    last = nn.Conv2d(2 * channels, ANCHORS_PER_CELL * (5 + classes), 1)
    assert last.bias is not None
    # Nearly every anchor is background; starting from that spares the first epochs from learning it.
    bias = last.bias.detach().view(ANCHORS_PER_CELL, -1).zero_()
    bias[:, 4], bias[:, 5:] = math.log(_OBJECT_PRIOR), -math.log(classes)
    return nn.Sequential(unit(channels, 2 * channels, 3, _LEAKY), last)
