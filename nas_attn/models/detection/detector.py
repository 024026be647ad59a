"""One interface around every kind of detector."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from nas_attn.models.detection.suppression import best_rows, detections


class Detector(nn.Module):
    """Maps normalised N×C×H×W images to N×100×6 rows of (left, top, right, bottom, score, class), or to a loss.

    Targets are N×M×5 rows of (left, top, right, bottom, class). In both, rows of class -1 are padding.
    This class is for a network with the methods `loss(outputs, targets)` and `decode(outputs)`.
    """

    def __init__(self, network: Any, classes: int) -> None:
        super().__init__()
        self.network: Any = network
        self.classes = classes
        self.overlap = getattr(network, "nms_thresh", 0.5)

    def forward(self, images: Tensor, targets: Tensor | None = None) -> Any:
        if targets is None:
            return self.detect(images)
        # One crowded image pads the whole data set; this batch needs only its own longest.
        used = int((targets[..., 4] >= 0).any(0).cumsum(0).argmax()) + 1
        return self.loss(images, targets[:, :used])

    def loss(self, images: Tensor, targets: Tensor) -> Tensor:
        outputs = in_float32(self.network(images))
        with _full_precision(images):
            return _total(self.network.loss(outputs, targets))

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        outputs = in_float32(self.network(images))
        with _full_precision(images):
            return self.network.decode(outputs)

    def detect(self, images: Tensor) -> Any:
        boxes, scores = self.candidates(images)
        if torch.jit.is_tracing():  # costs are counted on a trace, and leave suppression out, as papers do
            return boxes, scores
        return detections(inside(boxes, images), scores, self.overlap)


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
            found.append(best_rows(each["boxes"][None].float(), scores, labels))
        return torch.cat(found)


def inside(boxes: Tensor, images: Tensor) -> Tensor:
    height, width = images.shape[2:]
    return boxes.clamp(min=0).minimum(boxes.new_tensor([width, height, width, height]))


def in_float32(outputs: Any) -> Any:
    """16 bits cannot tell neighbouring pixels apart."""
    if isinstance(outputs, dict):
        return {name: in_float32(each) for name, each in outputs.items()}
    if type(outputs) in (list, tuple):
        return type(outputs)(map(in_float32, outputs))
    return outputs.float() if isinstance(outputs, Tensor) and outputs.is_floating_point() else outputs


@contextmanager
def _full_precision(images: Tensor) -> Iterator[None]:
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
