"""The state of the process that training changes, and giving it back to a caller as it was found."""

import ctypes
import os
import platform
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from nas_attn import usercode

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@contextmanager
def as_guest() -> Iterator[None]:
    """Restore threads, torch's flags, random states, the environment, `sys.path` and the user's modules."""
    environment, count = dict(os.environ), torch.get_num_threads()
    with ExitStack() as stack:
        stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        for manager in (keeping_random_state(), usercode.restoring_path(), usercode.forgetting_modules()):
            stack.enter_context(manager)
        try:
            yield
        finally:
            keep_freed_memory(False)
            torch.set_num_threads(count)
            for name in os.environ.keys() - environment.keys():
                del os.environ[name]
            os.environ.update(environment)


@contextmanager
def keeping_random_state() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    # Asking an unused GPU for its state would make the driver take memory on it.
    with torch.random.fork_rng(range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


@contextmanager
def threads(count: float | None) -> Iterator[None]:
    """Torch's threads crawl when they outnumber the free cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(max(int(count or before), 1))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def keep_freed_memory(keep: bool = True) -> None:
    """Stop glibc from handing each large activation back to the kernel, only to fault it in again a step later."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0 if keep else 2**16)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30 if keep else 2**26)
