"""What a round of confirmation shows: which finalists win, and which of them are still worth another seed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from nas_attn.analysis.difference import Difference, difference, error_rate
from nas_attn.study.records import Finalist, History, Look, RoundRecord, Run

SAME_COST_WITHIN = 0.05
"""Costs that differ by less than this share count as the same."""
LEAST_CHANCE = 0.15
"""A claim is given up once it is less likely than this to be shown with all the seeds."""


@dataclass(frozen=True)
class Claim:
    """That a finalist's gain over a reference is above `level`."""

    gain: Difference
    level: float
    alpha: float

    @property
    def is_shown(self) -> bool:
        return self.gain.interval(self.alpha)[0] > self.level

    @property
    def is_refuted(self) -> bool:
        return self.gain.interval(self.alpha)[1] < self.level

    def is_open(self, last: Look) -> bool:
        return not self.is_shown and self.gain.chance_to_exceed(self.level, self.alpha, last) >= LEAST_CHANCE


@dataclass(frozen=True)
class Standing:
    """A finalist at one look. A claim is None where there is nothing to compare with."""

    beats_rival: Claim | None
    loses_nothing: Claim | None
    """Against the model as given, within the tolerance."""
    is_cheaper: bool

    @property
    def win(self) -> str | None:
        more_accurate = self.beats_rival and self.beats_rival.is_shown
        if self._may_save and self.loses_nothing and self.loses_nothing.is_shown:
            return "both" if more_accurate else "cheaper"
        return "more_accurate" if more_accurate else None

    @property
    def is_sure_pick(self) -> bool:
        return bool(self.win) and (self.loses_nothing is None or self.loses_nothing.is_shown)

    def is_open(self, last: Look) -> bool:
        """Whether more seeds could still add a win, or make a winner safe to recommend."""
        claims = [self.beats_rival, self.loses_nothing if self._may_save or self.win else None]
        return any(claim.is_open(last) for claim in claims if claim)

    def seeds_to_win(self, alpha: float) -> int | None:
        """The seeds that would show a win if the differences stayed as they are."""
        claims = filter(None, (self.beats_rival, self.loses_nothing if self._may_save else None))
        counts = (claim.gain.seeds_for(claim.gain.mean - claim.level, alpha) for claim in claims)
        return min(filter(None, counts), default=None)

    @property
    def _may_save(self) -> bool:
        # If a plain backbone of its cost does better, then that is the saving.
        return self.is_cheaper and not (self.beats_rival and self.beats_rival.is_refuted)


