"""What confirmation shows: paired comparisons, with intervals that allow for seeds, images and repeated looks."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from nas_attn.study.records import Finalist, History, Outcome, RoundRecord, Run

MOST_SEEDS = 1000
POWER = 0.8
TYPICAL_DISAGREEMENT = 0.01
"""Before any run: the share of images on which two similar architectures are assumed to differ, whatever the seed."""
_UNSEEN_DISAGREEMENTS = 2
"""Resampling cannot see differences that happen not to occur in a small set, so this many are always allowed for."""


def error_rate(round_number: int, comparisons: int) -> float:
    """The two-sided error rate of one interval. It is 5% for the whole first round.

    Over all rounds the rates add up to 10%, so the chance of ever calling a network better that is not stays under 5%.
    """
    return 0.1 / (round_number * (round_number + 1)) / max(comparisons, 1)


@dataclass(frozen=True)
class Difference:
    """A mean difference in points, and the two sources of its variance."""

    mean: float
    seeds: int
    seed_variance: float
    """Of one seed's difference."""
    image_variance: float
    """What no number of seeds removes."""

    def margin(self, alpha: float, seeds: float | None = None) -> float:
        """Half the interval's width.

        Each source gets its own quantile. Welch's pooled degrees of freedom would trust a few seeds that agree by luck.
        """
        seeds = seeds or self.seeds
        from_seeds = stdtrit(seeds - 1, 1 - alpha / 2) ** 2 * self.seed_variance / seeds
        return math.sqrt(from_seeds + ndtri(1 - alpha / 2) ** 2 * self.image_variance)

    def verdict(self, alpha: float, tolerance: float) -> str:
        margin = self.margin(alpha)
        if abs(self.mean) > margin:
            return "better" if self.mean > 0 else "worse"
        return "equivalent" if abs(self.mean) + margin <= tolerance else "inconclusive"

    def seeds_to_decide(self, alpha: float, tolerance: float) -> int | None:
        """How many seeds would give a verdict if the difference stayed as it is. None if too many or none would."""
        needed = max(abs(self.mean), tolerance - abs(self.mean))
        if self.margin(alpha, MOST_SEEDS) >= needed:
            return None
        return next(seeds for seeds in range(self.seeds + 1, MOST_SEEDS + 2) if self.margin(alpha, seeds) < needed)


def difference(pairs: Sequence[tuple[Outcome, Outcome]], images: int, split: str = "test") -> Difference | None:
    """Compare the first run of each pair with the second, of the same seed. None with fewer than two usable pairs.

    A first run that did not complete scores 0. A second that did not complete drops its pair, so that a failure
    never speaks for the network under test.
    """
    prefix = "test_" if split == "test" else ""
    usable = [(run, reference) for run, reference in pairs if reference.status == "complete"]
    if len(usable) < 2:
        return None
    scores = np.array([[getattr(each, f"{prefix}accuracy") or 0.0 for each in pair] for pair in usable])
    gains = scores[:, 0] - scores[:, 1]
    resampled = [[getattr(each, f"{prefix}resampled") for each in pair] for pair in usable]
    if all(reference for _, reference in resampled):
        covariance = np.cov([np.subtract(run or 0.0, reference) for run, reference in resampled])
        # What two seeds share is the images' part. The diagonal also holds luck that the seeds' spread already counts.
        shared = (covariance.sum() - covariance.trace()) / (len(usable) * (len(usable) - 1))
    else:  # the user's own function gave only scores, so nothing is known about pairing
        shared = sum(mean * abs(100 - mean) for mean in scores.mean(axis=0)) / images
    image_variance = max(shared, 0.0) + _UNSEEN_DISAGREEMENTS * (100 / images) ** 2
    return Difference(float(gains.mean()), len(usable), float(gains.var(ddof=1)), float(image_variance))


