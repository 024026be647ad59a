"""YOLO's anchor heads, and what their maps mean: their boxes and their loss.

Each anchor of each cell gives (x, y, width, height, objectness, class scores...). As in Scaled-YOLOv4, a centre may
leave its cell by half a cell, and a side is at most four times its anchor's.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nas_attn.tasks.detection.networks.parts import OBJECT_PRIOR, STRIDES, Activation, Yolo, unit

ANCHORS_PER_CELL = 3
COCO_SIZES = ((10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326))
"""The nine clusters of YOLOv3's paper."""
_YOLOV4_SIZES = ((12, 16), (19, 36), (40, 28), (36, 75), (76, 55), (72, 146), (142, 110), (192, 243), (459, 401))
_REACH = 4


class AnchorYolo(Yolo):
    anchors: Tensor

    def __init__(self, backbone: nn.Module, neck: nn.Module, heads: Sequence[nn.Module], anchors: Tensor) -> None:
        super().__init__(backbone, neck, heads)
        self.register_buffer("anchors", anchors, persistent=False)

    def loss(self, outputs: list[Tensor], targets: Tensor) -> Tensor:
        return anchor_loss(outputs, targets, self.anchors)

    def decode(self, outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        return decode_maps(outputs, self.anchors)


def anchor_layer(channels: int, classes: int) -> nn.Conv2d:
    layer = nn.Conv2d(channels, ANCHORS_PER_CELL * (5 + classes), 1)
    assert layer.bias is not None
    bias = layer.bias.detach().view(ANCHORS_PER_CELL, -1).zero_()
    bias[:, 4], bias[:, 5:] = OBJECT_PRIOR, -math.log(classes)
    return layer


def widening_head(channels: int, classes: int, activation: Activation) -> nn.Sequential:
    last = anchor_layer(2 * channels, classes)
    return nn.Sequential(unit(channels, 2 * channels, 3, activation), last)


def anchor_sizes(side: int, sizes: Sequence[tuple[int, int]] = _YOLOV4_SIZES, made_for: int = 416) -> Tensor:
    """Width and height in pixels, by level and anchor, for images whose longer side is `side`."""
    return torch.tensor(sizes).view(len(STRIDES), ANCHORS_PER_CELL, 2) * (side / made_for)


def decode_maps(maps: list[Tensor], anchors: Tensor) -> tuple[Tensor, Tensor]:
    """Every anchor's box (N×K×4) and class scores (N×K×C)."""
    rows = _rows(maps).sigmoid()
    return _boxes(rows, _priors(maps, anchors)), rows[..., 4:5] * rows[..., 5:]


def anchor_loss(maps: list[Tensor], targets: Tensor, anchors: Tensor) -> Tensor:
    """Complete IoU for the boxes; cross-entropy for the classes, and for objectness, whose target is the IoU."""
    rows, priors = _rows(maps), _priors(maps, anchors)
    images, slots = (targets[..., 4] >= 0).nonzero(as_tuple=True)
    objects, places = _assign(targets[images, slots, :4], maps, anchors)
    images, wanted = images[objects], targets[images, slots][objects]
    chosen = rows[images, places]
    iou, complete_iou = _overlaps(_boxes(chosen.sigmoid(), priors[places]), wanted[:, :4])

    quality = rows.new_zeros(rows.shape[0] * rows.shape[1])
    quality.scatter_reduce_(0, images * rows.shape[1] + places, iou.detach(), "amax")
    classes = F.one_hot(wanted[:, 4].long(), rows.shape[2] - 5).float()
    objectness = F.binary_cross_entropy_with_logits(rows[..., 4].flatten(), quality, reduction="sum")
    naming = F.binary_cross_entropy_with_logits(chosen[:, 5:], classes, reduction="sum")
    # A batch without objects counts as one with an object in each image, so that its loss does not explode.
    matches = max(len(places), len(rows) * ANCHORS_PER_CELL**2)
    return (3 * (1 - complete_iou).sum() + objectness + 0.5 * naming) / matches


def _rows(maps: list[Tensor]) -> Tensor:
    """N×K×(5+C), ordered by level, row, column and anchor."""
    return torch.cat(
        [x.permute(0, 2, 3, 1).unflatten(3, (ANCHORS_PER_CELL, -1)).flatten(1, 3) for x in maps], 1
    ).float()


def _priors(maps: list[Tensor], anchors: Tensor) -> Tensor:
    """K×5: each anchor's column, row, width, height and stride."""
    levels = []
    for x, sizes, stride in zip(maps, anchors, STRIDES, strict=True):
        zeros = sizes.new_zeros(x.shape[2], x.shape[3], ANCHORS_PER_CELL)
        columns, rows = (torch.arange(x.shape[axis], device=x.device) for axis in (3, 2))
        parts = (columns[:, None], rows[:, None, None], sizes[:, 0], sizes[:, 1], stride)
        levels.append(torch.stack([zeros + part for part in parts], -1).flatten(0, 2))
    return torch.cat(levels)


def _boxes(squashed: Tensor, priors: Tensor) -> Tensor:
    centres = (2 * squashed[..., :2] - 0.5 + priors[:, :2]) * priors[:, 4:]
    halves = _REACH / 2 * squashed[..., 2:4].square() * priors[:, 2:4]
    return torch.cat([centres - halves, centres + halves], -1)


def _assign(boxes: Tensor, maps: list[Tensor], anchors: Tensor) -> tuple[Tensor, Tensor]:
    """Pairs of an object and a row: each anchor that can reach its size, in its cell and the two nearest."""
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    misfit = (sizes[:, None, None] / anchors).log().abs().amax(-1)
    suits = (misfit < math.log(_REACH)) | (misfit == misfit.amin((1, 2), keepdim=True))
    steps = boxes.new_tensor([[0, 0], [1, 0], [0, 1]])
    objects, places, first = [], [], 0
    for level, (x, stride) in enumerate(zip(maps, STRIDES, strict=True)):
        height, width = x.shape[2:]
        position = centres[:, None] / stride
        columns, rows = (position.floor() + steps * torch.where(position.frac() < 0.5, -1, 1)).long().unbind(-1)
        inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
        index, cell, anchor = (inside[:, :, None] & suits[:, None, level]).nonzero(as_tuple=True)
        objects.append(index)
        places.append(first + (rows * width + columns)[index, cell] * ANCHORS_PER_CELL + anchor)
        first += height * width * ANCHORS_PER_CELL
    return torch.cat(objects), torch.cat(places)


def _overlaps(boxes: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """IoU, and IoU less penalties for distant centres and unlike proportions (Zheng et al., 2020)."""
    (low, high), (wanted_low, wanted_high) = boxes.split(2, 1), wanted.split(2, 1)
    size, wanted_size = high - low + 1e-6, wanted_high - wanted_low
    shared = (high.minimum(wanted_high) - low.maximum(wanted_low)).clamp(min=0)
    area, wanted_area, shared_area = (each[:, 0] * each[:, 1] for each in (size, wanted_size, shared))
    iou = shared_area / (area + wanted_area - shared_area)
    diagonal = (high.maximum(wanted_high) - low.minimum(wanted_low)).square().sum(1)
    distance = ((low + high - wanted_low - wanted_high) / 2).square().sum(1)
    unlike = (2 / math.pi * (torch.atan2(*size.unbind(1)) - torch.atan2(*wanted_size.unbind(1)))).square()
    weight = (unlike / (1 - iou + unlike + 1e-6)).detach()
    return iou, iou - distance / diagonal - weight * unlike
