"""Replaying a training step as one CUDA graph, because small networks spend their time launching kernels."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

Step = Callable[[Tensor, Tensor], None]
_WARM_UP_STEPS = 3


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
