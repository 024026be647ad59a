"""What a study's finished rounds of confirmation show."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from nas_attn.analysis.verdicts import Difference, difference, error_rate
from nas_attn.study.ledger import History, Record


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
        """The columns of the results table that compare a finalist with its plain backbones, on the test split."""
        found: dict[str, Any] = {}
        for reference, column in ((finalist["plain"], "gain"), (finalist["equal_cost"], "equal_cost_gain")):
            if reference not in (None, finalist["id"]) and (gain := self.difference(finalist["id"], reference, "test")):
                margin = gain.margin(self.alpha)
                found |= {column: gain.mean, f"{column}_low": gain.mean - margin, f"{column}_high": gain.mean + margin}
                if column == "gain":
                    found |= self._verdict(gain)
        if finalist["plain"] != finalist["id"]:
            found = {"verdict": "inconclusive", "equal_cost_id": finalist["equal_cost"]} | found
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
    named = (finalist[key] for finalist in record["finalists"] for key in ("plain", "id", "equal_cost"))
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
