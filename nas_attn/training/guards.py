"""Steering any model round the kernels of torch that give wrong gradients or crash."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode

from nas_attn.attention.convolution import guarded_conv2d
from nas_attn.training.wide import is_wide, on_patches


def guard(device: torch.device, built_in: bool) -> AbstractContextManager[Any]:
    """For a forward pass. This package's own networks guard their convolutions themselves."""
    if device.type == "cuda":
        return GuardedPooling() if torch.__version__ < "2.14" else nullcontext()
    return nullcontext() if built_in else GuardedConvolutions()


class GuardedPooling(TorchFunctionMode):
    """Before torch 2.14, CUDA's gradient of average pooling ignores the padding of a channels-last map."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return (_pool if func is F.avg_pool2d else func)(*args, **(kwargs or {}))


def _pool(input: Tensor, kernel_size: Any, stride: Any = (), padding: Any = 0, *args: Any, **kwargs: Any) -> Tensor:
    if not any(_pair(padding)) or input.dim() != 4 or input.stride(1) != 1:
        return F.avg_pool2d(input, kernel_size, stride, padding, *args, **kwargs)
    plain = input.clone(memory_format=torch.contiguous_format)
    pooled = F.avg_pool2d(plain, kernel_size, stride, padding, *args, **kwargs)
    return pooled.contiguous(memory_format=torch.channels_last)


class GuardedConvolutions(TorchFunctionMode):
    """A mode, and not a change of layers, because many libraries call `F.conv2d` themselves."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.conv3d:  # in bfloat16, its gradient can be NaN where the kernel is larger than the map
            with torch.autocast("cpu", enabled=False):
                return func(args[0].float(), *args[1:], **(kwargs or {}))
        return (_convolve if func is torch.conv2d else func)(*args, **(kwargs or {}))


def _convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    dilation = _pair(dilation)
    if isinstance(padding, str):
        reach = [step * (side - 1) * (padding == "same") for step, side in zip(dilation, weight.shape[2:], strict=True)]
        input, padding = F.pad(input, (0, reach[1] % 2, 0, reach[0] % 2)), (reach[0] // 2, reach[1] // 2)
    stride, padding = _pair(stride), _pair(padding)
    if groups == max(dilation) == 1 and is_wide(input, weight, stride):
        return on_patches(input, weight, bias, stride, padding)
    return guarded_conv2d(input, weight, bias, stride, padding, dilation, groups)
