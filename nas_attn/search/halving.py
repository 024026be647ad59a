"""Early stopping by Pareto rank."""

import math
from collections.abc import Sequence

import numpy as np

from nas_attn.analysis.pareto import pareto_ranks

SHARE_KEPT = 0.5
_RUNS_BEFORE_STOPPING = 4


def rungs(epochs: int) -> list[int]:
    return sorted({epochs // 4, epochs // 2} - {0})


class Halving:
    """At each rung a run goes on unless half of the runs seen there lie on better fronts.

    So a run that nothing dominates is never stopped, however cheap and inaccurate it is.
    """

    def __init__(self, epochs: Sequence[int], costs: Sequence[str]) -> None:
        self._objectives = ["accuracy", *costs]
        self._seen: dict[int, dict[int, list[float]]] = {epoch: {} for epoch in epochs}

    def note(self, run: int, curve: Sequence[Sequence[float | None]], costs: Sequence[float]) -> None:
        for epoch, seen in self._seen.items():
            if len(curve) >= epoch and (accuracy := curve[epoch - 1][1]) is not None:
                seen[run] = [accuracy, *costs]

    def keep(self, run: int, curve: Sequence[Sequence[float | None]], costs: Sequence[float]) -> bool:
        seen = self._seen.get(len(curve))
        if seen is None or run in seen:
            return True
        self.note(run, curve, costs)
        if run not in seen or len(seen) < _RUNS_BEFORE_STOPPING:
            return True
        ranks = pareto_ranks(
            dict(zip(self._objectives, np.array(list(seen.values())).T, strict=True)), self._objectives
        )
        return int((ranks < ranks[-1]).sum()) < math.ceil(len(seen) * SHARE_KEPT)
