"""The named operations that attention modules are written in, on B×C×H×W maps.

The plain formula is what tracers, compilers, operation counters and exports see. A `fast_path` below it gives the same
values sooner in eager mode, where PyTorch's kernels are vectorised only along the axis stored innermost, and where a
gradient laid out unlike its map slows every operation that follows.
"""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode


def fast_path[**P, R](
    plain: Callable[P, R], when: Callable[[Tensor], bool] | None = None
) -> Callable[[Callable[P, R]], None]:
    """Rebind the name of `plain`, so that the decorated function takes eager calls whose first tensor suits `when`."""

    def install(fast: Callable[P, R]) -> None:
        @wraps(plain)
        def operation(*args: Any, **kwargs: Any) -> R:
            x = args[0] if args else kwargs[plain.__code__.co_varnames[0]]
            return (fast if is_eager(x) and (when is None or when(x)) else plain)(*args, **kwargs)

        plain.__globals__[plain.__name__] = operation

    return install


def is_eager(x: Tensor) -> bool:
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing() or is_in_torch_dispatch_mode() or x.is_meta)


def on_cpu(x: Tensor) -> bool:
    return x.is_cpu


def outside_float16(forward: Callable[[Any, Tensor], Tensor]) -> Callable[[Any, Tensor], Tensor]:
    """For a module that multiplies its map by itself: float16 cannot hold the square of a value above 256."""

    @wraps(forward)
    def widened(module: Any, x: Tensor) -> Tensor:
        for device in ("cuda", "cpu"):
            if torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) == torch.float16:
                with torch.autocast(device, enabled=False):
                    return forward(module, x.float()).to(x.dtype)
        return forward(module, x)

    return widened


def memory_order(x: Tensor) -> list[int]:
    """The axes from outermost to innermost."""
    return sorted(range(x.ndim), key=lambda dim: (x.shape[dim] > 1, -x.stride()[dim]))


def unpermute(x: Tensor, order: Sequence[int]) -> Tensor:
    return x.movedim(tuple(range(x.ndim)), tuple(order))


def dense(x: Tensor) -> Tensor:
    """x made contiguous, and likewise the gradient that passes back through."""
    return x.flatten().view(x.shape)


def is_short(length: int, x: Tensor) -> bool:
    """Whether a CPU would work through much of an innermost axis of this length one element at a time."""
    size = length * x.element_size()
    return x.is_cpu and size < 192 and size % 64 != 0


def spatial_mean(x: Tensor) -> Tensor:
    return x.mean((2, 3))


@fast_path(spatial_mean, when=lambda x: x.dtype != torch.float16)
def _spatial_mean(x: Tensor) -> Tensor:
    pixels = x.shape[2] * x.shape[3]
    if x.stride(1) == 1 and is_short(x.shape[1], x):
        return dense(x.permute(0, 2, 3, 1).sum(1)).sum(1) / pixels
    # A sum's gradient is a broadcast, where a mean's is a whole map; only float16 could overflow.
    return x.sum((2, 3), dtype=x.dtype) / pixels


def spatial_max(x: Tensor) -> Tensor:
    return max_along(x.flatten(2), 2)[:, :, 0]


def mean_along(x: Tensor, dim: int) -> Tensor:
    return x.mean(dim, keepdim=True)


@fast_path(mean_along, when=lambda x: x.is_cpu and x.dtype != torch.float16)
def _mean_along(x: Tensor, dim: int) -> Tensor:
    return pool_as_stored(x, dim, sum_of_lines) / x.shape[dim]


def max_along(x: Tensor, dim: int) -> Tensor:
    return x.amax(dim, keepdim=True)


@fast_path(max_along, when=on_cpu)
def _max_along(x: Tensor, dim: int) -> Tensor:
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


def pool_to(x: Tensor, side: int) -> Tensor:
    return F.adaptive_avg_pool2d(x, side)


