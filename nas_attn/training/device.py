"""What the hardware can do."""

import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import torch.nn.functional as F

_NO_MEMORY = ("ALLOC_FAILED", "ALLOCATION_FAILED", "can't allocate memory", "not enough memory")


def mixed_precision(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that the device computes natively. Emulated ones are slower than float32."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else None
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


def is_out_of_memory(error: Exception) -> bool:
    """cuBLAS, cuDNN and the CPU's allocator raise a plain RuntimeError."""
    said = isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in _NO_MEMORY)
    return said or isinstance(error, torch.OutOfMemoryError | MemoryError)


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())


def gpu_problem(index: int = 0) -> str | None:
    """Why this GPU cannot train, and the fix. That torch lists a GPU does not mean that it has kernels for it."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA; install a CUDA build from pytorch.org"
    with warnings.catch_warnings(record=True, action="always") as said:
        try:
            ones = torch.ones(2, 8, 8, 8, device=torch.device("cuda", index))
            total = (F.conv2d(ones, ones).flatten(1) @ ones[:, 0, 0]).sum().item()
        except RuntimeError as error:
            if is_out_of_memory(error):
                return "other programs have filled its memory; end them, or choose another with CUDA_VISIBLE_DEVICES"
            cause = str(said[0].message if said else error).strip().splitlines()[0]
            return (
                f"torch {torch.__version__} cannot compute on it ({cause[:300]}); update the driver, or install the "
                "build from pytorch.org that suits the driver and the GPU, such as that for CUDA 12.6 on a V100 or P100"
            )
    return None if total == 2 * 2 * 8**4 else "it computes a wrong sum; take it out of service"


@contextmanager
def exact_convolutions() -> Iterator[None]:
    """By default, cuDNN rounds float32 to the 10 bits of TF32. `cudnn.flags` raises once a user has set this flag."""
    flags = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, flags.fp32_precision = flags.fp32_precision, "ieee"
    try:
        yield
    finally:
        flags.fp32_precision = before


@contextmanager
def untuned_convolutions() -> Iterator[None]:
    """Timing cuDNN's algorithms for each new shape pays only where the shape comes many times."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before
