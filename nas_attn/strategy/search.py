"""What every phase of a search shares: its clock and seeds, its queue of jobs, and the recording of its runs."""

import logging
import time
import zlib
from abc import ABC, abstractmethod
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from statistics import fmean

from nas_attn.analysis.pareto import pareto_ranks
from nas_attn.errors import StudyError
from nas_attn.runners.interface import Checks, Job, Runner
from nas_attn.space.architecture import Architecture
from nas_attn.space.catalog import label
from nas_attn.space.space import Space
from nas_attn.study.folder import Ledger, checkpoint_name, weights_name
from nas_attn.study.records import (
    MISHAPS,
    ArchitectureRecord,
    BackboneRecord,
    DeviceCheck,
    Finish,
    History,
    Outcome,
    PhaseName,
    Run,
    Start,
)
from nas_attn.study.settings import Settings

_STREAMS = {"baseline": 0, "search": 0, "confirm": 1, "train": 2}
_SEEDS_PER_STREAM = 2**29
_FRONTS_KEPT = 2
"""Repeated runs move the means, so the second front can become the first."""
TRIES_AFTER_A_LOSS = 3
FAILURES_BEFORE_GIVING_UP = 3
_MEMORY_HINT = (
    "Free some memory and resume; or halve training.batch_size and double training.accumulate, in a new study."
)
log = logging.getLogger(__name__)


class Search:
    """One sitting of a study. `runner` gives what trains its runs, and `on_change` follows each record of one."""

    def __init__(
        self, settings: Settings, space: Space, ledger: Ledger, runner: Callable[[], Runner], folder: Path | None = None
    ) -> None:
        self.settings, self.space, self.ledger, self.runner = settings, space, ledger, runner
        self.history = ledger.history
        self.on_change: Callable[[], None] = lambda: None
        self.worker_start_up: float | None = None
        self._retention = Retention(self.history, folder) if folder else None
        self._origin = time.monotonic() - self.history.elapsed
        self._durations = [run.seconds for run in self.history.runs.values() if run.status == "complete"]
        self._total_seconds = sum(self._durations)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._origin

    @property
    def time_left(self) -> float:
        return (self.settings.search.time or float("inf")) - self.elapsed

    @property
    def has_complete_run(self) -> bool:
        return bool(self._durations)

    @property
    def seconds_per_run(self) -> float:
        return self._total_seconds / max(len(self._durations), 1)

    @property
    def checks(self) -> Checks | None:
        return None if self.settings.training.function else Checks(self._checked_networks, dict(self.history.checks))

    @cached_property
    def _checked_networks(self) -> tuple[Architecture, ...]:
        own = (self.space.candidate(each.backbone, each.attention) for each in self.settings.candidates)
        return tuple(dict.fromkeys([*self.space.with_every_type(), *own])) or (Architecture.of({}, {}),)

    def record_check(self, check: DeviceCheck) -> None:
        """Workers of one kind may check at the same time. The first answer holds for all."""
        if check.device not in self.history.checks:
            self.ledger.append(check)
            if check.without:
                log.warning("%s", check.note)

    def count_start_up(self, seconds: float) -> None:
        self._origin -= seconds

    def seed(self, phase: str, number: int) -> int:
        """Phases draw from separate ranges, so no confirmation seed has played a part in the search."""
        offset = zlib.crc32(str(self.settings.search.seed).encode()) + number
        return _STREAMS[phase] * _SEEDS_PER_STREAM + offset % _SEEDS_PER_STREAM

    def architecture(self, architecture_id: str) -> Architecture:
        return self.history.architectures[architecture_id].architecture

    def register(self, architecture: Architecture, role: str) -> str:
        """Record an architecture in its canonical form, with its cost, and return its id."""
        architecture, point = self.space.locate(architecture)
        if architecture.id not in self.history.architectures:
            backbone, placement = self.space.catalog.unpack(architecture)
            if architecture.plain.id not in self.history.backbones:
                sites = list(backbone.layout.sites)
                if modules := self.settings.space.where.modules:
                    sites += backbone.layout.at_modules(modules)
                self.ledger.append(BackboneRecord(architecture.plain.id, backbone.knobs, sites))
            record = ArchitectureRecord(
                id=architecture.id,
                label=label(backbone, placement),
                role=role if placement or role == "widened" else "plain",
                backbone=architecture.backbone,
                attention=architecture.attention,
                plain_id=architecture.plain.id,
                point=point,
                **self.space.catalog.counts(architecture),  # type: ignore[arg-type]
            )
            self.ledger.append(record)
        return architecture.id

    def start(self, architecture_id: str, phase: PhaseName, seed: int) -> Run:
        run = len(self.history.runs)
        self.ledger.append(Start(run, architecture_id, phase, seed, fold=self._fold(phase, seed)))
        self.on_change()
        return self.history.runs[run]

    def _fold(self, phase: PhaseName, seed: int) -> int:
        """Confirmation seeds take turns over the folds."""
        number = (seed - self.seed(phase, 0)) % _SEEDS_PER_STREAM
        return number % self.history.study.data.folds if phase == "confirm" else 0

    def finish(self, run: int, outcome: Outcome) -> None:
        self.ledger.append(Finish(run=run, elapsed=round(self.elapsed, 3), **vars(outcome)))
        if outcome.status == "complete":
            self._durations.append(outcome.seconds)
            self._total_seconds += outcome.seconds
        if self._retention:
            self._retention.update(self.history.runs[run])
        self.on_change()