@fast_path(pool_to)
def _pool_to(x: Tensor, side: int) -> Tensor:
    """The backward pass is fast only if the gradient arrives channels-last."""
    return dense(F.adaptive_avg_pool2d(x, side).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def weighted_sum(x: Tensor, weights: Tensor) -> Tensor:
    """Sum over the pixels, with 1×C×H×W weights."""
    return (pixel_rows(x) * pixel_rows(weights).to(x.dtype).contiguous()).sum(1)


def spread(mask: Tensor, x: Tensor) -> Tensor:
    """A mask with some axes of length 1, made ready to be combined with x."""
    return mask.to(x.dtype)


@fast_path(spread, when=on_cpu)
def _spread(mask: Tensor, x: Tensor) -> Tensor:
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
    return values.to(x.dtype)[:, :, None, None]


@fast_path(per_channel, when=on_cpu)
def _per_channel(values: Tensor, x: Tensor) -> Tensor:
    mask = values.to(x.dtype)[:, :, None, None]
    return spread(mask, x) if is_short(x.shape[1], x) else mask


def per_pixel(mask: Tensor, x: Tensor) -> Tensor:
    """A B×1×H×W mask, made ready to be combined with another mask for x."""
    return mask.to(x.dtype)


@fast_path(per_pixel, when=on_cpu)
def _per_pixel(mask: Tensor, x: Tensor) -> Tensor:
    """Two broadcasts alone do not say which layout their result should have."""
    return spread(mask, x).contiguous(memory_format=torch.channels_last) if x.stride(1) == 1 else spread(mask, x)


def hand_back(y: Tensor, x: Tensor) -> Tensor:
    """y, as the output of a module that was given x."""
    return y


@fast_path(hand_back, when=on_cpu)
def _hand_back(y: Tensor, x: Tensor) -> Tensor:
    """Thin convolutions make y channels-last; restore the layout that came in."""
    return dense(dense(y.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)) if x.stride(1) > 1 else y


def maximum(a: Tensor, b: Tensor) -> Tensor:
    """The gradient of this form is far cheaper than that of torch.maximum."""
    return a + (b - a).relu()


def channel_rows(x: Tensor) -> Tensor:
    """B×C×N: one row per channel."""
    return x.flatten(2).contiguous()


def pixel_rows(x: Tensor) -> Tensor:
    """B×N×C: one row per pixel. For a channels-last map this copies nothing."""
    return x.flatten(2).mT


def pixel_map(rows: Tensor, x: Tensor) -> Tensor:
    """Undo `pixel_rows`, with the height and width of x."""
    return rows.unflatten(1, (x.shape[2], x.shape[3])).permute(0, 3, 1, 2)


def wrap_channels(x: Tensor, extra: int) -> Tensor:
    """Add up to three channels, by repeating the first ones."""
    return torch.cat([x, x[:, :extra].repeat(1, 3, 1, 1)[:, :extra]], 1) if extra else x


def split_channels(x: Tensor, parts: int) -> Sequence[Tensor]:
    return x.chunk(parts, 1)


@fast_path(split_channels)
def _split_channels(x: Tensor, parts: int) -> Sequence[Tensor]:
    return [part.permute(0, 3, 1, 2) for part in dense(x.permute(0, 2, 3, 1)).chunk(parts, 3)]


def join_channels(*maps: Tensor) -> Tensor:
    return torch.cat([each.contiguous(memory_format=torch.channels_last) for each in maps], 1)


def compete(*maps: Tensor, score: Callable[[Tensor], Tensor] | None) -> Tensor:
    """The maps' channels joined, weighed by a softmax over the maps of any `score`, which sees them as one batch."""
    features = torch.stack(maps)
    if score is not None:
        features = features * score(features.flatten(0, 1)).unflatten(0, (len(maps), -1)).softmax(0)
    return features.transpose(0, 1).flatten(1, 2)


@fast_path(compete)
def _compete(*maps: Tensor, score: Callable[[Tensor], Tensor] | None) -> Tensor:
    """Works on C×H×W×maps×B: the maps are narrow and often small, so only the batch is long enough to vectorise."""
    features = torch.stack([each.permute(1, 2, 3, 0) for each in maps], 3)
    if score is not None:
        scores = score(features.flatten(3).permute(3, 0, 1, 2))
        features = features * scores.permute(1, 2, 3, 0).unflatten(3, (len(maps), -1)).softmax(3)
    return dense(features).permute(4, 1, 2, 3, 0).flatten(3).permute(0, 3, 1, 2)


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """softmax(query · keyᵀ) · value, for B×N×features rows."""
    return (query @ key.mT).softmax(2) @ value


@fast_path(attend)
def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    pairs = query.shape[1] * key.shape[1]
    if not query.is_cpu or (query.dtype != torch.bfloat16 and pairs >= 2**16):
        # The fused kernel never holds the table of pairs, but wants all three equally wide.
        query, key = (F.pad(each, (0, value.shape[2] - each.shape[2])) for each in (query, key))
        return F.scaled_dot_product_attention(query[:, None], key[:, None], value[:, None], scale=1.0).squeeze(1)
    # Here the fused kernel is slow. Take a few samples at a time, so that their table stays in the cache.
    samples = max(1, 2**21 // pairs)
    batches = zip(query.split(samples), key.split(samples), value.split(samples), strict=True)
    return torch.cat([(q @ k.mT).softmax(2) @ v for q, k, v in batches])


def relate(theta: Tensor, phi: Tensor, weight: Tensor) -> Tensor:
    """A linear map of each node's affinities to and from all nodes, for B×N×features rows."""
    affinity = theta @ phi.mT
    return F.linear(torch.cat([affinity, affinity.mT], 2), weight)


@fast_path(relate)
def _relate(theta: Tensor, phi: Tensor, weight: Tensor) -> Tensor:
    """Multiplying from the other end never forms the table of affinities."""
    outgoing, incoming = weight.mT.chunk(2)
    return theta @ (phi.mT @ outgoing) + phi @ (theta.mT @ incoming)


def blend(a: Tensor, a_shares: Tensor, b: Tensor, b_shares: Tensor, groups: int) -> Tensor:
    """For every channel, the sigmoid of its group's weighted sum of a and b. Shares are B×G×1×(C/G)."""
    a_groups, b_groups = (each.flatten(2).unflatten(1, (groups, -1)) for each in (a, b))
    return (a_shares @ a_groups + b_shares @ b_groups).sigmoid().expand_as(a_groups).reshape(a.shape)


@fast_path(blend)
def _blend(a: Tensor, a_shares: Tensor, b: Tensor, b_shares: Tensor, groups: int) -> Tensor:
    """One product with blocks of ones sums each group and hands the sum to all its channels."""
    rows = pixel_rows(a * per_channel(a_shares.flatten(1), a) + b * per_channel(b_shares.flatten(1), b))
    width = a.shape[1] // groups
    group = torch.arange(width * math.gcd(groups, 8), device=a.device) // width
    sums = rows.reshape(-1, len(group)) @ (group[:, None] == group).to(rows.dtype)
    return pixel_map(sums.view(rows.shape).sigmoid().to(a.dtype), a)
