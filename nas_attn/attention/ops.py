"""Pooling and gating of B×C×H×W maps.

Each function states its plain formula first; that is what tracers, compilers, exporters and operation counters see.
The rest gives the same values faster in eager mode, where PyTorch's kernels are vectorised only along the axis stored
innermost, and where a gradient laid out unlike its map slows every operation that follows.
"""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode


def is_eager(x: Tensor) -> bool:
    watched = torch.compiler.is_compiling() or torch.jit.is_tracing() or is_in_torch_dispatch_mode()
    return not (watched or x.is_meta)


def is_eager_on_cpu(x: Tensor) -> bool:
    return is_eager(x) and x.is_cpu


def memory_order(x: Tensor) -> list[int]:
    """The axes from outermost to innermost."""
    return sorted(range(x.ndim), key=lambda dim: (x.shape[dim] > 1, -x.stride()[dim]))


def unpermute(x: Tensor, order: Sequence[int]) -> Tensor:
    return x.movedim(tuple(range(x.ndim)), tuple(order))


def dense(x: Tensor) -> Tensor:
    """x made contiguous, and likewise the gradient that passes back through."""
    return x.flatten().view(x.shape) if is_eager(x) else x


def is_short(length: int, x: Tensor) -> bool:
    """Whether a CPU would work through much of an innermost axis of this length one element at a time."""
    size = length * x.element_size()
    return x.is_cpu and size < 192 and size % 64 != 0


def spatial_mean(x: Tensor) -> Tensor:
    if not is_eager(x) or x.dtype == torch.float16:
        return x.mean((2, 3))
    pixels = x.shape[2] * x.shape[3]
    if x.stride(1) == 1 and is_short(x.shape[1], x):
        return dense(x.permute(0, 2, 3, 1).sum(1)).sum(1) / pixels
    # A sum's gradient is a broadcast, where a mean's is a whole map; only float16 could overflow.
    return x.sum((2, 3), dtype=x.dtype) / pixels


def spatial_max(x: Tensor) -> Tensor:
    return max_along(x.flatten(2), 2)[:, :, 0]


def mean_along(x: Tensor, dim: int) -> Tensor:
    if not is_eager_on_cpu(x) or x.dtype == torch.float16:
        return x.mean(dim, keepdim=True)
    return pool_as_stored(x, dim, sum_of_lines) / x.shape[dim]


def max_along(x: Tensor, dim: int) -> Tensor:
    if not is_eager_on_cpu(x):
        return x.amax(dim, keepdim=True)
    return pool_as_stored(x, dim, max_of_lines)


def pool_as_stored(x: Tensor, dim: int, pool: Callable[[Tensor], Tensor]) -> Tensor:
    """Pool the middle axis of x seen as (axes stored outside `dim`, `dim`, axes stored inside it)."""
    order = memory_order(x)
    shape, place = [x.shape[axis] for axis in order], order.index(dim)
    lines = x.permute(order).reshape(math.prod(shape[:place]), shape[place], math.prod(shape[place + 1 :]))
    shape[place] = 1
    return unpermute(dense(pool(lines)).view(shape), order)


def sum_of_lines(lines: Tensor) -> Tensor:
    _, length, inner = lines.shape
    if inner == 1:
        return lines.squeeze(2) @ lines.new_ones(length, 1)
    return (dense(lines) if is_short(inner, lines) else lines).sum(1)


def max_of_lines(lines: Tensor) -> Tensor:
    """Max pooling is the one maximum that is vectorised and remembers where it was found."""
    outer, length, inner = lines.shape
    if inner > 1:
        return F.max_pool2d(lines[:, :, None].permute(0, 3, 1, 2), (length, 1))
    if length > 64:
        return lines.max(1).values
    tiles = lines.detach().view(-1, math.gcd(outer, 256), length).mT.contiguous()
    _, found = F.max_pool2d(tiles[:, :, None].permute(0, 3, 1, 2), (length, 1), return_indices=True)
    return lines.gather(1, found.reshape(outer, 1, 1))


def spread(mask: Tensor, x: Tensor) -> Tensor:
    """A mask with some axes of length 1, made ready to be combined with x."""
    if not is_eager_on_cpu(x):
        return mask.to(x.dtype)
    order = memory_order(x)
    shape = [x.shape[axis] for axis in order]
    mask = mask.to(x.dtype).permute(order).contiguous()
    if is_short(shape[3], x) and mask.shape[3] == 1 < mask.shape[2]:
        mask = (mask @ mask.new_ones(1, shape[3])).to(x.dtype)
    elif is_short(shape[3], x) and mask.shape[2] == 1 < mask.shape[3]:
        mask = mask.expand(-1, -1, shape[2], -1).contiguous()
    return unpermute(mask.expand(shape), order)


def per_channel(values: Tensor, x: Tensor) -> Tensor:
    """B×C values, made ready to be combined with x."""
    mask = values.to(x.dtype)[:, :, None, None]
    return spread(mask, x) if is_eager(x) and is_short(x.shape[1], x) else mask


def pixel_rows(x: Tensor) -> Tensor:
    """B×N×C: one row per pixel. For a channels-last map this copies nothing."""
    return x.flatten(2).mT


def pixel_map(rows: Tensor, x: Tensor) -> Tensor:
    """Undo `pixel_rows`, with the height and width of x."""
    return rows.unflatten(1, (x.shape[2], x.shape[3])).permute(0, 3, 1, 2)


def wrap_channels(x: Tensor, extra: int) -> Tensor:
    """Add up to three channels, by repeating the first ones."""
    return torch.cat([x, x[:, :extra].repeat(1, 3, 1, 1)[:, :extra]], 1) if extra else x
