"""Keeping other people's models away from the CPU convolution kernels that give wrong gradients or crash."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode

from nas_attn.attention.convolution import guarded_conv2d


class GuardedConvolutions(TorchFunctionMode):
    """A mode, and not a change of layers, because many libraries call `F.conv2d` themselves."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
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
    return guarded_conv2d(input, weight, bias, _pair(stride), _pair(padding), dilation, groups)
