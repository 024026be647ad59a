"""What one more run is expected to add to the front of accuracy against cost."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtr

from nas_attn.analysis.kernel import Floats
from nas_attn.analysis.surrogate import Surrogate
from nas_attn.space.domain import Point, Points

BUDGETS = 32
CHEAPEST_SHARE = 0.05
RIVALS, NEWCOMERS = 32, 48
OUTCOMES, CHANCES = hermegauss(7)


class Budgets:
    """Evenly spaced cost limits, from the cheap end of a sample of the space to its dear end.

    With several costs, the limits follow a random curve between those ends, so that successive suggestions cover
    every trade-off between the costs.
    """

    def __init__(self, costs: Floats, rng: np.random.Generator) -> None:
        low, high = np.quantile(costs, CHEAPEST_SHARE, axis=0), costs.max(axis=0)
        bends = rng.standard_normal(costs.shape[1:])
        steps = (np.arange(BUDGETS - 1) + rng.random()) / BUDGETS
        self._limits = low + (high - low) * steps[:, None] ** np.exp(bends - bends.mean())

    def first(self, costs: Floats) -> Points:
        """The first budget that affords each row of costs. The last affords everything."""
        return np.max([np.searchsorted(*pair) for pair in zip(self._limits.T, costs.T, strict=True)], axis=0)


def front(means: Floats, budgets: Points) -> Floats:
    """The best mean within each budget. Where nothing is affordable, it is a little below the worst."""
    best = np.full(BUDGETS, means.min() - 1)
    np.maximum.at(best, budgets, means)
    return np.maximum.accumulate(best)


def promise(means: Floats, deviations: Floats, budgets: Points, best: Floats) -> Floats:
    """The expected improvement on the front `best`, summed over the budgets that afford each point."""
    levels, level = np.unique(best, return_inverse=True)
    spans = np.cumsum((level[:, None] == np.arange(len(levels)))[::-1], axis=0)[::-1]
    deviations = np.maximum(deviations, 1e-9)
    z = (means[:, None] - levels) / deviations[:, None]
    return deviations * ((z * ndtr(z) + np.exp(-z * z / 2) / (2 * np.pi) ** 0.5) * spans[budgets]).sum(axis=1)


def knowledge_gradient(means: Floats, shifts: Floats, budgets: Points, trained: int) -> Floats:
    """The expected height of the front after one more run of each point, up to a constant.

    `shifts[i, j]` is how far the estimate of point i moves if the next run of point j scores one deviation more than
    expected. The first `trained` points have been run. A run moves the estimates of all of them, and puts its own point
    among them. So a repeat is valued in the same way as a new point.
    """
    surprise = OUTCOMES[:, None]
    heights = np.full((BUDGETS, len(OUTCOMES), len(means)), means[:trained].min() - 1)
    for rival in range(trained):
        level = heights[budgets[rival]]
        np.maximum(level, means[rival] + shifts[rival] * surprise, out=level)
    own = budgets, slice(None), np.arange(len(means))
    heights[own] = np.maximum(heights[own], (means + np.diag(shifts) * surprise).T)
    for budget in range(1, BUDGETS):
        np.maximum(heights[budget], heights[budget - 1], out=heights[budget])
    return CHANCES @ heights.mean(axis=0) / CHANCES.sum()


class Options:
    """The points considered for one suggestion. A cheap score shortlists them, and the knowledge gradient decides."""

    def __init__(self, model: Surrogate, budgets: Budgets, tried: list[Point], others: list[Point]) -> None:
        self._model, self._budgets, self._tried = model, budgets, len(tried)
        self._points = list(dict.fromkeys(tried + others))
        self._rows, self._first, means, deviations = self._assess(self._points)
        self._front = front(means[: len(tried)], self._first[: len(tried)])
        self._lead = (means - self._front[self._first])[: len(tried)]
        self._promise = promise(means, deviations, self._first, self._front)

    def _assess(self, points: list[Point]) -> tuple[Floats, Points, Floats, Floats]:
        array = np.array(points, dtype=np.int64)
        rows = self._model.rows(array)
        means, deviations = self._model.process.predict(rows, return_std=True)
        return rows, self._budgets.first(self._model.domain.costs(array)), means, deviations

    def add(self, points: list[Point]) -> None:
        known = set(self._points)
        if new := [point for point in points if point not in known]:
            rows, first, means, deviations = self._assess(new)
            self._points += new
            self._rows, self._first = np.concatenate([self._rows, rows]), np.append(self._first, first)
            self._promise = np.append(self._promise, promise(means, deviations, first, self._front))

    def most_promising(self, count: int) -> list[Point]:
        return [self._points[at] for at in np.argsort(-self._promise, kind="stable")[:count]]

    def shortlist(self, next_seed: Callable[[Point], int]) -> list[Point]:
        """The tried points nearest the front and the most promising new ones, the most valuable run first."""
        rivals = np.argsort(-self._lead, kind="stable")[:RIVALS]
        kept = np.append(rivals, self._tried + np.argsort(-self._promise[self._tried :], kind="stable")[:NEWCOMERS])
        count, runs = len(kept), self._rows[kept]
        runs[:, -2] = [next_seed(self._points[at]) for at in kept]
        means, covariance = self._model.process.predict(np.concatenate([self._rows[kept], runs]), return_cov=True)
        shifts = covariance[:count, count:] / np.sqrt(np.diag(covariance)[count:] + self._model.variances[-1])
        gains = knowledge_gradient(means[:count], shifts, self._first[kept], len(rivals))
        # Where no single run could change the front, the gains tie, and the most promising new point goes first.
        order = np.lexsort([-self._promise[kept], kept < self._tried, (gains.max() - gains).round(5)])
        return [self._points[at] for at in kept[order]]
