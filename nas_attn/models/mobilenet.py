"""MobileNetV2 for small images: two fewer halvings, plain ReLU, and a projected skip where only the width changes."""

from functools import partial

from torch import Tensor, nn

from nas_attn.models.resnet import GlobalPool, checked_count, make_shortcut, plain_conv, scaled_width

# Expansion, width, blocks, stride.
MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 1),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def conv_norm_relu(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Sequential(plain_conv(inputs, outputs, kernel, stride, groups), nn.BatchNorm2d(outputs), nn.ReLU(True))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, expansion: int, stride: int) -> None:
        super().__init__()
        hidden = inputs * expansion
        self.expand = conv_norm_relu(inputs, hidden, 1)
        self.depthwise = conv_norm_relu(hidden, hidden, 3, stride, groups=hidden)
        self.project = plain_conv(hidden, outputs, 1)
        self.bn = nn.BatchNorm2d(outputs)
        self.shortcut = make_shortcut(inputs, outputs, 1) if stride == 1 else None

    def forward(self, x: Tensor) -> Tensor:
        out = self.bn(self.project(self.depthwise(self.expand(x))))
        return out if self.shortcut is None else out + self.shortcut(x)


class CifarMobileNetV2(nn.Module):
    def __init__(self, classes: int = 10, channels: int = 3, *, width: float = 1.0, stem_stride: int = 1) -> None:
        super().__init__()
        inputs = scaled_width(32, width)
        self.stem = conv_norm_relu(channels, inputs, 3, checked_count("stem_stride", stem_stride, 2))
        self.stages = nn.Sequential()
        for expansion, base, depth, stride in MOBILENET_STAGES:
            blocks, outputs = nn.Sequential(), scaled_width(base, width)
            for index in range(depth):
                blocks.append(InvertedResidual(inputs, outputs, expansion, 1 if index else stride))
                inputs = outputs
            self.stages.append(blocks)
        self.head = conv_norm_relu(inputs, scaled_width(1280, width), 1)
        self.pool = GlobalPool()
        self.fc = nn.Linear(scaled_width(1280, width), classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc(self.pool(self.head(self.stages(self.stem(x)))).flatten(1))


BACKBONES: dict[str, partial] = {"cifar_mobilenet_v2": partial(CifarMobileNetV2)}
