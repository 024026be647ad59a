"""What a study's finished rounds of confirmation show."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from nas_attn.analysis.verdicts import Difference, difference, error_rate
from nas_attn.study.ledger import History, Record

REFERENCES = {"plain": "gain", "equal_cost": "equal_cost_gain", "model": "model_gain"}
"""What a finalist is compared with, and the column of each difference."""


@dataclass(frozen=True)
class Round:
    """A `round` record with the runs that it asked for."""

    record: Record
    runs: dict[str, list[Record | None]]
    """By architecture, in the order of the round's seeds."""
    images: dict[str, int]

    @property
    def is_finished(self) -> bool:
        return all(run and run["status"] != "unfinished" for runs in self.runs.values() for run in runs)

    @property
    def alpha(self) -> float:
        return error_rate(self.record["number"], self.record["comparisons"])

    def difference(self, tested: str, reference: str, split: str) -> Difference | None:
        pairs: Any = list(zip(self.runs[tested], self.runs[reference], strict=True))
        return difference(pairs, self.images[split], split)

    def findings(self, finalist: Record) -> dict[str, Any]:
        """The columns of the results table that compare a finalist with its references, on the test split."""
        name, found = finalist["id"], dict[str, Any]()
        if finalist["plain"] != name:
            found |= {"verdict": "inconclusive", "equal_cost_id": finalist["equal_cost"]}
        for key, column in REFERENCES.items():
            if finalist.get(key) not in (None, name) and (gain := self.difference(name, finalist[key], "test")):
                margin = gain.margin(self.alpha)
                found |= {column: gain.mean, f"{column}_low": gain.mean - margin, f"{column}_high": gain.mean + margin}
                if key == "plain":
                    found |= self._verdict(gain)
                elif key == "model":
                    found["model_verdict"] = gain.verdict(self.alpha, self.record["tolerance"])
        return found

    def mean_on_validation(self, member: str) -> float:
        return float(np.mean([(run or {}).get("accuracy") or 0.0 for run in self.runs[member]]))

    def is_shown_near_best(self, member: str, rivals: Collection[str]) -> bool:
        """Whether, on validation, no rival is ahead by more than the tolerance."""
        for rival in set(rivals) - {member}:
            gap = self.difference(member, rival, "val")
            if gap is None or gap.mean - gap.margin(self.alpha) < -self.record["tolerance"]:
                return False
        return True

    def _verdict(self, gain: Difference) -> dict[str, Any]:
        record = self.record
        verdict = gain.verdict(self.alpha, record["tolerance"])
        if verdict != "inconclusive":
            return {"verdict": verdict, "seeds": gain.seeds}
        needed = gain.seeds_to_decide(error_rate(record["number"] + 1, record["comparisons"]), record["tolerance"])
        return {"verdict": verdict, "seeds": gain.seeds, "seeds_needed": needed}


def members(record: Record) -> list[str]:
    named = (finalist.get(key) for finalist in record["finalists"] for key in (*REFERENCES, "id"))
    return list(dict.fromkeys(filter(None, named)))


def rounds(history: History) -> list[Round]:
    runs = {(run["id"], run["seed"]): run for run in history.runs.values() if run["phase"] == "confirm"}
    return [
        Round(
            record,
            {member: [runs.get((member, seed)) for seed in record["seeds"]] for member in members(record)},
            history.study["data"]["images"],
        )
        for record in history.rounds
    ]


def finished_rounds(history: History) -> list[Round]:
    """A round says nothing until all its runs are in: peeking would raise the error rate."""
    return [each for each in rounds(history) if each.is_finished]
