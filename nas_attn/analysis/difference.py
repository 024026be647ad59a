"""The paired difference between two networks, with an interval that allows for seeds, images and repeated looks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from nas_attn.study.records import DataSummary, Look, Outcome

MOST_SEEDS = 1000
MOST_LOOKS, _FIRST_LOOK = 9, 3
_LAST_SHARE = 0.55
"""Looks share their seeds, so their shares may add up to more than 1. A test simulates the rate that they spend."""
_EVIDENCE = ("complete", "diverged")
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
    share: float = 1.0
    """That of the look at which it was taken."""
    groups: float = math.inf
    """The independent units behind `image_variance`."""

    def at(self, look: Look) -> "Difference":
        """What the look would show if the mean and the variances stayed as they are."""
        return replace(self, seeds=look.seeds, share=look.share)

    def margin(self, alpha: float) -> float:
        """Half the interval's width.

        Each source gets its own quantile. Welch's pooled degrees of freedom would trust a few seeds that agree by luck.
        The images are the same at every look, so only the seeds' part pays for looking often.
        """
        from_seeds = stdtrit(self.seeds - 1, 1 - self.share * alpha / 2) ** 2 * self.seed_variance / self.seeds
        if self.groups < 2:
            return math.inf
        return math.sqrt(from_seeds + stdtrit(self.groups - 1, 1 - alpha / 2) ** 2 * self.image_variance)

    def interval(self, alpha: float) -> tuple[float, float]:
        margin = self.margin(alpha)
        return max(self.mean - margin, -100.0), min(self.mean + margin, 100.0)

    def verdict(self, alpha: float, tolerance: float) -> str:
        margin = self.margin(alpha)
        if abs(self.mean) > margin:
            return "better" if self.mean > 0 else "worse"
        return "equivalent" if abs(self.mean) + margin <= tolerance else "inconclusive"

    def chance_to_exceed(self, level: float, alpha: float, last: Look) -> float:
        """The chance that the interval will lie above `level` at the last look, given the seeds so far."""
        drift = math.sqrt(self.seed_variance * max(1 / self.seeds - 1 / last.seeds, 0))
        return float(stdtr(self.seeds - 1, (self.mean - level - self.at(last).margin(alpha)) / max(drift, 1e-9)))

    def seeds_to_decide(self, alpha: float, tolerance: float) -> int | None:
        """How many seeds would give a verdict if the difference stayed as it is."""
        return self.seeds_for(max(abs(self.mean), tolerance - abs(self.mean)), alpha)

    def seeds_for(self, margin: float, alpha: float) -> int | None:
        """How many seeds would bring the margin below this one. None if too many or none would."""
        if self.at(Look(MOST_SEEDS)).margin(alpha) >= margin:
            return None
        return next(n for n in range(self.seeds + 1, MOST_SEEDS + 2) if self.at(Look(n)).margin(alpha) < margin)


def difference(pairs: Sequence[tuple[Outcome, Outcome]], data: DataSummary, split: str = "test") -> Difference | None:
    """Compare the first run of each pair with the second, of the same seed. None with fewer than two usable pairs.

    The pairs are those of the first confirmation seeds, in order. A first run that diverged scores 0. Any other run
    that did not complete drops its pair: it is no evidence, and must never speak for the network under test.
    """
    prefix, count = ("test_", data.folds) if split == "test" else ("", 1)
    kept = [at for at, (run, other) in enumerate(pairs) if run.status in _EVIDENCE and other.status == "complete"]
    if len(kept) < 2:
        return None
    usable, folds = [pairs[at] for at in kept], np.array(kept) % count
    scores = np.array([[getattr(each, f"{prefix}accuracy") or 0.0 for each in pair] for pair in usable])
    gains = scores[:, 0] - scores[:, 1]
    if split == "test":
        images, groups = (data.tested(unit, len(set(folds))) for unit in ("images", "groups"))
    else:
        images, groups = data.images[split], data.groups.get(split, data.images[split])
    resampled = [[getattr(each, f"{prefix}resampled") for each in pair] for pair in usable]
    if all(reference for _, reference in resampled):
        covariance = np.cov([np.subtract(run or 0.0, reference) for run, reference in resampled])
        covariance *= folds[:, None] == folds
        # What two seeds share is the images' part. The diagonal also holds luck that the seeds' spread already counts.
        shared = (covariance.sum() - covariance.trace()) / (len(usable) * (len(usable) - 1))
        if data.groups:  # a bootstrap of few groups understates their spread
            shared *= groups / max(groups - len(set(folds)), 1)
    else:  # the user's own function gave only scores, so nothing is known about pairing
        shared = sum(mean * abs(100 - mean) for mean in scores.mean(axis=0)) / groups
    image_variance = max(shared, 0.0) + _UNSEEN_DISAGREEMENTS * (100 / images) ** 2 + _overlap(gains, folds, count)
    units = groups if data.groups else math.inf
    return Difference(float(gains.mean()), len(usable), float(gains.var(ddof=1)), float(image_variance), groups=units)


def _overlap(gains: np.ndarray, folds: np.ndarray, count: int) -> float:
    """Nadeau and Bengio's allowance for overlapping training sets: the folds' variance × test size / training size."""
    means = [gains[folds == fold].mean() for fold in set(folds)]
    return float(np.var(means, ddof=1)) / (count - 1) if len(means) > 1 else 0.0


def margin_of_mean(deviation: Any, runs: Any) -> Any:
    """Half the width of Student's 95% interval, for numbers or columns."""
    return stdtrit(np.maximum(runs - 1, 1), 0.975) * deviation / np.sqrt(runs)


def typical_image_variance(images: int) -> float:
    return 100**2 * (TYPICAL_DISAGREEMENT + _UNSEEN_DISAGREEMENTS / images) / images


def smallest_effect(images: int, comparisons: int, folds: int = 1) -> float:
    """The gain, in points, that an evaluation set of this size would reveal four times in five with unlimited seeds."""
    overlap = folds / (folds - 1) if folds > 1 else 0  # what `_overlap` adds where only the images' luck differs
    deviation = math.sqrt((1 + overlap) * typical_image_variance(images))
    return float(ndtri(1 - error_rate(1, comparisons) / 2) + ndtri(POWER)) * deviation


def looks_up_to(most: int, step: int, folds: int = 1) -> list[Look]:
    """Up to `MOST_LOOKS` looks, on average at least `step` seeds apart, and after whole turns of the folds.

    Early ones are strict, so that the last loses little power.
    """
    first = max(_FIRST_LOOK, step, folds)
    count = min(max(most - first, 0) // max(step, folds) + 1, MOST_LOOKS)
    if count == 1:
        return [Look(most)]
    counts = sorted({min(math.ceil(round(seeds) / folds) * folds, most) for seeds in np.geomspace(first, most, count)})
    return [Look(seeds, round(_LAST_SHARE * (seeds / most) ** 3, 6)) for seeds in counts]
