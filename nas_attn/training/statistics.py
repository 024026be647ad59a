"""Care for BatchNorm's running statistics in short runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

_NEGLIGIBLE = 0.01


def batch_norms(model: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]


def stale_batch_norms(model: nn.Module, batches_seen: int) -> list[_BatchNorm]:
    """Those whose statistics still hold part of their initial values.

    That would count against any attention with a slow momentum, such as CBAM's 0.01, for hundreds of steps.
    """
    learning = (layer for layer in batch_norms(model) if layer.training)
    return [layer for layer in learning if layer.momentum and (1 - layer.momentum) ** batches_seen > _NEGLIGIBLE]


@contextmanager
def recounting(layers: list[_BatchNorm]) -> Iterator[None]:
    """The layers' statistics become the plain mean over the batches run in here."""
    momenta = [layer.momentum for layer in layers]
    for layer in layers:
        layer.reset_running_stats()
        layer.momentum = None
    with torch.no_grad():
        yield
    for layer, momentum in zip(layers, momenta, strict=True):
        layer.momentum = momentum
