"""One interface around every kind of detector, ending in non-maximum suppression with a result of fixed shape."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CANDIDATES = 1000
LEAST_SCORE = 0.001
_EXPORTED_ROUNDS = 16


class Detector(nn.Module):
    """Maps normalised N×C×H×W images to N×limit×6 rows of (left, top, right, bottom, score, class), or to a loss.

    Targets are N×M×5 rows of (left, top, right, bottom, class). In both, rows of class -1 are padding.
    This class is for a network with the methods `loss(outputs, targets)` and `decode(outputs)`.
    """

    clips = True
    """Whether boxes are cut at the image's edge."""
    is_counted = False
    """Costs leave suppression out, as papers do."""

    def __init__(self, network: Any, classes: int) -> None:
        super().__init__()
        self.network: Any = network
        self.classes = classes
        self.overlap = getattr(network, "nms_thresh", 0.5)
        self.limit = 100

    def keep_up_to(self, limit: int) -> None:
        """Sets the detections for each image, also where a torchvision network has a lower limit of its own."""
        self.limit = limit
        for part in self.network.modules():
            if hasattr(part, "detections_per_img"):
                part.detections_per_img = max(part.detections_per_img, limit)

    def begin_epoch(self, epoch: int, epochs: int) -> None:
        """For a loss that changes as training goes on."""

    def forward(self, images: Tensor, targets: Tensor | None = None) -> Any:
        if targets is None:
            return self.detect(images)
        # One crowded image pads the whole data set; this batch needs only its own longest.
        used = int((targets[..., 4] >= 0).any(0).cumsum(0).argmax()) + 1
        return self.loss(images, targets[:, :used])

    def loss(self, images: Tensor, targets: Tensor) -> Tensor:
        outputs = in_float32(self.network(images))
        with full_precision(images):
            return _total(self.network.loss(outputs, targets))

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        outputs = in_float32(self.network(images))
        with full_precision(images):
            return self.network.decode(outputs)

    def detect(self, images: Tensor) -> Any:
        boxes, scores = self.candidates(images)
        if self.is_counted:
            return boxes, scores
        return detections(inside(boxes, images) if self.clips else boxes, scores, self.overlap, self.limit)


class ListDetector(Detector):
    """torchvision's convention: lists of images and targets in, losses or detections out, and label 0 unused."""

    def loss(self, images: Tensor, targets: Tensor) -> Tensor:
        rows = (each[each[:, 4] >= 0] for each in targets)
        listed = [{"boxes": each[:, :4], "labels": each[:, 4].long() + 1} for each in rows]
        with _returning_losses(self.network):
            return _total(self.network(list(images), listed))

    def detect(self, images: Tensor) -> Any:
        found = []
        for each in self.network(list(images)):
            labels = each["labels"][None] - 1
            scores = each["scores"][None].float() * ((labels >= 0) & (labels < self.classes))
            found.append(best_rows(each["boxes"][None].float(), scores, labels, self.limit))
        return torch.cat(found)


def inside(boxes: Tensor, images: Tensor) -> Tensor:
    height, width = images.shape[2:]
    return boxes.clamp(min=0).minimum(boxes.new_tensor([width, height, width, height]))


def cell_centres(maps: Sequence[Tensor], strides: Sequence[float]) -> tuple[Tensor, Tensor]:
    """Each cell's centre in pixels (K×2) and its stride (K×1), ordered by map, row and column."""
    levels = []
    for x, stride in zip(maps, strides, strict=True):
        columns, rows = (stride * (torch.arange(x.shape[axis], device=x.device) + 0.5) for axis in (3, 2))
        across, down = torch.meshgrid(columns, rows, indexing="xy")
        levels.append(torch.stack([across, down, torch.full_like(down, stride)], 2).flatten(0, 1))
    cells = torch.cat(levels)
    return cells[:, :2], cells[:, 2:]


def in_float32(outputs: Any) -> Any:
    """16 bits cannot tell neighbouring pixels apart."""
    if isinstance(outputs, dict):
        return {name: in_float32(each) for name, each in outputs.items()}
    if type(outputs) in (list, tuple):
        return type(outputs)(map(in_float32, outputs))
    return outputs.float() if isinstance(outputs, Tensor) and outputs.is_floating_point() else outputs


