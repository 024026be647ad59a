"""What one more run is expected to add to the front of accuracy against cost."""

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtr

from nas_attn.analysis.features import Floats
from nas_attn.space.domain import Points

BUDGETS = 32
CHEAPEST_SHARE = 0.05
NOISE_SHARE = 1.0
OUTCOMES, CHANCES = hermegauss(7)


class Budgets:
    """Evenly spaced cost limits, from the cheap end of a sample of the space to its dear end.

    With several costs, the limits follow a random curve between those ends, so that successive suggestions cover
    every trade-off between the costs.
    """

    def __init__(self, costs: Floats, rng: np.random.Generator) -> None:
        low, high = np.quantile(costs, CHEAPEST_SHARE, axis=0), costs.max(axis=0)
        bends = rng.normal(size=costs.shape[1])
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


def knowledge_gradient(means: Floats, covariance: Floats, budgets: Points, trained: int, noise: float) -> Floats:
    """The expected height of the front after one more run of each point, up to a constant.

    The first `trained` points have been run. A run moves the estimates of all of them, and puts its own point among
    them. So a repeat is valued in the same way as a new point.
    """
    variances = np.diag(covariance)
    surprise = OUTCOMES[:, None] / np.sqrt(variances + NOISE_SHARE * noise)
    heights = np.full((BUDGETS, *surprise.shape), means[:trained].min() - 1)
    for rival in range(trained):
        level = heights[budgets[rival]]
        np.maximum(level, means[rival] + covariance[rival] * surprise, out=level)
    own = budgets, slice(None), np.arange(len(means))
    heights[own] = np.maximum(heights[own], (means + variances * surprise).T)
    for budget in range(1, BUDGETS):
        np.maximum(heights[budget], heights[budget - 1], out=heights[budget])
    return CHANCES @ heights.mean(axis=0) / CHANCES.sum()