class Phase(ABC):
    """Runs of these `names` that an earlier search left unfinished come first."""

    names: tuple[PhaseName, ...]

    def __init__(self, search: Search) -> None:
        self.search, self.history, self.settings = search, search.history, search.settings
        mine = [run for run in self.history.runs.values() if run.phase in self.names]
        self._waiting = deque(self.job(run) for run in mine if run.status in ("unfinished", *MISHAPS))
        self._in_flight: dict[int, Job] = {}
        self._losses: Counter[int] = Counter()
        self._first_asked_at: float | None = None

    @abstractmethod
    def start_next(self) -> Run | None:
        """Record the start of a new run, if there is one to start."""

    @property
    @abstractmethod
    def runs_to_start(self) -> int | None:
        """None if only time limits them."""

    def job(self, run: Run) -> Job:
        return Job(run.run, self.search.architecture(run.id), run.seed, fold=run.fold)

    def finished(self, run: Run) -> None:
        """Learn from a run that has been recorded."""
        return

    @property
    def runs_left(self) -> int | None:
        planned = self.runs_to_start
        return None if planned is None else planned + len(self._waiting) + len(self._in_flight)

    @property
    def is_busy(self) -> bool:
        return bool(self._in_flight)

    @property
    def width(self) -> int | None:
        return self.runs_left

    @property
    def out_of_time(self) -> bool:
        return self.search.time_left <= 0

    def ask(self) -> Job | None:
        if self.out_of_time:
            return None
        self._first_asked_at = self._first_asked_at or self.search.elapsed
        if not self._waiting and (run := self.start_next()):
            self._waiting.append(self.job(run))
        if not self._waiting:
            return None
        job = replace(self._waiting.popleft(), checks=self.search.checks)
        self._in_flight[job.run] = job
        return job

    def keep(self, run: int, progress: Outcome) -> bool:
        return True

    def tell(self, run: int, outcome: Outcome | DeviceCheck) -> None:
        if (job := self._in_flight.pop(run, None)) is None:
            return  # Tune may report a trial twice
        if isinstance(outcome, DeviceCheck):
            self.search.record_check(outcome)
            return self._waiting.appendleft(job)
        if outcome.status == "lost":
            self._losses[run] += 1
            if self._losses[run] <= TRIES_AFTER_A_LOSS:
                return self._waiting.append(job)
            outcome = replace(outcome, error=f"its worker was lost {self._losses[run]} times: {outcome.error}")
        elif outcome.status == "out_of_memory":
            if not job.exclusive:
                return self._waiting.append(replace(job, exclusive=True))
            outcome = replace(outcome, error=f"{outcome.error} {_MEMORY_HINT}")
        if self.search.worker_start_up is None and self._first_asked_at is not None:
            self.search.worker_start_up = max(self.search.elapsed - self._first_asked_at - outcome.seconds, 0)
        self.search.finish(run, outcome)
        self.finished(self.history.runs[run])
        if not self.search.has_complete_run:
            first = [each.status for each in islice(self.history.runs.values(), FAILURES_BEFORE_GIVING_UP)]
            if (
                self.runs_left == 0
                or sum(each in ("failed", "diverged", *MISHAPS) for each in first) == FAILURES_BEFORE_GIVING_UP
            ):
                errors = [each.error for each in self.history.runs.values() if each.error]
                raise StudyError(f"no run has completed, and {len(errors)} have failed. The first: {errors[0]}")


class Retention:
    """One file per architecture, that of its best run on validation: for the fronts, plain backbones and finalists."""

    def __init__(self, history: History, folder: Path) -> None:
        self._history, self._folder = history, folder
        self._accuracies: defaultdict[str, list[float]] = defaultdict(list)
        self._kept: dict[str, Run] = {}
        self._pinned: set[str] = set()
        present = {f"{file.parent.name}/{file.name}" for file in folder.glob("*/*.safetensors")}
        for run in history.runs.values():
            if run.status not in ("unfinished", *MISHAPS) and checkpoint_name(run.run) in present:
                self._remove(checkpoint_name(run.run))
            if run.status == "complete":
                self._note(run, weights_name(run.run) in present)

    def update(self, run: Run) -> None:
        if run.status in MISHAPS:
            return
        self._remove(checkpoint_name(run.run))
        if run.status != "complete":
            self._remove(weights_name(run.run))
            return
        self._note(run, has_weights=not run.fold)
        records = [self._history.architectures[each] for each in self._kept]
        columns = {name: [record.cost(name) for record in records] for name in ("params", "macs")}
        columns["accuracy"] = [fmean(self._accuracies[each]) for each in self._kept]
        for record, rank in zip(records, pareto_ranks(columns, list(columns)), strict=True):
            if rank >= _FRONTS_KEPT and record.id not in self._pinned:
                self._remove(weights_name(self._kept.pop(record.id).run))

    def _note(self, run: Run, has_weights: bool) -> None:
        name = run.id
        self._accuracies[name].append(run.accuracy or 0.0)
        is_plain_baseline = run.phase == "baseline" and not self._history.architectures[name].attention
        if run.phase in ("confirm", "train") or is_plain_baseline:
            self._pinned.add(name)
        if has_weights:
            best, *beaten = sorted(filter(None, (self._kept.get(name), run)), key=lambda each: -(each.accuracy or 0))
            self._kept[name] = best
            for each in beaten:
                self._remove(weights_name(each.run))

    def _remove(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)
