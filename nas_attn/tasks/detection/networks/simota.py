"""What the maps of YOLOX's heads mean: their boxes, and their loss with SimOTA's assignment.

Each cell gives (x, y, log width, log height, objectness, class scores...), in units of its stride. Every shape here
follows from those of the inputs, so nothing waits for a GPU.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from nas_attn.tasks.detection.networks.detector import cell_centres, take
from nas_attn.tasks.detection.networks.parts import STRIDES

_CENTRE_RADIUS = 2.5
_MOST_CELLS = 10
_OFF_CENTRE_COST = 1e3
_LARGEST_LOG_SIZE = 8


def decode_cells(maps: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Every cell's box (N×K×4) and class scores (N×K×C)."""
    boxes, logits = _boxes_and_logits(maps, *cell_centres(maps, STRIDES))
    return boxes, logits[..., :1].sigmoid() * logits[..., 1:].sigmoid()


def simota_loss(maps: list[Tensor], targets: Tensor) -> Tensor:
    """1 − IoU² for the boxes; cross-entropy for objectness, and for the classes, whose target is the IoU."""
    centres, strides = cell_centres(maps, STRIDES)
    boxes, logits = _boxes_and_logits(maps, centres, strides)
    owners, is_taken = assign_cells(boxes.detach(), logits.detach(), targets, centres, strides)
    wanted, taken = take(targets, owners), is_taken.to(boxes.dtype)
    iou = _iou(boxes, wanted[..., :4])
    classes = (wanted[..., 4:] == torch.arange(logits.shape[2] - 1, device=logits.device)) * iou.detach()[..., None]
    objectness = F.binary_cross_entropy_with_logits(logits[..., 0], taken, reduction="sum")
    naming = F.binary_cross_entropy_with_logits(logits[..., 1:], classes, reduction="none").sum(2)
    # A batch without objects counts as one with an object in each image, so that its loss does not explode.
    return (objectness + (taken * (5 * (1 - iou.square()) + naming)).sum()) / taken.sum().clamp(min=len(targets))


def assign_cells(
    boxes: Tensor, logits: Tensor, targets: Tensor, centres: Tensor, strides: Tensor
) -> tuple[Tensor, Tensor]:
    """Each cell's row of `targets`, and whether it has one.

    An object takes its cheapest cells, as many as its ten best overlaps add up to. A cell that several objects take
    goes to the one for which it is cheapest.
    """
    left, top, right, bottom, classes = targets[:, :, None].unbind(3)
    is_real = classes >= 0
    across, down = (centres[:, 0] - (left + right) / 2).abs(), (centres[:, 1] - (top + bottom) / 2).abs()
    is_inside = (across < (right - left) / 2) & (down < (bottom - top) / 2)
    is_central = across.maximum(down) < _CENTRE_RADIUS * strides[:, 0]
    is_open = (is_inside | is_central) & is_real
    iou = _iou(boxes[:, None], targets[:, :, None, :4]) * is_open

    scores = (logits[..., :1].sigmoid() * logits[..., 1:].sigmoid()).sqrt().clamp(1e-6, 1 - 1e-6).mT
    # The cross-entropy with a one-hot target, without an axis for objects and classes at once.
    naming = -(-scores).log1p().sum(1, keepdim=True) - take(scores.logit(), classes[..., 0].long().clamp(min=0))
    cost = naming - 3 * (iou + 1e-8).log() + _OFF_CENTRE_COST * ~(is_inside & is_central)
    cost = cost.masked_fill(~is_open, torch.inf)

    most = min(_MOST_CELLS, cost.shape[2])
    counts = iou.topk(most).values.sum(2, keepdim=True).floor().clamp(min=1)
    costs, cells = cost.topk(most, largest=False)
    costs = costs.masked_fill(torch.arange(most, device=cost.device) >= counts, torch.inf)
    least, owners = torch.full_like(cost, torch.inf).scatter_(2, cells, costs).min(1)
    return owners, least.isfinite()


def _boxes_and_logits(maps: list[Tensor], centres: Tensor, strides: Tensor) -> tuple[Tensor, Tensor]:
    rows = torch.cat([x.permute(0, 2, 3, 1).flatten(1, 2) for x in maps], 1).float()
    middles = centres + rows[..., :2] * strides
    halves = rows[..., 2:4].clamp(max=_LARGEST_LOG_SIZE).exp() * strides / 2
    return torch.cat([middles - halves, middles + halves], 2), rows[..., 4:]


def _iou(boxes: Tensor, others: Tensor) -> Tensor:
    (left, top, right, bottom), (left2, top2, right2, bottom2) = boxes.unbind(-1), others.unbind(-1)
    width = (right.minimum(right2) - left.maximum(left2)).clamp(min=0)
    shared = width * (bottom.minimum(bottom2) - top.maximum(top2)).clamp(min=0)
    return shared / ((right - left) * (bottom - top) + (right2 - left2) * (bottom2 - top2) - shared + 1e-9)
