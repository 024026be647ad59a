"""Non-maximum suppression with a result of fixed shape."""

import torch
import torch.nn.functional as F
from torch import Tensor

DETECTIONS = 100
CANDIDATES = 1000
LEAST_SCORE = 0.001
_EXPORTED_ROUNDS = 16


def detections(boxes: Tensor, scores: Tensor, overlap: float) -> Tensor:
    """N×100×6 rows of (left, top, right, bottom, score, class), from N×K×4 boxes and their N×K×C scores.

    Boxes may also be N×K×C×4, one for each class. The best come first; unused rows are zero, with class -1.
    """
    classes = scores.shape[2]
    scores, chosen = scores.flatten(1).topk(min(CANDIDATES, scores.shape[1] * classes))
    boxes = take(boxes.flatten(1, 2), chosen) if boxes.dim() == 4 else take(boxes, chosen // classes)
    labels = chosen % classes
    kept = survivors(boxes, labels, scores > LEAST_SCORE, overlap)
    return best_rows(boxes, scores * kept, labels)


def best_rows(boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
    rows = torch.cat([boxes, scores[..., None], labels[..., None].to(boxes.dtype)], 2)
    rows = F.pad(rows, (0, 0, 0, max(DETECTIONS - rows.shape[1], 0)))
    rows = take(rows, rows[..., 4].topk(DETECTIONS).indices)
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
