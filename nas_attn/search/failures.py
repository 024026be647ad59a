"""Telling runs that fail by chance from choices that always fail."""

import numpy as np

from nas_attn.analysis.features import Features
from nas_attn.search.candidates import as_array
from nas_attn.space.domain import Point

LATEST_RUNS = 1000


class Suspects:
    """The traits (a type, a type at a site, a knob's value, ...) to avoid in one suggestion.

    The trait that best explains the failures is blamed, then the best for the rest, and so on. Each is avoided with the
    posterior probability that it fails more often than not, so one that was blamed wrongly gets another chance.
    """

    def __init__(self, features: Features, outcomes: list[tuple[Point, bool]], rng: np.random.Generator) -> None:
        """`outcomes` holds each finished run's point, and whether it failed."""
        self._features = features
        self._traits: list[int] = []
        outcomes = outcomes[-LATEST_RUNS:]
        failed = np.array([failure for _, failure in outcomes], dtype=bool)
        if failed.sum() < 2:
            return
        traits = features.traits(as_array(features.domain, [point for point, _ in outcomes]))
        successes, unexplained = traits[~failed].sum(axis=0), traits[failed]
        while (failures := unexplained.sum(axis=0)).max(initial=0) >= 2:
            worst = np.argmax(failures / (failures + successes + 2) + 1e-9 * rng.random(len(failures)))
            if failures[worst] <= max(1, successes[worst]):
                break
            if rng.beta(failures[worst], successes[worst] + 2) > 0.5:
                self._traits.append(int(worst))
            unexplained = unexplained[~unexplained[:, worst]]

    def cleared(self, points: list[Point]) -> list[Point]:
        """The points that have none of the traits."""
        if not self._traits or not points:
            return points
        suspect = self._features.traits(as_array(self._features.domain, points))[:, self._traits].any(axis=1)
        return [points[at] for at in np.flatnonzero(~suspect)]
