"""The first phase: baselines, then the sampler's trials."""

from collections import deque

import numpy as np

from nas_attn.search.baselines import baselines
from nas_attn.search.books import Books
from nas_attn.search.estimates import record_estimates
from nas_attn.search.finalists import most_confirmation_runs
from nas_attn.search.halving import Halving
from nas_attn.search.phase import Phase
from nas_attn.search.proposer import Proposer
from nas_attn.study.job import Progress
from nas_attn.study.ledger import Record

TIME_SHARE_FOR_CONFIRMATION = 0.4
_REFRESH_AFTER_SECONDS, _REFRESH_AFTER_GROWTH = 60, 1.25


class Exploration(Phase):
    names = ("baseline", "search")

    def __init__(self, books: Books) -> None:
        super().__init__(books)
        search = self.settings.search
        self._proposer = Proposer(books.space, search.sampler, search.seed)
        self._halving = Halving(self.history.study["rungs"], self.settings.costs)
        self._trials = self._ended = 0
        self._exhausted = False
        self._refreshed_at = books.elapsed
        for event, number in self.history.order:
            run = self.history.runs[number]
            if run["phase"] in self.names:
                self._begun(run) if event == "start" else self._learn(run)
        started = {run["id"] for run in self.history.runs.values() if run["phase"] == "baseline"}
        wanted = baselines(books.space, search.most_trials)
        self._baselines = deque(each for each in wanted if each.id not in started)

    @property
    def runs_to_start(self) -> int | None:
        most = self.settings.search.most_trials
        if self._exhausted or not self._has_time():
            return 0
        return None if most is None else len(self._baselines) + max(most - self._trials, 0)

    def start_next(self) -> Record | None:
        if self.runs_to_start == 0:
            return None
        if self._baselines:
            run = self.books.start(self.books.register(self._baselines.popleft(), "everywhere"), "baseline")
            self._begun(run)
            return run
        point = self._proposer.ask(len(self.history.runs))
        if point is None:
            self._exhausted = True
            return None
        self._trials += 1
        return self.books.start(self.books.register(self.books.space.architecture(point), "search"), "search")

    def keep(self, run: int, progress: Progress) -> bool:
        record = self.history.runs[run]
        if not self.history.study["rungs"] or not self._point(record):
            return True
        return self._halving.keep(run, progress.curve, self._costs(record)) or record["phase"] == "baseline"

    def finished(self, run: Record) -> None:
        self._learn(run)
        # For reports drawn meanwhile. Growing intervals keep the ledger's size proportional to the runs.
        is_stale = self._ended > _REFRESH_AFTER_GROWTH * self.history.estimates.get("runs", 0)
        if is_stale and self.books.elapsed - self._refreshed_at > _REFRESH_AFTER_SECONDS:
            record_estimates(self.books)
            self._refreshed_at = self.books.elapsed

    def _begun(self, run: Record) -> None:
        self._trials += run["phase"] == "search"
        if point := self._point(run):
            self._proposer.begin(run["run"], point)

    def _learn(self, run: Record) -> None:
        if self._point(run):
            self._ended += run["status"] == "complete"
            self._proposer.tell(run["run"], run["status"], run["accuracy"])
            if self.history.study["rungs"]:
                self._halving.note(run["run"], run["curve"], self._costs(run))

    def _point(self, run: Record) -> tuple[int, ...]:
        return tuple(self.history.architectures[run["id"]]["point"] or ())

    def _costs(self, run: Record) -> list[float]:
        return self.books.space.costs(np.array([self._point(run)]))[0, : len(self.settings.costs)].tolist()

    def _has_time(self) -> bool:
        books, budget = self.books, self.settings.search.time
        if budget is None or not self.history.runs:
            return True
        confirming = most_confirmation_runs(self.settings) * books.seconds_per_run / books.slots()
        # A new run may have to wait for a slot as long as it then trains.
        return books.time_left > 2 * books.seconds_per_run + min(confirming, TIME_SHARE_FOR_CONFIRMATION * budget)
