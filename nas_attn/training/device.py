"""What the hardware can do, and how a step runs on it: guarded on a CPU, replayed as a graph on a GPU."""

import platform
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode

from nas_attn.attention.convolution import guarded_conv2d

Step = Callable[[Tensor, Tensor], None]
_WARM_UP_STEPS = 3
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
    return guarded_conv2d(input, weight, bias, _pair(stride), _pair(padding), dilation, groups)


class GraphedStep:
    """Runs `step` as it is a few times, then captures it. Its batches must keep one shape.

    The step must add its results into tensors that already exist, and those must not be replaced afterwards.
    """

    def __init__(self, step: Step) -> None:
        self._step = step
        self._calls = 0
        self._synchronises = False
        self._graph: torch.cuda.CUDAGraph | None = None
        self._stream = torch.cuda.Stream()

    @property
    def is_captured(self) -> bool:
        return self._graph is not None

    def __call__(self, inputs: Tensor, targets: Tensor) -> None:
        self._calls += 1
        if self._calls <= _WARM_UP_STEPS:
            return self._warm_up(inputs, targets)
        if self._synchronises:
            return self._step(inputs, targets)
        if self._graph is None:
            self._inputs, self._targets = inputs.clone(), targets.clone()
            self._graph = torch.cuda.CUDAGraph()
            # Other threads, such as Ray's, may touch CUDA meanwhile.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._step(self._inputs, self._targets)
        self._inputs.copy_(inputs)
        self._targets.copy_(targets)
        self._graph.replay()

    def _warm_up(self, inputs: Tensor, targets: Tensor) -> None:
        """A real step, on the stream that will be captured. One that waits for the GPU cannot be captured."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                self._step(inputs, targets)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.current_stream().wait_stream(self._stream)
        # Only the last verdict counts: the first steps also tune convolutions and fill caches.
        self._synchronises = any("called a synchronizing" in str(warning.message) for warning in seen)