class Round:
    """A `round` record with its runs. Where each finalist stops follows from those, so no record holds it."""

    def __init__(self, record: RoundRecord, history: History, runs: Mapping[tuple[str, int], Run]) -> None:
        self.record, self._history, self._runs = record, history, runs
        self.alpha = error_rate(record.number, record.comparisons)
        self._next_alpha = error_rate(record.number + 1, record.comparisons)
        self.looks = record.looks or [Look(len(record.seeds))]
        self.members = members(record.finalists)

    @property
    def ends(self) -> dict[str, Look]:
        """The look at which each finalist has stopped."""
        return self._course[0]

    @property
    def missing(self) -> list[tuple[str, int]]:
        """The network and seed of each run that the next look still needs."""
        return self._course[1]

    @property
    def is_finished(self) -> bool:
        return not self.missing

    def runs(self, member: str, look: Look) -> list[Run | None]:
        """None for one that has not ended."""
        return [self._runs.get((member, seed)) for seed in self.record.seeds[: look.seeds]]

    def difference(self, tested: str, reference: str, look: Look, split: str = "test") -> Difference | None:
        pairs: Any = list(zip(self.runs(tested, look), self.runs(reference, look), strict=True))
        if not all(map(all, pairs)):
            return None
        found = difference(pairs, self._history.study.data, split)
        return found and replace(found, share=look.share)

    def standing(self, finalist: Finalist, look: Look) -> Standing:
        def claim(reference: str | None, level: float) -> Claim | None:
            gain = self.difference(finalist.id, reference, look) if reference and reference != finalist.id else None
            return Claim(gain, level, self.alpha) if gain else None

        given = self._history.given
        model = given.id if given and given.id in finalist.references.values() else None
        is_cheaper = bool(model and self._is_cheaper(finalist.id, model))
        return Standing(claim(finalist.equal_cost or model, 0.0), claim(model, -self.record.tolerance), is_cheaper)

    def findings(self, finalist: Finalist) -> dict[str, Any]:
        """The columns of the results table that compare a finalist with its references, on the test split."""
        name, look, tolerance = finalist.id, self.ends[finalist.id], self.record.tolerance
        standing = self.standing(finalist, look)
        found: dict[str, Any] = {
            "win": standing.win,
            "seeds_to_win": None if standing.win else standing.seeds_to_win(self._next_alpha),
        }
        if finalist.plain != name:
            found |= {"verdict": "inconclusive", "equal_cost_id": finalist.equal_cost}
        references = finalist.references | {"gate_gain": self._history.ablations.get(name, "")}
        for column, reference in references.items():
            if gain := self.difference(name, reference, look):
                (low, high), verdict = gain.interval(self.alpha), gain.verdict(self.alpha, tolerance)
                found |= {column: gain.mean, f"{column}_low": low, f"{column}_high": high}
                found.setdefault("seeds", gain.seeds)
                if column in ("gain", "model_gain"):
                    found[column.replace("gain", "verdict")] = verdict
                if column == "gain" and verdict == "inconclusive":
                    found["seeds_needed"] = gain.seeds_to_decide(self._next_alpha, tolerance)
        return found

    def seeds_to_decide(self, name: str) -> int | None:
        """The seeds that would settle a finalist against its rival, if the difference stayed as it is."""
        finalist = next(each for each in self.record.finalists if each.id == name)
        claim = self.standing(finalist, self.ends[name]).beats_rival
        return claim.gain.seeds_to_decide(self._next_alpha, self.record.tolerance) if claim else None

    @cached_property
    def _course(self) -> tuple[dict[str, Look], list[tuple[str, int]]]:
        ends: dict[str, Look] = {}
        going, sure = self.record.finalists, []
        for look in self.looks:
            wanted = [(name, seed) for seed in self.record.seeds[: look.seeds] for name in members(going)]
            if missing := [each for each in wanted if each not in self._runs]:
                return ends, missing
            standings = {each.id: self.standing(each, look) for each in going}
            sure += [(name, look) for name, standing in standings.items() if standing.is_sure_pick]
            for name, standing in standings.items():
                is_passed = any(self._settles(winner, name, then) for winner, then in sure if winner != name)
                if look == self.looks[-1] or not standing.is_open(self.looks[-1]) or is_passed:
                    ends[name] = look
            going = [each for each in going if each.id not in ends]
        return ends, []

    def _settles(self, winner: str, other: str, look: Look) -> bool:
        """Whether the winner would be recommended even if the other won too. A user's candidate is judged in full."""
        if any(each.id == other and each.role == "candidate" for each in self.record.finalists):
            return False
        lead = self.difference(other, winner, look, "val")
        return not self._is_cheaper(other, winner) and (lead is None or lead.mean <= self.record.tolerance)

    def _is_cheaper(self, name: str, than: str) -> bool:
        cost, records = self._history.study.settings.cost, self._history.architectures
        return records[name].cost(cost) < (1 - SAME_COST_WITHIN) * records[than].cost(cost)


def members(finalists: Iterable[Finalist]) -> list[str]:
    named = (name for each in finalists for name in (each.plain, each.equal_cost, each.model, each.id))
    return list(dict.fromkeys(filter(None, named)))


def rounds(history: History) -> list[Round]:
    ended = (run for run in history.runs.values() if run.phase == "confirm" and run.status != "unfinished")
    runs = {(run.id, run.seed): run for run in ended}
    return [Round(record, history, runs) for record in history.rounds]


def finished_rounds(history: History) -> list[Round]:
    """A round says nothing until it has ended: looks that were not planned would raise the error rate."""
    return [each for each in rounds(history) if each.is_finished]
