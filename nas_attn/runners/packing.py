"""How many runs share a GPU, and how they are divided among processes."""

import math
from dataclasses import dataclass
from typing import Self

_MOST_PROCESSES = 4
"""They only take turns, which pays while each leaves the GPU waiting for Python."""
_MOST_LANES, _MOST_PROCESSES_WITH_LANES = 4, 2
"""Replayed graphs keep a GPU busy. The second process trains while the first builds and scores its networks."""
_CUDA_CONTEXT_BYTES = 2**30
_MEMORY_MARGIN = 1.3


@dataclass(frozen=True)
class Packing:
    processes: int = 1
    """On each GPU."""
    lanes: int = 1
    """Runs in each process."""

    @classmethod
    def by_memory(cls, peak_bytes: int, free_bytes: int, has_lanes: bool) -> Self:
        runs = max(int(free_bytes / (_MEMORY_MARGIN * peak_bytes + _CUDA_CONTEXT_BYTES)), 1)
        if not has_lanes:
            return cls(min(runs, _MOST_PROCESSES))
        lanes = min(runs, _MOST_LANES)
        return cls(min(runs // lanes, _MOST_PROCESSES_WITH_LANES), lanes)

    @property
    def share(self) -> float:
        return math.floor(1e4 / self.processes) / 1e4  # Ray counts in ten-thousandths

    def spread(self, runs: int | None, gpus: int) -> Self:
        """No denser than this many runs need, since Ray fills one GPU before it turns to the next."""
        if runs is None:
            return self
        each = math.ceil(max(runs, 1) / max(gpus, 1))
        # On one GPU, a new share would only make the processes start again.
        processes = min(math.ceil(each / self.lanes), self.processes) if gpus > 1 else self.processes
        return type(self)(processes, min(math.ceil(each / processes), self.lanes))
