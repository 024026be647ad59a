"""Recording a step's kernels once as a CUDA graph, and replaying them with one call."""

import warnings
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

WARM_UP_STEPS = 2


class GraphedStep:
    """Runs a step as it is a few times, then captures it. Its tensors must keep their shapes.

    The step must put its results into tensors that stay in place, and draw only from torch's default generator and
    from `generators`. One that waits for the GPU, or whose capture fails, goes on running as it is.
    """

    def __init__(self, *generators: torch.Generator, warm_up: int = WARM_UP_STEPS) -> None:
        self.failure: str | None = None
        self._generators, self._warm_up_left = generators, warm_up
        self._synchronises = False
        self._graph: torch.cuda.CUDAGraph | None = None
        # cuBLAS has one workspace for each stream, so graphs that run side by side must be captured on their own.
        current = torch.cuda.current_stream()
        self._stream = torch.cuda.Stream() if current == torch.cuda.default_stream() else current

    @property
    def is_captured(self) -> bool:
        return self._graph is not None

    def __call__(self, step: Callable[..., None], *tensors: Tensor) -> None:
        if self._warm_up_left:
            self._warm_up_left -= 1
            return self._warm_up(step, tensors)
        if not (self._graph or self._synchronises or self.failure):
            self._capture(step, tensors)
        if self._graph is None:
            return step(*tensors)
        for kept, tensor in zip(self._tensors, tensors, strict=True):
            kept.copy_(tensor)
        self._graph.replay()

    def _warm_up(self, step: Callable[..., None], tensors: tuple[Tensor, ...]) -> None:
        """A real step, on the stream that will be captured."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), warnings.catch_warnings(record=True, action="always") as seen:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                step(*tensors)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.current_stream().wait_stream(self._stream)
        # Only the last verdict counts: the first step also tunes convolutions and fills caches.
        self._synchronises = any("called a synchronizing" in str(warning.message) for warning in seen or ())

    def _capture(self, step: Callable[..., None], tensors: tuple[Tensor, ...]) -> None:
        self._tensors = [tensor.clone() for tensor in tensors]
        graph, pool, device = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle(), torch.cuda.current_device()
        for generator in self._generators:
            graph.register_generator_state(generator)
        before = {each: each.clone_state() for each in (*self._generators, torch.cuda.default_generators[device])}
        torch.cuda.empty_cache()  # the graph has memory of its own, and cannot use what the first steps left
        try:
            with torch.cuda.stream(self._stream):
                graph.capture_begin(pool, "thread_local")  # other threads, such as Ray's, may touch CUDA meanwhile
                try:
                    step(*self._tensors)
                finally:
                    graph.capture_end()
            self._graph = graph
        except RuntimeError as error:
            self.failure = str(error.__context__ or error).strip().splitlines()[0]
            # After a failure, torch leaves its generators and its allocator as if it were still capturing.
            for generator, state in before.items():
                generator.graphsafe_set_state(state)
            with suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(device, pool)
