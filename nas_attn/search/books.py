"""Bookkeeping that every phase of a search shares: architectures, runs and their weights."""

import time
import zlib
from collections.abc import Callable
from pathlib import Path

from nas_attn.search.retention import Retention
from nas_attn.space.architecture import Architecture
from nas_attn.space.labels import label
from nas_attn.space.space import Space
from nas_attn.study.job import Outcome
from nas_attn.study.ledger import Ledger, Record
from nas_attn.study.settings import Settings

_STREAMS = {"baseline": 0, "search": 0, "confirm": 1, "train": 2}
_SEEDS_PER_STREAM = 2**29


class Books:
    """`slots` says how many runs can train at once, and `on_change` is called after each record of a run."""

    def __init__(self, settings: Settings, space: Space, ledger: Ledger, folder: Path | None = None) -> None:
        self.settings, self.space, self.ledger = settings, space, ledger
        self.history = ledger.history
        self.slots: Callable[[], int] = lambda: 1
        self.on_change: Callable[[], None] = lambda: None
        self.worker_start_up: float | None = None
        self._retention = Retention(self.history, folder) if folder else None
        self._origin = time.monotonic() - self.history.elapsed
        self._durations = [run["seconds"] for run in self.history.runs.values() if run["status"] == "complete"]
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

    def count_start_up(self, seconds: float) -> None:
        self._origin -= seconds

    def seed(self, phase: str, number: int) -> int:
        """Phases draw from separate ranges, so no confirmation seed has played a part in the search."""
        offset = zlib.crc32(str(self.settings.search.seed).encode()) + number
        return _STREAMS[phase] * _SEEDS_PER_STREAM + offset % _SEEDS_PER_STREAM

    def architecture(self, architecture_id: str) -> Architecture:
        record = self.history.architectures[architecture_id]
        return Architecture.of(record["backbone"], record["attention"])

    def register(self, architecture: Architecture, role: str) -> str:
        """Record an architecture in its canonical form, with its cost, and return its id."""
        architecture, point = self.space.locate(architecture)
        if architecture.id not in self.history.architectures:
            backbone, placement = self.space.catalog.unpack(architecture)
            if architecture.plain.id not in self.history.backbones:
                sites = [vars(site) for site in backbone.layout.sites]
                if modules := self.settings.space.where.modules:
                    sites += [vars(site) for site in backbone.layout.at_modules(modules)]
                self.ledger.append("backbone", id=architecture.plain.id, knobs=backbone.knobs, sites=sites)
            self.ledger.append(
                "architecture",
                id=architecture.id,
                label=label(backbone, placement),
                role=role if placement or role == "widened" else "plain",
                backbone=architecture.backbone,
                attention=architecture.attention,
                plain_id=architecture.plain.id,
                point=point,
                **self.space.catalog.counts(architecture),
            )
        return architecture.id

    def start(self, architecture_id: str, phase: str, seed: int | None = None) -> Record:
        run = len(self.history.runs)
        seed = self.seed(phase, run) if seed is None else seed
        self.ledger.append("start", run=run, id=architecture_id, phase=phase, seed=seed)
        self.on_change()
        return self.history.runs[run]

    def finish(self, run: int, outcome: Outcome) -> None:
        self.ledger.append("finish", run=run, elapsed=round(self.elapsed, 3), **vars(outcome))
        if outcome.status == "complete":
            self._durations.append(outcome.seconds)
            self._total_seconds += outcome.seconds
        if self._retention:
            self._retention.update(self.history.runs[run])
        self.on_change()
