"""Wide convolutions on small maps, where a CPU kernel spends most of its time rearranging the weights."""

import torch
import torch.nn.functional as F
from torch import Tensor

from nas_attn.attention.ops import is_eager, pixel_rows

_LEAST_CHANNELS = 128


def is_wide(x: Tensor, weight: Tensor, stride: tuple[int, ...]) -> bool:
    """For a convolution without groups or dilation: whether it has hardly more output pixels than filters."""
    if not (isinstance(x, Tensor) and x.dim() == 4 and is_eager(x)) or weight.shape[2:] == (1, 1):
        return False
    batch, channels, height, width = x.shape
    return channels >= _LEAST_CHANNELS and batch * height * width <= 2 * len(weight) * stride[0] * stride[1]


def on_patches(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: tuple[int, ...], padding: tuple[int, ...]
) -> Tensor:
    """One matrix product, which reads channels-last weights as they lie."""
    height, width = x.shape[2:]
    pixels = torch.arange(height * width).view(height, width)
    # The padding points at one more pixel, of zeros.
    pixels = F.pad(pixels, (padding[1], padding[1], padding[0], padding[0]), value=height * width)
    windows = pixels.unfold(0, weight.shape[2], stride[0]).unfold(1, weight.shape[3], stride[1])
    patches = F.pad(pixel_rows(x), (0, 0, 0, 1)).index_select(1, windows.flatten()).view(len(x), *windows.shape[:2], -1)
    y = F.linear(patches, weight.permute(0, 2, 3, 1).flatten(1), bias).permute(0, 3, 1, 2)
    # A model that flattens its maps with `view` needs the layout that it would have got.
    return y if x.stride(1) == 1 and weight.stride(1) == 1 else y.contiguous()
