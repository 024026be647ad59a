"""Both sides of Ray Tune. Its searcher, scheduler and stopper defer to the queue, and its actors to a worker."""

import logging
import pickle
import re
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, ClassVar

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler

from nas_attn.errors import StudyError
from nas_attn.runners.interface import Job, Queue
from nas_attn.study.records import Outcome

_MENTION_WAIT_AFTER_SECONDS = 30
_LOSSES = {
    "low on memory": "its node ran low on memory, so lower cluster.concurrency",
    "node has died": "its node died",
    "exit type": "its process crashed or was killed",
    "ActorUnavailableError": "its node or process stopped answering",
}
log = logging.getLogger(__name__)


class Bridge:
    """`room` is how many trials may exist at once, and `resources` what one needs."""

    def __init__(
        self, queue: Queue, room: Callable[[], int], resources: Callable[[Job], dict[str, float]], patience: float
    ) -> None:
        self.queue, self._room, self._resources, self._patience = queue, room, resources, patience
        self.error: Exception | None = None
        """Tune swallows what its callbacks raise, so the first error waits here and ends the experiment."""
        self.jobs: dict[str, Job] = {}
        self.running: set[str] = set()
        self._busy_at, self._has_mentioned_wait = time.monotonic(), False

    def __deepcopy__(self, memo: Any) -> "Bridge":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # Tune pickles its parts for a restore that is never made: the ledger is the state.
        return type(None), ()

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        # New shares of a GPU would keep a trial that needs a whole one waiting for ever.
        is_draining = any(job.exclusive and name not in self.running for name, job in self.jobs.items())
        if is_draining or len(self.jobs) >= self._room():
            return None
        if (job := self.guarded(self.queue.ask)) is None:
            return None if self.jobs else tune.search.Searcher.FINISHED
        self.jobs[trial_id] = job
        return {"job": pickle.dumps(job), **self._resources(job)}

    def keep(self, trial_id: str, result: dict[str, Any]) -> bool:
        return bool(self.guarded(self.queue.keep, self.jobs[trial_id].run, pickle.loads(result["report"])))

    def end(self, trial_id: str, result: dict[str, Any]) -> None:
        self.running.discard(trial_id)
        job = self.jobs.pop(trial_id, None)
        if "fatal" in result:
            self.error = self.error or StudyError(result["fatal"])
        elif job and not self.error:
            outcome = pickle.loads(result["report"]) if "report" in result else Outcome("lost", error=result["cause"])
            self.guarded(self.queue.tell, job.run, outcome)

    def should_stop(self) -> bool:
        now = time.monotonic()
        if self.running or not self.jobs:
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
        self.bridge.running.add(trial.trial_id)


class Trainable(tune.Trainable):
    """Tune copies and flattens configurations and results, so both travel as bytes."""

    shipment: ClassVar[Any]
    """A reference to the study's `Shipment`."""
    _worker: Any = None
    _reports: Generator[Outcome, None, None] | None = None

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
                job: Job = pickle.loads(self.config["job"])
                self._reports = self._worker.run(job, self._shipment.store)
            report = next(self._reports)
        except StudyError as error:
            return {"done": True, "fatal": str(error)}
        return {"done": report.status != "stopped", "report": pickle.dumps(report)}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if self._reports is not None:
            self._reports.close()
            self._reports = None
            self._worker.release()
        return True
