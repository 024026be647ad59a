"""Bounding torch's threads, which crawl when they outnumber the free cores."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def threads(count: float | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(max(int(count or before), 1))
    try:
        yield
    finally:
        torch.set_num_threads(before)