def smallest_effect(images: int, comparisons: int) -> float:
    """The gain, in points, that an evaluation set of this size would reveal four times in five with unlimited seeds."""
    variance = 100**2 * (TYPICAL_DISAGREEMENT + _UNSEEN_DISAGREEMENTS / images) / images
    return float(ndtri(1 - error_rate(1, comparisons) / 2) + ndtri(POWER)) * math.sqrt(variance)


def seeds_for(noise: float, images: int, comparisons: int, tolerance: float, most: int) -> int:
    """Enough seeds to reveal a gain of `tolerance`, but no more than leave the images as the larger doubt."""
    floor, alpha = smallest_effect(images, comparisons), error_rate(1, comparisons)
    target = math.sqrt(max(tolerance**2 - floor**2, floor**2))
    for seeds in range(3, most):
        if (stdtrit(seeds - 1, 1 - alpha / 2) + stdtrit(seeds - 1, POWER)) * noise * math.sqrt(2 / seeds) <= target:
            return seeds
    return most


@dataclass(frozen=True)
class Round:
    """A `round` record with the runs that it asked for."""

    record: RoundRecord
    runs: dict[str, list[Run | None]]
    """By architecture, in the order of the round's seeds."""
    images: dict[str, int]

    @property
    def is_finished(self) -> bool:
        return all(run and run.status != "unfinished" for runs in self.runs.values() for run in runs)

    @property
    def alpha(self) -> float:
        return error_rate(self.record.number, self.record.comparisons)

    def difference(self, tested: str, reference: str, split: str) -> Difference | None:
        pairs: Any = list(zip(self.runs[tested], self.runs[reference], strict=True))
        return difference(pairs, self.images[split], split)

    def findings(self, finalist: Finalist) -> dict[str, Any]:
        """The columns of the results table that compare a finalist with its references, on the test split."""
        name, found = finalist.id, dict[str, Any]()
        if finalist.plain != name:
            found |= {"verdict": "inconclusive", "equal_cost_id": finalist.equal_cost}
        for column, reference in finalist.references.items():
            if gain := self.difference(name, reference, "test"):
                margin = gain.margin(self.alpha)
                found |= {column: gain.mean, f"{column}_low": gain.mean - margin, f"{column}_high": gain.mean + margin}
                if column == "gain":
                    found |= self._verdict(gain)
                elif column == "model_gain":
                    found["model_verdict"] = gain.verdict(self.alpha, self.record.tolerance)
        return found

    def mean_on_validation(self, member: str) -> float:
        return float(np.mean([(run and run.accuracy) or 0.0 for run in self.runs[member]]))

    def is_shown_near_best(self, member: str, rivals: Collection[str]) -> bool:
        """Whether, on validation, no rival is ahead by more than the tolerance."""
        for rival in set(rivals) - {member}:
            gap = self.difference(member, rival, "val")
            if gap is None or gap.mean - gap.margin(self.alpha) < -self.record.tolerance:
                return False
        return True

    def _verdict(self, gain: Difference) -> dict[str, Any]:
        record = self.record
        verdict = gain.verdict(self.alpha, record.tolerance)
        if verdict != "inconclusive":
            return {"verdict": verdict, "seeds": gain.seeds}
        needed = gain.seeds_to_decide(error_rate(record.number + 1, record.comparisons), record.tolerance)
        return {"verdict": verdict, "seeds": gain.seeds, "seeds_needed": needed}


def members(finalists: Iterable[Finalist]) -> list[str]:
    return list(
        dict.fromkeys(
            filter(None, (name for each in finalists for name in (each.plain, each.equal_cost, each.model, each.id)))
        )
    )


def rounds(history: History) -> list[Round]:
    runs = {(run.id, run.seed): run for run in history.runs.values() if run.phase == "confirm"}
    return [
        Round(
            record,
            {member: [runs.get((member, seed)) for seed in record.seeds] for member in members(record.finalists)},
            history.study.data.images,
        )
        for record in history.rounds
    ]


def finished_rounds(history: History) -> list[Round]:
    """A round says nothing until all its runs are in: peeking would raise the error rate."""
    return [each for each in rounds(history) if each.is_finished]
