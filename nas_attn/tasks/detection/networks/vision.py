"""torchvision's detectors, fed whole batches and decoded into tensors of fixed shape, so that they can be exported."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN, RetinaNet
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.ssd import SSD
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import roi_align
from torchvision.ops.poolers import LevelMapper

from nas_attn.tasks.detection.networks.detector import Detector, ListDetector, in_float32, inside, survivors, take


def wrap(network: Any, classes: int) -> Detector:
    """The detector for a network of either convention. The network is changed in place."""
    if has_adapter(network):
        return Detector(network, classes)
    skip_transform(network)
    kinds = {SSD: OneStageDetector, RetinaNet: OneStageDetector, FasterRCNN: TwoStageDetector}
    is_stock = type(network) in kinds and isinstance(network.transform, Prepared)
    return (kinds[type(network)] if is_stock else ListDetector)(network, classes)


def has_adapter(network: nn.Module) -> bool:
    return all(callable(getattr(network, method, None)) for method in ("loss", "decode"))


def skip_transform(network: Any) -> None:
    if type(getattr(network, "transform", None)) is GeneralizedRCNNTransform:
        network.transform = Prepared(network.transform)


class Prepared(nn.Module):
    """Stands in for the transform that resizes and normalises image by image: the batch has had both."""

    def __init__(self, transform: GeneralizedRCNNTransform) -> None:
        super().__init__()
        self.image_mean, self.image_std = transform.image_mean, transform.image_std

    def forward(self, images: list[Tensor], targets: Any = None) -> tuple[ImageList, Any]:
        batch = torch.stack([image.permute(1, 2, 0) for image in images]).permute(0, 3, 1, 2)
        return ImageList(batch, [(batch.shape[2], batch.shape[3])] * len(images)), targets

    def postprocess(self, detections: Any, *sizes: Any) -> Any:
        return detections


class OneStageDetector(ListDetector):
    detect = Detector.detect

    def __init__(self, network: Any, classes: int) -> None:
        super().__init__(network, classes)
        _keep_boxes_precise(network)

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        network = self.network
        maps = list(_by_name(network.backbone(images)).values())
        outputs = network.head(maps)
        boxes = _moved(network.box_coder, _anchors(network, images, maps), outputs["bbox_regression"])
        scores = outputs["cls_logits"].softmax(2) if isinstance(network, SSD) else outputs["cls_logits"].sigmoid()
        return boxes, scores[..., 1 : self.classes + 1]


class TwoStageDetector(ListDetector):
    detect = Detector.detect

    def __init__(self, network: Any, classes: int) -> None:
        super().__init__(network, classes)
        self.overlap = network.roi_heads.nms_thresh
        _keep_boxes_precise(network.rpn)

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        heads, maps = self.network.roi_heads, _by_name(self.network.backbone(images))
        proposals, valid = self._proposals(images, list(maps.values()))
        outputs = heads.box_predictor(heads.box_head(_pooled(heads.box_roi_pool, maps, proposals, images)))
        logits, offsets = (each.float().unflatten(0, (-1, valid.shape[1])) for each in outputs)
        boxes = _moved(heads.box_coder, proposals[:, :, None], offsets.unflatten(2, (-1, 4)))
        objects = slice(1, self.classes + 1)
        return boxes[:, :, objects], logits.softmax(2)[..., objects] * valid[..., None]

    def _proposals(self, images: Tensor, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The same number for every image, and which of them are real."""
        rpn = self.network.rpn
        logits, offsets = ([x.permute(0, 2, 3, 1).flatten(1) for x in part] for part in rpn.head(maps))
        anchors = _anchors(rpn, images, maps).split([level.shape[1] for level in logits])
        boxes, scores = [], []
        for objectness, moves, places in zip(logits, offsets, anchors, strict=True):
            best, chosen = objectness.topk(min(rpn.pre_nms_top_n(), objectness.shape[1]))
            level = inside(_moved(rpn.box_coder, places[chosen], take(moves.unflatten(1, (-1, 4)), chosen)), images)
            kept = ((level[..., 2:] - level[..., :2]).amin(2) >= rpn.min_size) & (best.sigmoid() >= rpn.score_thresh)
            if not self.is_counted:
                kept = survivors(level, torch.zeros_like(chosen), kept, rpn.nms_thresh)
            boxes.append(level)
            scores.append(torch.where(kept, best, -torch.inf))
        merged = torch.cat(scores, 1)
        best, chosen = merged.topk(min(rpn.post_nms_top_n(), merged.shape[1]))
        return take(torch.cat(boxes, 1), chosen), best > -torch.inf


def _keep_boxes_precise(owner: Any) -> None:
    """Anchors and boxes take the type of the maps that they come from, which mixed precision makes 16 bits."""
    owner.head.register_forward_hook(_float_output)
    owner.anchor_generator.register_forward_pre_hook(_float_maps)


def _float_output(module: nn.Module, args: Any, output: Any) -> Any:
    return in_float32(output)


def _float_maps(module: nn.Module, args: Any) -> Any:
    return args[0], [x[:1, :1].float() for x in args[1]]  # only their sizes are used


def _by_name(maps: Tensor | dict[str, Tensor]) -> dict[str, Tensor]:
    return {"0": maps} if isinstance(maps, Tensor) else maps


def _anchors(owner: Any, images: Tensor, maps: list[Tensor]) -> Tensor:
    return owner.anchor_generator(ImageList(images, [(images.shape[2], images.shape[3])]), maps)[0]


def _moved(coder: Any, boxes: Tensor, offsets: Tensor) -> Tensor:
    offsets = offsets / offsets.new_tensor(coder.weights)
    sizes = boxes[..., 2:] - boxes[..., :2]
    centres = boxes[..., :2] + sizes * (0.5 + offsets[..., :2])
    halves = sizes / 2 * offsets[..., 2:].clamp(max=coder.bbox_xform_clip).exp()
    return torch.cat([centres - halves, centres + halves], -1)


def _pooled(pooler: Any, maps: dict[str, Tensor], proposals: Tensor, images: Tensor) -> Tensor:
    if not torch.compiler.is_exporting():
        return pooler(maps, list(proposals), [(images.shape[2], images.shape[3])])
    # How many proposals belong to each level depends on the image, so pool all from every level and then choose.
    used = [x for name, x in maps.items() if name in pooler.featmap_names]
    powers = [round(math.log2(images.shape[2] / x.shape[2])) for x in used]
    owners = torch.arange(proposals.shape[0], device=proposals.device)[:, None, None].expand_as(proposals[..., :1])
    regions = torch.cat([owners.float(), proposals], 2).flatten(0, 1)
    levels = LevelMapper(powers[0], powers[-1], pooler.canonical_scale, pooler.canonical_level)([regions[:, 1:]])
    pooled = [
        roi_align(x, regions, pooler.output_size, 2.0**-power, pooler.sampling_ratio)
        * (levels == level)[:, None, None, None]
        for level, (x, power) in enumerate(zip(used, powers, strict=True))
    ]
    return sum(pooled[1:], pooled[0])