@contextmanager
def full_precision(images: Tensor) -> Iterator[None]:
    if torch.is_autocast_enabled(images.device.type):  # an export would record even a switch that does nothing
        with torch.autocast(images.device.type, enabled=False):
            yield
    else:
        yield


def _total(loss: Any) -> Tensor:
    return torch.stack([each.sum() for each in loss.values()]).sum() if isinstance(loss, Mapping) else loss


@contextmanager
def _returning_losses(network: nn.Module) -> Iterator[None]:
    """These modules choose between losses and detections by their mode, which a frozen network has switched off."""
    parts = [network, *(child for name, child in network.named_children() if name in ("rpn", "roi_heads"))]
    modes = [part.training for part in parts]
    for part in parts:
        part.training = True
    try:
        yield
    finally:
        for part, mode in zip(parts, modes, strict=True):
            part.training = mode


def detections(boxes: Tensor, scores: Tensor, overlap: float, limit: int) -> Tensor:
    """N×limit×6 rows of (left, top, right, bottom, score, class), from N×K×4 boxes and their N×K×C scores.

    Boxes may also be N×K×C×4, one for each class. The best come first; unused rows are zero, with class -1.
    """
    classes = scores.shape[2]
    scores, chosen = scores.flatten(1).topk(min(max(CANDIDATES, 4 * limit), scores.shape[1] * classes))
    boxes = take(boxes.flatten(1, 2), chosen) if boxes.dim() == 4 else take(boxes, chosen // classes)
    labels = chosen % classes
    kept = survivors(boxes, labels, scores > LEAST_SCORE, overlap)
    return best_rows(boxes, scores * kept, labels, limit)


def best_rows(boxes: Tensor, scores: Tensor, labels: Tensor, limit: int) -> Tensor:
    rows = torch.cat([boxes, scores[..., None], labels[..., None].to(boxes.dtype)], 2)
    rows = F.pad(rows, (0, 0, 0, max(limit - rows.shape[1], 0)))
    rows = take(rows, rows[..., 4].topk(limit).indices)
    # NaN stays, so that a network that has diverged is noticed.
    return torch.where(rows[..., 4:5] == 0, rows.new_tensor([0, 0, 0, 0, 0, -1]), rows)


def take(rows: Tensor, indices: Tensor) -> Tensor:
    return rows.gather(1, indices[..., None].expand(-1, -1, rows.shape[2]))


def survivors(boxes: Tensor, groups: Tensor, valid: Tensor, overlap: float) -> Tensor:
    """Which of N×K boxes, sorted by falling score, no better survivor of their group overlaps."""
    if torch.compiler.is_exporting():
        return _survivors_by_rounds(boxes, groups, valid, overlap)
    from torchvision.ops import batched_nms

    kept = torch.zeros_like(valid)
    for image, candidates in enumerate(valid):
        (places,) = candidates.nonzero(as_tuple=True)
        # Doubles, because the groups are kept apart by large offsets.
        own = boxes[image, places].double()
        kept[image, places[batched_nms(own, -places.double(), groups[image, places], overlap)]] = True
    return kept


def _survivors_by_rounds(boxes: Tensor, groups: Tensor, valid: Tensor, overlap: float) -> Tensor:
    """Cluster-NMS (Zheng et al., 2020), in operations that any runtime has.

    Each round settles one more link of every chain of boxes that suppress one another in turn.
    """
    left, top, right, bottom = boxes[..., None].unbind(2)
    width = (right.minimum(right.mT) - left.maximum(left.mT)).clamp(min=0)
    shared = width * (bottom.minimum(bottom.mT) - top.maximum(top.mT)).clamp(min=0)
    area = (right - left) * (bottom - top)
    rank = torch.arange(boxes.shape[1], device=boxes.device)
    rivals = (groups[:, :, None] == groups[:, None]) & (rank[:, None] < rank)
    beats = (rivals & (shared > overlap * (area + area.mT - shared))).to(boxes.dtype)
    kept = valid
    for _ in range(_EXPORTED_ROUNDS):
        kept = valid & ((kept[:, None].to(boxes.dtype) @ beats)[:, 0] == 0)
    return kept
