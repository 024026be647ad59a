"""Phases that train given architectures on given seeds and read the test split: confirmation, and `train`."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from nas_attn.analysis.confirmation import members
from nas_attn.search.books import Books
from nas_attn.search.phase import Phase
from nas_attn.study.job import Job
from nas_attn.study.ledger import Record


class Retraining(Phase):
    def __init__(self, books: Books, name: str, architectures: Sequence[str], seeds: Sequence[int]) -> None:
        self.names, self._first_seed = (name,), seeds[0]
        super().__init__(books)
        begun = {(run["id"], run["seed"]) for run in self.history.runs.values() if run["phase"] == name}
        self._to_start = deque((each, seed) for seed in seeds for each in architectures if (each, seed) not in begun)

    @classmethod
    def of_round(cls, books: Books, record: Record) -> "Retraining":
        return cls(books, "confirm", members(record), record["seeds"])

    @property
    def runs_to_start(self) -> int:
        return len(self._to_start)

    def start_next(self) -> Record | None:
        if not self._to_start:
            return None
        architecture_id, seed = self._to_start.popleft()
        return self.books.start(architecture_id, self.names[0], seed)

    def job(self, run: Record) -> Job:
        train_on = self.history.study["train_on"]
        return replace(super().job(run), test=True, inspect=run["seed"] == self._first_seed, train_on=train_on)
