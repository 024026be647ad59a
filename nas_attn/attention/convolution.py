"""Convolutions that CPU kernels handle badly. As in ops.py, a fast path follows its plain formula."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nas_attn.attention.ops import dense, fast_path, on_cpu, weighted_sum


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
    """A size-keeping convolution that reads only a few channels per group."""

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
        return thin_conv2d(x, self)


def thin_conv2d(x: Tensor, conv: nn.Conv2d) -> Tensor:
    return guarded_conv2d(x, conv.weight, conv.bias, conv.stride, conv.padding, conv.dilation, conv.groups)


@fast_path(thin_conv2d, when=on_cpu)
def _thin_conv2d(x: Tensor, conv: nn.Conv2d) -> Tensor:
    """An equal convolution with more channels per group."""
    (outputs, per_group, kernel, _), (batch, _, height, width) = conv.weight.shape, x.shape
    keeps_size, is_dilated = conv.stride == (1, 1), conv.dilation[0] > 1
    if keeps_size and (kernel > 3 or is_dilated or 1 < per_group < x.shape[1]):
        # The matrix must be small in itself, and no more work to fill than a few passes over the maps.
        pixels = height * width
        if pixels <= 49 and per_group * pixels <= 400 and outputs // conv.groups * pixels <= 4 * batch:
            return with_pixels_as_channels(x, conv)
    # Folding multiplies the arithmetic by width / kernel; this is about where it stops paying.
    if keeps_size and not is_dilated and kernel > 3 and per_group * width <= 2.3 * kernel**2:
        return with_columns_as_channels(x, conv)
    x = x.contiguous(memory_format=torch.channels_last)
    weight, groups = merge_groups(conv.weight, conv.groups, x)
    if keeps_size and is_dilated and (groups > 1 or x.dtype == torch.bfloat16) and torch.is_grad_enabled():
        return on_sublattices(x, weight, conv.bias, conv.dilation[0], groups)
    return guarded_conv2d(x, weight, conv.bias, conv.stride, conv.padding, conv.dilation, groups)


def on_sublattices(x: Tensor, weight: Tensor, bias: Tensor | None, step: int, groups: int) -> Tensor:
    """A dilated convolution never mixes the lattices of every `step`-th pixel, and on each it is an ordinary one."""
    batch, channels, height, width = x.shape
    rows, columns = math.ceil(height / step), math.ceil(width / step)
    pixels = x.permute(0, 2, 3, 1)
    if height % step or width % step:
        pixels = F.pad(pixels, (0, 0, 0, -width % step, 0, -height % step))
    lattices = pixels.reshape(batch, rows, step, columns, step, channels).permute(0, 2, 4, 1, 3, 5)
    lattices = lattices.reshape(-1, rows, columns, channels).permute(0, 3, 1, 2)
    y = guarded_conv2d(lattices, weight, bias, (1, 1), (weight.shape[2] // 2,) * 2, (1, 1), groups)
    y = y.permute(0, 2, 3, 1).reshape(batch, step, step, rows, columns, -1).permute(0, 3, 1, 4, 2, 5)
    return y.reshape(batch, rows * step, columns * step, -1)[:, :height, :width].contiguous().permute(0, 3, 1, 2)


def band(length: int, conv: nn.Conv2d) -> Tensor:
    """Along one axis, [tap, output position, input position] is 1 where that tap joins the two."""
    places, offsets = torch.arange(length), torch.arange(conv.kernel_size[0]) * conv.dilation[0] - int(conv.padding[0])
    return (places - places[:, None] == offsets[:, None, None]).to(conv.weight.dtype)


def with_pixels_as_channels(x: Tensor, conv: nn.Conv2d) -> Tensor:
    """On a small map, each group is one matrix product."""
    (batch, _, height, width), groups = x.shape, conv.groups
    joins = torch.kron(band(height, conv), band(width, conv))
    matrix = (conv.weight.flatten(2) @ joins.flatten(1)).unflatten(2, joins.shape[1:]).unflatten(0, (groups, -1))
    matrix = matrix.permute(0, 2, 4, 1, 3).flatten(3).flatten(1, 2)
    y = dense(x).view(batch, groups, -1).transpose(0, 1) @ matrix
    y = dense(dense(y.transpose(0, 1)).view(batch, -1, height, width).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
    return y if conv.bias is None else y + conv.bias[:, None, None].to(y.dtype)


def with_columns_as_channels(x: Tensor, conv: nn.Conv2d) -> Tensor:
    """The batch takes the columns' place, since the kernels are unrolled along that axis."""
    outputs, _, kernel, _ = conv.weight.shape
    batch, _, height, width = x.shape
    weight = (conv.weight @ band(width, conv).flatten(1)).unflatten(3, (width, width))
    weight = weight.permute(0, 3, 2, 1, 4).reshape(outputs * width, kernel, 1, -1).permute(0, 3, 1, 2)
    bias = None if conv.bias is None else conv.bias.repeat_interleave(width)
    rows = dense(x.permute(2, 0, 1, 3)).view(1, height, batch, -1).permute(0, 3, 1, 2)
    y = guarded_conv2d(rows, weight, bias, (1, 1), (kernel // 2, 0), (1, 1), conv.groups)
    return dense(y.permute(0, 2, 3, 1)).view(height, batch, outputs, width).permute(1, 2, 0, 3)


def shared_conv3x3(x: Tensor, weight: Tensor, bias: Tensor, groups: int) -> Tensor:
    """The same size-keeping convolution of every group of channels."""
    return guarded_conv2d(x, weight.repeat(groups, 1, 1, 1), bias.repeat(groups), (1, 1), (1, 1), (1, 1), groups)


@fast_path(shared_conv3x3, when=on_cpu)
def _shared_conv3x3(x: Tensor, weight: Tensor, bias: Tensor, groups: int) -> Tensor:
    weight, fewer = merge_groups(weight.repeat(groups, 1, 1, 1), groups, x)
    return guarded_conv2d(x, weight, bias.repeat(groups), (1, 1), (1, 1), (1, 1), fewer)


def global_conv2d(x: Tensor, conv: nn.Conv2d) -> Tensor:
    """B×C, from a depthwise convolution without bias whose window is the whole map."""
    return conv(x).flatten(1)


@fast_path(global_conv2d)
def _global_conv2d(x: Tensor, conv: nn.Conv2d) -> Tensor:
    return weighted_sum(x, conv.weight.transpose(0, 1))


class ChannelTaps(nn.Conv1d):
    """A zero-padded convolution along the last axis, with the same few taps everywhere."""

    def __init__(self, kernel: int, bias: bool = False) -> None:
        super().__init__(1, 1, kernel, padding=kernel // 2, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return apply_taps(x, self)


def apply_taps(x: Tensor, conv: nn.Conv1d) -> Tensor:
    return F.conv1d(x.flatten(0, -2)[:, None], conv.weight, conv.bias, padding=conv.kernel_size[0] // 2).view_as(x)


@fast_path(apply_taps, when=on_cpu)
def _apply_taps(x: Tensor, conv: nn.Conv1d) -> Tensor:
    shifted = F.pad(x, (conv.kernel_size[0] // 2,) * 2).unfold(-1, x.shape[-1], 1)
    y = (shifted * conv.weight.view(-1, 1).to(x.dtype)).sum(-2)
    return y if conv.bias is None else y + conv.bias
