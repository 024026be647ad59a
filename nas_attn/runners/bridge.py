"""Both sides of Ray Tune. Its searcher, scheduler and stopper defer to the queue, and its actors to a worker."""

import logging
import math
import pickle
import re
import time
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, ClassVar, Protocol

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler

from nas_attn.errors import StudyError
from nas_attn.runners.cluster import Request
from nas_attn.runners.interface import Job, Queue, Reports, is_final
from nas_attn.study.records import Outcome
from nas_attn.study.settings import ClusterSettings

_MENTION_WAIT_AFTER_SECONDS = 30
_LINGER_SECONDS, _NAP_SECONDS = 30, 0.1
_LOSSES = {
    "low on memory": "its node ran low on memory, so lower cluster.concurrency",
    "node has died": "its node died",
    "exit type": "its process crashed or was killed",
    "ActorUnavailableError": "its node or process stopped answering",
}
log = logging.getLogger(__name__)


class Placement(Protocol):
    def plan(self, runs: int | None) -> tuple[Request, int]:
        """What a trial asks for and the jobs that it trains at once, with this many runs to place."""

    def capacity(self, request: Request) -> int: ...


@dataclass
class _Trial:
    jobs: dict[int, Job]
    """By run, those that are not told yet."""
    request: Request
    has_started: bool = False
    busy_at: float = 0.0


