"""The first phase: baselines, then the sampler's trials."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, zip_longest
from typing import Any

import numpy as np

from nas_attn import attention
from nas_attn.analysis.estimates import estimates, scored_runs
from nas_attn.analysis.pareto import pareto_ranks
from nas_attn.search.proposer import Proposer
from nas_attn.space.architecture import Architecture
from nas_attn.space.domain import Point, Slot
from nas_attn.space.space import Space
from nas_attn.strategy.confirmation import most_confirmation_runs
from nas_attn.strategy.search import Phase, Search
from nas_attn.study.records import MISHAPS, Outcome, PhaseName, Run
from nas_attn.study.settings import DEFAULT_TRIALS

TIME_SHARE_FOR_CONFIRMATION = 0.4
_REFRESH_AFTER_SECONDS, _REFRESH_AFTER_GROWTH = 60, 1.25
SHARE_KEPT = 0.5
_RUNS_BEFORE_STOPPING = 4
SHARE_OF_TRIALS = 1 / 3
WAVES = 3
"""At most one part in this many of the trials is in flight, so that the sampler draws the others from results."""
_LEAST_IN_FLIGHT, _MOST_DEFAULT_TRIALS = 4, 1000


class Exploration(Phase):
    names = ("baseline", "search")

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        wishes = self.settings.search
        self._proposer = Proposer(search.space, wishes.sampler, wishes.seed, shared_seeds=True)
        self._seeds: defaultdict[str, set[int]] = defaultdict(set)
        self._halving = Halving(self.history.study.rungs, self.settings.costs)
        self._trials = self._ended = 0
        self._exhausted = False
        self._refreshed_at = search.elapsed
        for event, number in self.history.order:
            run = self.history.runs[number]
            if run.phase in self.names and event != "mishap":
                self._begun(run) if event == "start" else self._learn(run)
        started = {run.id for run in self.history.runs.values() if run.phase == "baseline"}
        wanted = baselines(search.space, self.history.study.trials)
        self._baselines = deque(each for each in wanted if each.id not in started)

    @property
    def runs_to_start(self) -> int | None:
        most = self.history.study.trials
        if self._exhausted or not self._has_time():
            return 0
        return None if most is None else len(self._baselines) + max(most - self._trials, 0)

    @property
    def width(self) -> int | None:
        left, most = self.runs_left, self._most_in_flight
        return left if most is None or left is None else min(left, len(self._baselines) + most)

    @property
    def _most_in_flight(self) -> int | None:
        trials = self.history.study.trials
        if trials is None or self.settings.cluster.concurrency or self.settings.search.sampler in ("random", "grid"):
            return None
        return max(math.ceil(trials / WAVES), _LEAST_IN_FLIGHT)

    def start_next(self) -> Run | None:
        if self.runs_to_start == 0:
            return None
        if self._baselines:
            run = self._start(self.search.register(self._baselines.popleft(), "everywhere"), "baseline")
            self._begun(run)
            return run
        in_flight = sum(self.history.runs[run].phase == "search" for run in self._in_flight)
        if in_flight >= (self._most_in_flight or math.inf):
            return None
        point = self._proposer.ask(len(self.history.runs))
        if point is None:
            self._exhausted = True
            return None
        self._trials += 1
        return self._start(self.search.register(self.search.space.architecture(point), "search"), "search")

    def keep(self, run: int, progress: Outcome) -> bool:
        record = self.history.runs[run]
        if not self.history.study.rungs or not self._point(record):
            return True
        return self._halving.keep(run, progress.curve, self._costs(record)) or record.phase == "baseline"

    def finished(self, run: Run) -> None:
        if run.status in MISHAPS:  # to the sampler, it stays in flight
            return
        self._learn(run)
        # For reports drawn meanwhile. Growing intervals keep the ledger's size proportional to the runs.
        is_stale = self._ended > _REFRESH_AFTER_GROWTH * self.history.estimates.runs
        if is_stale and self.search.elapsed - self._refreshed_at > _REFRESH_AFTER_SECONDS:
            record_estimates(self.search)
            self._refreshed_at = self.search.elapsed

    def _start(self, name: str, phase: PhaseName) -> Run:
        """Every network goes through the same seeds in the same order, so that runs are compared in pairs."""
        seeds = (self.search.seed(phase, number) for number in count())
        seed = next(seed for seed in seeds if seed not in self._seeds[name])
        self._seeds[name].add(seed)
        return self.search.start(name, phase, seed)

    def _begun(self, run: Run) -> None:
        self._seeds[run.id].add(run.seed)
        self._trials += run.phase == "search"
        if point := self._point(run):
            self._proposer.begin(run.run, point)

    def _learn(self, run: Run) -> None:
        if self._point(run):
            self._ended += run.status == "complete"
            self._proposer.tell(run.run, run.status, run.accuracy)
            if self.history.study.rungs:
                self._halving.note(run.run, run.curve, self._costs(run))

    def _point(self, run: Run) -> tuple[int, ...]:
        return self.history.architectures[run.id].point or ()

    def _costs(self, run: Run) -> list[float]:
        return self.search.space.costs(np.array([self._point(run)]))[0, : len(self.settings.costs)].tolist()

    def _has_time(self) -> bool:
        search, budget = self.search, self.settings.search.time
        if budget is None or not self.history.runs:
            return True
        confirming = most_confirmation_runs(self.settings) * search.seconds_per_run / search.runner().slots()
        # A new run may have to wait for a slot as long as it then trains.
        return search.time_left > 2 * search.seconds_per_run + min(confirming, TIME_SHARE_FOR_CONFIRMATION * budget)


def default_trials(slots: int) -> int:
    """Enough to keep every slot busy in each wave."""
    return min(max(DEFAULT_TRIALS, WAVES * slots), _MOST_DEFAULT_TRIALS)


def record_estimates(search: Search) -> None:
    history = search.history
    if len(scored_runs(history)) != history.estimates.runs:
        search.ledger.append(estimates(search.space, history))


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


def baselines(space: Space, trials: int | None) -> list[Architecture]:
    """The model as given; then, within a share of the trials, each type everywhere and the other plain backbones."""
    nothing = [0] * len(space.attention_slots)
    # The model's own knobs first, then the larger backbones.
    order = sorted(
        range(len(space.backbones)),
        key=lambda index: (space.backbones[index] is not space.catalog.base, -space.base_costs[index, 0]),
    )
    kinds = dict.fromkeys(str(option["type"]) for slot in space.attention_slots for option in slot.options[1:])
    everywhere = [next(_affordable(space, order, _everywhere(space, kind)), None) for kind in kinds]
    plain = [point for point in _affordable(space, order, nothing) if point]
    given = space.catalog.base.architecture({})
    others = [space.architecture(point) for point in plain if space.architecture(point) != given]
    placed = [space.architecture(point) for point in everywhere if point]
    # Two types for each further backbone: the types are what the study is about.
    mixed = [each for group in zip_longest(placed[::2], placed[1::2], others) for each in group if each]
    most = len(kinds) if trials is None else int(trials * SHARE_OF_TRIALS)
    return list(dict.fromkeys([given, *mixed[:most]]))


def _affordable(space: Space, backbones: list[int], options: list[int]) -> Iterator[Point]:
    points = (space.point(backbone, options) for backbone in backbones)
    return (point for point in points if space.within_constraints(np.array([point]))[0])


def _everywhere(space: Space, kind: str) -> list[int]:
    """The type in every block, as papers place it: at the first position listed, with knobs nearest their defaults."""
    defaults = attention.TYPES[kind].defaults

    def unusual(option: Mapping[str, Any]) -> int:
        return sum(option[knob] != default for knob, default in defaults.items() if knob in option)

    def choose(slot: Slot) -> int:
        if slot.stage == "stem" and space.allows_none and len(space.attention_slots) > 1:
            return 0
        indices = [index for index, option in enumerate(slot.options) if option["type"] == kind]
        return min(indices, key=lambda index: unusual(slot.options[index]), default=0)

    return [choose(slot) for slot in space.attention_slots]
