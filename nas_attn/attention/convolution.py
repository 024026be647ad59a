"""Convolutions that read only a few channels per group, which CPU kernels handle badly."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nas_attn.attention.ops import is_eager_on_cpu


class ThinConv2d(nn.Conv2d):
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
        return self.with_merged_groups(x.contiguous(memory_format=torch.channels_last))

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
        y = F.conv2d(rows, weight, bias, padding=(kernel // 2, 0), groups=self.groups)
        return y.permute(0, 2, 3, 1).reshape(batch, height, outputs, width).transpose(1, 2)

    def with_merged_groups(self, x: Tensor) -> Tensor:
        """Join neighbouring groups, up to 16 channels, with block-diagonal weights."""
        outputs, per_group, kernel, _ = self.weight.shape
        merged = math.gcd(self.groups, max(1, 16 // per_group))
        if per_group == 1 or merged == 1:
            return super().forward(x)
        blocks = self.weight.reshape(-1, merged, outputs // self.groups, 1, per_group * kernel**2)
        weight = blocks * torch.eye(merged, dtype=blocks.dtype)[:, None, :, None]
        weight = weight.reshape(outputs, merged * per_group, kernel, kernel)
        return F.conv2d(x, weight, self.bias, self.stride, self.padding, self.dilation, self.groups // merged)


class ChannelTaps(nn.Conv1d):
    """A zero-padded convolution along the last axis, with the same few taps everywhere."""

    def __init__(self, kernel: int, bias: bool = False) -> None:
        super().__init__(1, 1, kernel, padding=kernel // 2, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        if not is_eager_on_cpu(x):
            return super().forward(x.flatten(0, -2)[:, None]).view_as(x)
        margin = self.kernel_size[0] // 2
        shifted = F.pad(x, (margin, margin)).unfold(-1, x.shape[-1], 1)
        y = (shifted * self.weight.view(-1, 1)).sum(-2)
        return y if self.bias is None else y + self.bias
