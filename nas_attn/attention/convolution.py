"""Convolutions that read only a few channels per group, which CPU kernels handle badly."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nas_attn.attention.ops import dense, is_eager_on_cpu


def merge_groups(weight: Tensor, groups: int, x: Tensor) -> tuple[Tensor, int]:
    """The same convolution of x with fewer, block-diagonal groups, each of up to 32 bytes of channels."""
    outputs, per_group, kernel, _ = weight.shape
    merged = math.gcd(groups, max(1, 32 // x.element_size() // per_group))
    if per_group == 1 or merged == 1:
        return weight, groups
    blocks = weight.reshape(-1, merged, outputs // groups, 1, per_group * kernel**2)
    weight = blocks * torch.eye(merged, dtype=weight.dtype)[:, None, :, None]
    return weight.reshape(outputs, merged * per_group, kernel, kernel), groups // merged


def guarded_conv2d(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    """F.conv2d, steering round the CPU kernels whose backward pass fails (seen in PyTorch 2.14).

    Strided 1×1 kernels can crash on few channels. In bf16, dilation or a map no larger than the padding can give
    garbage or crash, and a strided depthwise gradient takes ten times as long as in float32.
    """
    if isinstance(x, Tensor) and x.is_cpu and torch.is_grad_enabled():
        if max(stride) > 1 and weight.shape[2:] == (1, 1):
            x = F.pad(x, (padding[1], padding[1], padding[0], padding[0])) if any(padding) else x
            x, stride, padding = F.avg_pool2d(x, 1, stride), (1, 1), (0, 0)
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
        if dtype == torch.bfloat16 and (
            max(dilation) > 1
            or x.shape[2] <= padding[0]
            or x.shape[3] <= padding[1]
            or (max(stride) > 1 and groups == x.shape[1] > 1)
        ):
            bias = None if bias is None else bias.float()
            with torch.autocast("cpu", enabled=False):
                return F.conv2d(x.float(), weight.float(), bias, stride, padding, dilation, groups).bfloat16()
    return F.conv2d(x, weight, bias, stride, padding, dilation, groups)


class GuardedConv2d(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        return guarded_conv2d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)


class ThinConv2d(GuardedConv2d):
    """A size-keeping nn.Conv2d that, on a CPU, runs as an equal convolution with more channels per group."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        stride: int = 1,
        groups: int = 1,
        dilation: int = 1,
        bias: bool = False,
    ) -> None:
        groups = math.gcd(groups, inputs, outputs)
        super().__init__(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation, groups, bias)

    def forward(self, x: Tensor) -> Tensor:
        if not is_eager_on_cpu(x):
            return super().forward(x)
        _, per_group, kernel, _ = self.weight.shape
        # Folding multiplies the arithmetic by width / kernel; this is about where it stops paying.
        if kernel > 3 and per_group * x.shape[3] <= 1.6 * kernel**2 and self.stride == self.dilation == (1, 1):
            return self.with_columns_as_channels(x)
        x = x.contiguous(memory_format=torch.channels_last)
        weight, groups = merge_groups(self.weight, self.groups, x)
        return guarded_conv2d(x, weight, self.bias, self.stride, self.padding, self.dilation, groups)

    def with_columns_as_channels(self, x: Tensor) -> Tensor:
        outputs, _, kernel, _ = self.weight.shape
        batch, _, height, width = x.shape
        columns = torch.arange(width)
        # band[tap, output column, input column] is 1 where that tap joins the two.
        band = columns - columns[:, None] + kernel // 2 == torch.arange(kernel)[:, None, None]
        weight = (self.weight @ band.flatten(1).to(self.weight.dtype)).unflatten(3, (width, width))
        weight = weight.permute(0, 3, 2, 1, 4).reshape(outputs * width, kernel, 1, -1).permute(0, 3, 1, 2)
        bias = None if self.bias is None else self.bias.repeat_interleave(width)
        rows = x.transpose(1, 2).reshape(batch, height, 1, -1).permute(0, 3, 1, 2)
        y = guarded_conv2d(rows, weight, bias, (1, 1), (kernel // 2, 0), (1, 1), self.groups)
        return dense(y.permute(0, 2, 3, 1)).view(batch, height, outputs, width).transpose(1, 2)


class ChannelTaps(nn.Conv1d):
    """A zero-padded convolution along the last axis, with the same few taps everywhere."""

    def __init__(self, kernel: int, bias: bool = False) -> None:
        super().__init__(1, 1, kernel, padding=kernel // 2, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        if not is_eager_on_cpu(x):
            return super().forward(x.flatten(0, -2)[:, None]).view_as(x)
        margin = self.kernel_size[0] // 2
        shifted = F.pad(x, (margin, margin)).unfold(-1, x.shape[-1], 1)
        y = (shifted * self.weight.view(-1, 1).to(x.dtype)).sum(-2)
        return y if self.bias is None else y + self.bias