class Bridge:
    """Tune ends an actor that no trial waits for, and a new one takes seconds to import torch.

    So a trial whose jobs have ended lingers for a while, and hands its actor to the next trial that comes.
    """

    def __init__(self, queue: Queue, placement: Placement, cluster: ClusterSettings) -> None:
        self.queue, self._placement = queue, placement
        self._patience, self._most_runs = cluster.patience, cluster.concurrency or math.inf
        self.error: Exception | None = None
        """Tune swallows what its callbacks raise, so the first error waits here and ends the experiment."""
        self._trials: dict[str, _Trial] = {}
        self._handed_over, self._is_finished = 0, False
        self._asked: deque[Job] = deque()
        self._busy_at, self._has_mentioned_wait = time.monotonic(), False

    def __deepcopy__(self, memo: Any) -> "Bridge":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # Tune pickles its parts for a restore that is never made: the ledger is the state.
        return type(None), ()

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        busy = [trial for trial in self._trials.values() if trial.jobs]
        if not busy:
            if not self._ask_for(1):
                self._is_finished = True
                return tune.search.Searcher.FINISHED
            self._request, self._lanes = self._placement.plan(self.queue.width)
        # New shares of a GPU would keep a trial that needs a whole one waiting for ever.
        is_draining = any(trial.request != self._request and not trial.has_started for trial in busy)
        # One trial more than fits takes over the next free actor at once.
        if is_draining or len(busy) > self._placement.capacity(self._request):
            return None
        count = self._ask_for(min(self._lanes, self._most_runs - sum(len(trial.jobs) for trial in busy)))
        if not count:
            return None
        sociable = len(list(takewhile(lambda job: not job.exclusive, self._asked)))
        jobs = [self._asked.popleft() for _ in range(min(count, max(sociable, 1)))]
        request = replace(self._request, gpus=1) if jobs[0].exclusive and self._request.gpus else self._request
        self._trials[trial_id] = _Trial({job.run: job for job in jobs}, request)
        return {"jobs": pickle.dumps(jobs), "cpus": request.cpus, "gpus": request.gpus}

    def _ask_for(self, count: float) -> int:
        while len(self._asked) < count and (job := self.guarded(self.queue.ask)):
            self._asked.append(job)
        return int(min(len(self._asked), count))

    def start(self, trial_id: str) -> None:
        self._trials[trial_id].has_started = True
        self._handed_over = max(self._handed_over - 1, 0)

    def keep(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Tell the runs that have ended, and return whether the trial goes on."""
        trial, is_cut_short = self._trials[trial_id], False
        for run, report in pickle.loads(result["reports"]).items():
            trial.busy_at = time.monotonic()
            if is_final(report) or (is_cut_short := not self.guarded(self.queue.keep, run, report)):
                del trial.jobs[run]
                self.guarded(self.queue.tell, run, report)
        if trial.jobs:
            return True
        waiting = [each.request for each in self._trials.values() if not each.has_started]
        if len(waiting) > self._handed_over:
            self._handed_over += 1
            return False
        is_in_the_way = any(request != trial.request for request in waiting)
        return not (
            is_cut_short or is_in_the_way or self._is_finished or time.monotonic() - trial.busy_at > _LINGER_SECONDS
        )

    def end(self, trial_id: str, result: dict[str, Any]) -> None:
        if "fatal" in result:
            self.error = self.error or StudyError(result["fatal"])
        if trial := self._trials.pop(trial_id, None):
            for run in trial.jobs:
                self.guarded(self.queue.tell, run, Outcome("lost", error=result.get("cause")))

    def should_stop(self) -> bool:
        now = time.monotonic()
        if not self._trials or any(trial.has_started for trial in self._trials.values()):
            self._busy_at, self._has_mentioned_wait = now, False
        elif now - self._busy_at > self._patience:
            self.error = self.error or StudyError(
                f"no node had room for a trial for {self._patience:g} s. Free or add one, or raise cluster.patience."
            )
        elif now - self._busy_at > _MENTION_WAIT_AFTER_SECONDS and not self._has_mentioned_wait:
            log.warning("Waiting for a node with room for a trial, for up to %g s.", self._patience)
            self._has_mentioned_wait = True
        return self.error is not None or self.queue.out_of_time

    def guarded(self, call: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return None if self.error else call(*arguments)
        except Exception as error:
            self.error = error


class Searcher(tune.search.Searcher):
    def __init__(self, bridge: Bridge) -> None:
        super().__init__()
        self.bridge = bridge

    def suggest(self, trial_id: str) -> Any:
        return self.bridge.suggest(trial_id)

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if result and not error:
            self.bridge.end(trial_id, result)

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class Scheduler(FIFOScheduler):
    _supports_buffered_results = False

    def __init__(self, bridge: Bridge) -> None:
        super().__init__()
        self.bridge = bridge
        self._pending: list[Any] = []

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return self.CONTINUE if self.bridge.keep(trial.trial_id, result) else self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        self.bridge.end(trial.trial_id, {"cause": _cause(Path(trial.error_file).read_text("utf-8", "replace"))})

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._pending.append(trial)

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        # The inherited method scans every trial there has ever been.
        self._pending = [trial for trial in self._pending if trial.status == trial.PENDING]
        return self._pending[0] if self._pending else None


def _cause(report: str) -> str:
    """From Tune's own file: `Trial.get_error` looks only where that is copied to later."""
    lines = report.strip().splitlines()[1:]
    for phrase, meaning in _LOSSES.items():
        if telling := [line for line in lines if phrase in line]:
            return f"{meaning}. Ray says: {telling[-1].strip()}"[:500]
    raised = [line for line in lines if re.match(r"[\w.]*(Error|Exception): ", line)]  # CUDA's end in general advice
    return (raised or lines or ["Ray stopped the worker"])[-1].strip()[:500]


class Stopper(tune.Stopper):
    def __init__(self, bridge: Bridge) -> None:
        self.bridge = bridge

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.bridge.should_stop()


class Watcher(tune.Callback):
    def __init__(self, bridge: Bridge) -> None:
        self.bridge = bridge

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.bridge.start(trial.trial_id)


class Trainable(tune.Trainable):
    """Tune copies and flattens configurations and results, so both travel as bytes."""

    shipment: ClassVar[Any]
    """A reference to the study's `Shipment`."""
    _worker: Any = None
    _reports: Generator[Reports, None, None] | None = None

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory | None:
        if "cpus" not in config:  # Tune also asks once without a configuration
            return None
        return tune.PlacementGroupFactory([{"CPU": config["cpus"], "GPU": config["gpus"]}])

    def step(self) -> dict[str, Any]:
        try:
            if self._worker is None:
                self._shipment = ray.get(self.shipment)
                self._worker = self._shipment.unpack()
            if self._reports is None:
                from nas_attn.runners.lanes import side_by_side  # imports torch

                jobs = pickle.loads(self.config["jobs"])
                self._reports = side_by_side(self._worker, jobs, self._shipment.store)
            reports = next(self._reports, {})
        except StudyError as error:
            return {"done": True, "fatal": str(error)}
        if not reports:
            time.sleep(_NAP_SECONDS)
        return {"reports": pickle.dumps(reports)}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if self._reports is not None:
            self._reports.close()
            self._reports = None
        return True
