"""YOLOX (Ge et al., 2021): YOLOv5's backbone and neck, with decoupled heads that need no anchors."""

import torch
from torch import Tensor, nn

from nas_attn.tasks.detection.networks.parts import OBJECT_PRIOR, Activation, Yolo, checked_activation, repeats, unit
from nas_attn.tasks.detection.networks.simota import decode_cells, simota_loss
from nas_attn.tasks.detection.networks.yolov5 import PartialAggregation, partial_backbone


class DecoupledHead(nn.Module):
    """One branch finds each cell's box and objectness, and another its class."""

    def __init__(self, inputs: int, channels: int, classes: int, activation: Activation) -> None:
        super().__init__()

        def branch(outputs: int, first_score: int) -> nn.Sequential:
            last = nn.Conv2d(channels, outputs, 1)
            assert last.bias is not None
            last.bias.detach().zero_()[first_score:] = OBJECT_PRIOR
            return nn.Sequential(*(unit(channels, channels, 3, activation) for _ in range(2)), last)

        self.narrow = unit(inputs, channels, 1, activation)
        self.placing, self.naming = branch(5, first_score=4), branch(classes, first_score=0)

    def forward(self, x: Tensor) -> Tensor:
        x = self.narrow(x)
        return torch.cat([self.placing(x), self.naming(x)], 1)


class YOLOX(Yolo):
    """The default width and depth are size s."""

    def __init__(
        self, classes: int = 20, channels: int = 3, width: float = 0.5, depth: float = 0.33, activation: str = "silu"
    ) -> None:
        act, blocks = checked_activation(activation, width, depth), repeats(3, depth)
        backbone = partial_backbone(channels, width, [blocks, 3 * blocks, 3 * blocks, blocks], act, pools_first=True)
        neck = PartialAggregation(backbone.widths, blocks, act)
        heads = [DecoupledHead(each, backbone.widths[0], classes, act) for each in backbone.widths]
        super().__init__(backbone, neck, heads)

    def loss(self, outputs: list[Tensor], targets: Tensor) -> Tensor:
        return simota_loss(outputs, targets)

    def decode(self, outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        return decode_cells(outputs)
