"""Pooling, gating and shuffling of B×C×H×W maps."""

import torch
from torch import Tensor


def spatial_mean(x: Tensor) -> Tensor:
    return x.mean((2, 3))


def spatial_max(x: Tensor) -> Tensor:
    return x.amax((2, 3))


def max_and_mean(x: Tensor, dim: int) -> Tensor:
    """Two planes: the maximum along one axis, then the mean."""
    return torch.stack([x.amax(dim), x.mean(dim)], 1)


def scale_channels(x: Tensor, mask: Tensor) -> Tensor:
    return x * mask[:, :, None, None]


def shuffle_channels(x: Tensor, groups: int) -> Tensor:
    return x.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2)


def wrap_channels(x: Tensor, channels: int) -> Tensor:
    """Widen the map to `channels` by repeating its first channels."""
    return x if x.shape[1] == channels else torch.cat([x, x, x, x], 1)[:, :channels]
