"""A phase of a search as a queue of jobs, with its retries."""

from abc import ABC, abstractmethod
from collections import Counter, deque
from dataclasses import replace
from itertools import islice

from nas_attn.errors import StudyError
from nas_attn.search.books import Books
from nas_attn.study.job import Job, Outcome, Progress
from nas_attn.study.ledger import Record

TRIES_AFTER_A_LOSS = 3
FAILURES_BEFORE_GIVING_UP = 3
_MEMORY_HINT = "It had the GPU to itself. Halve training.batch_size and double training.accumulate, in a new study."


class Phase(ABC):
    """Runs of these `names` that an earlier search left unfinished come first."""

    names: tuple[str, ...]

    def __init__(self, books: Books) -> None:
        self.books, self.history, self.settings = books, books.history, books.settings
        mine = [run for run in self.history.runs.values() if run["phase"] in self.names]
        self._waiting = deque(self.job(run) for run in mine if run["status"] == "unfinished")
        self._in_flight: dict[int, Job] = {}
        self._losses: Counter[int] = Counter()
        self._first_asked_at: float | None = None

    @abstractmethod
    def start_next(self) -> Record | None:
        """Record the start of a new run, if there is one to start."""

    @property
    @abstractmethod
    def runs_to_start(self) -> int | None:
        """None if only time limits them."""

    def job(self, run: Record) -> Job:
        return Job(run["run"], self.books.architecture(run["id"]), run["seed"])

    def finished(self, run: Record) -> None:
        """Learn from a run that has been recorded."""
        return

    @property
    def runs_left(self) -> int | None:
        planned = self.runs_to_start
        return None if planned is None else planned + len(self._waiting) + len(self._in_flight)

    @property
    def out_of_time(self) -> bool:
        return self.books.time_left <= 0

    def ask(self) -> Job | None:
        if self.out_of_time:
            return None
        self._first_asked_at = self._first_asked_at or self.books.elapsed
        if not self._waiting and (run := self.start_next()):
            self._waiting.append(self.job(run))
        if not self._waiting:
            return None
        job = self._waiting.popleft()
        self._in_flight[job.run] = job
        return job

    def keep(self, run: int, progress: Progress) -> bool:
        return True

    def tell(self, run: int, outcome: Outcome) -> None:
        if (job := self._in_flight.pop(run, None)) is None:
            return  # Tune may report a trial twice
        if outcome.status == "lost":
            self._losses[run] += 1
            if self._losses[run] <= TRIES_AFTER_A_LOSS:
                return self._waiting.append(job)
            outcome = replace(
                outcome, status="failed", error=f"its worker was lost {self._losses[run]} times: {outcome.error}"
            )
        elif outcome.status == "out_of_memory":
            if not job.exclusive:
                return self._waiting.append(replace(job, exclusive=True))
            outcome = replace(outcome, status="failed", error=f"{outcome.error} {_MEMORY_HINT}")
        if self.books.worker_start_up is None and self._first_asked_at is not None:
            self.books.worker_start_up = max(self.books.elapsed - self._first_asked_at - outcome.seconds, 0)
        self.books.finish(run, outcome)
        self.finished(self.history.runs[run])
        if not self.books.has_complete_run:
            first = [each["status"] for each in islice(self.history.runs.values(), FAILURES_BEFORE_GIVING_UP)]
            if self.runs_left == 0 or first.count("failed") + first.count("diverged") == FAILURES_BEFORE_GIVING_UP:
                errors = [each["error"] for each in self.history.runs.values() if each.get("error")]
                raise StudyError(f"no run has completed, and {len(errors)} have failed. The first: {errors[0]}")
