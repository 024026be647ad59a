"""An Ultralytics network behind the interface of every detector, with the library's own loss."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nas_attn.data.decode import LETTERBOX_GREY
from nas_attn.tasks.detection.networks.detector import Detector, cell_centres, full_precision, in_float32
from nas_attn.tasks.detection.ultralytics.offline import import_offline


def build_yolo(description: dict[str, Any], channels: int, classes: int) -> Any:
    """The head's inner widths follow the description's number of classes, so that trained weights fit any other."""
    import_offline()
    from ultralytics.nn.tasks import DetectionModel

    network = DetectionModel(copy.deepcopy(description), channels, verbose=False)
    if classes != description["nc"]:
        set_classes(network, classes)
        network.model[-1].bias_init()
    return network


def class_layers(network: Any) -> dict[str, Any]:
    """By path, the convolutions that have an output for each class."""
    last, head = len(network.model) - 1, network.model[-1]
    return {
        f"model.{last}.{branch}.{level}.{len(layers) - 1}": layers[-1]
        for branch in ("cv3", "one2one_cv3")
        for level, layers in enumerate(getattr(head, branch, ()))
    }


def set_classes(network: Any, classes: int) -> None:
    """Gives the network new class layers, and leaves the others alone."""
    head = network.model[-1]
    head.no += classes - head.nc
    head.nc = network.yaml["nc"] = classes
    network.names = {number: str(number) for number in range(classes)}
    for path, layer in class_layers(network).items():
        network.set_submodule(path, nn.Conv2d(layer.in_channels, classes, 1))


class UltralyticsDetector(Detector):
    """A network with two heads detects with the one that needs suppression, as in the library's `val`."""

    clips = False  # nor does `val`, and it would raise the score above that one

    def __init__(self, network: Any, classes: int) -> None:
        super().__init__(network, classes)
        self.overlap = 0.7
        self.strides = network.stride.tolist()
        self._epoch, self._epochs = 0, 1
        self._criterion: Any = None

    def begin_epoch(self, epoch: int, epochs: int) -> None:
        self._epoch, self._epochs, self._criterion = epoch, epochs, None

    def loss(self, images: Tensor, targets: Tensor) -> Tensor:
        outputs = self._raw(images)
        with full_precision(images):
            owners, slots = (targets[..., 4] >= 0).nonzero(as_tuple=True)
            left, top, right, bottom, classes = targets[owners, slots, :5].unbind(1)
            height, width = self._padded_size(images)
            centres = [(left + right) / (2 * width), (top + bottom) / (2 * height)]
            boxes = torch.stack([*centres, (right - left) / width, (bottom - top) / height], 1)
            batch = {"batch_idx": owners.float(), "cls": classes, "bboxes": boxes}
            return self._loss_function()(outputs, batch)[0].sum() / len(images)

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self._raw(images)
        outputs = outputs.get("one2many", outputs)
        with full_precision(images):
            centres, strides = cell_centres(outputs["feats"], self.strides)
            # Each edge's distance from the cell's centre is given as a distribution over steps, or as one number.
            reach = outputs["boxes"].unflatten(1, (4, -1))
            if (steps := reach.shape[2]) > 1:
                reach = reach.softmax(2) * torch.arange(steps, device=reach.device)[:, None]
            reach = reach.sum(2).mT * strides
            return torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], 2), outputs["scores"].mT.sigmoid()

    def _raw(self, images: Tensor) -> dict[str, Any]:
        """Outside training the head would decode its maps, in 16 bits and with anchors cached for one batch size."""
        height, width = self._padded_size(images)
        if (height, width) != images.shape[2:]:
            images = F.pad(
                images, (0, width - images.shape[3], 0, height - images.shape[2]), value=LETTERBOX_GREY / 255
            )
        head = self.network.model[-1]
        mode, head.training = head.training, True
        try:
            return in_float32(self.network(images))
        finally:
            head.training = mode

    def _padded_size(self, images: Tensor) -> tuple[int, ...]:
        """The neck can join its maps only if the coarsest stride divides each side."""
        return tuple(int(side) + -int(side) % int(max(self.strides)) for side in images.shape[2:])

    def _loss_function(self) -> Any:
        """Made late, since it stays on the device where the network then is."""
        if self._criterion is None:
            from ultralytics.cfg import get_cfg

            self.network.args = get_cfg(overrides={"epochs": self._epochs})
            self._criterion = self.network.init_criterion()
            # With two heads, the weight passes from one to the other as the epochs go by.
            for _ in range(self._epoch if hasattr(self._criterion, "update") else 0):
                self._criterion.update()
        return self._criterion
