"""The accuracy model: a Gaussian process over a domain, with fitted seed noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize
from sklearn.gaussian_process import GaussianProcessRegressor

from nas_attn.analysis.kernel import CURVES, SEED_TERMS, Features, Floats, PooledKernel
from nas_attn.space.domain import Domain, Point, Points

MAX_ARCHITECTURES = 1000
MAX_ARCHITECTURES_FOR_VARIANCES = 200
TYPICAL_SPREAD = 0.5
"""Points of accuracy. It counts as one observation, so that a few equal runs do not imply certainty."""
PRIOR_SIGNAL, PRIOR_NOISE, PRIOR_LOG_SD = 0.7, 0.3, 1.5
PRIOR_SEED = 0.15
FENCE = 1.5
DOUBT = 0.25


@dataclass(frozen=True)
class Scale:
    """Turns accuracies into standardised scores: linear above a fence, logarithmic below it.

    A collapsed run thus stays the worst without drowning the small differences between good ones.
    """

    fence: float
    softness: float
    centre: float = 0.0
    unit: float = 1.0

    @classmethod
    def of(cls, accuracies: Floats) -> "Scale":
        low, high = np.quantile(accuracies, [0.25, 0.75])
        spread = high - low + TYPICAL_SPREAD / len(accuracies) ** 0.5
        squeezed = cls(low - FENCE * spread, spread).scores(accuracies)
        unit = (squeezed.var() + TYPICAL_SPREAD**2 / len(accuracies)) ** 0.5
        return cls(low - FENCE * spread, spread, squeezed.mean(), unit)

    def scores(self, accuracies: Floats) -> Floats:
        shortfall = np.maximum(self.fence - accuracies, 0)
        return (accuracies + shortfall - self.softness * np.log1p(shortfall / self.softness) - self.centre) / self.unit

    def depth(self, scores: Floats) -> Floats:
        """How far below the fence each score lies."""
        return np.maximum((self.fence - self.centre) / self.unit - scores, 0)

    def accuracies(self, scores: Floats) -> tuple[Floats, Floats]:
        """The inverse of `scores`, and its slope."""
        depth = self.depth(scores)
        stretch = np.exp(np.minimum(depth * self.unit / self.softness, np.log1p(100 / self.softness)))
        return (scores + depth) * self.unit + self.centre - self.softness * (stretch - 1), self.unit * stretch


class Surrogate:
    """What the runs so far say about the true mean accuracy of every point. Build one with `fit`.

    `seeds` numbers each run's seed from 1, or is 0 for a run that is not known to share its seed.
    """

    def __init__(
        self,
        features: Features,
        points: Points,
        seeds: Points,
        scores: Floats,
        scale: Scale,
        variances: Floats | None = None,
    ) -> None:
        self.domain, self.features, self.scale = features.domain, features, scale
        self.points, self.seeds, self.scores = points, seeds, scores
        runs = np.column_stack([points, seeds])
        index: dict[bytes, int] = {}
        owner = np.array([index.setdefault(run.tobytes(), len(index)) for run in runs])
        counts = np.bincount(owner)
        means = np.bincount(owner, scores) / counts
        scatter = np.bincount(owner, np.square(scores - means[owner]))
        distinct = np.empty((len(index), runs.shape[1]), dtype=np.int64)
        distinct[owner] = runs
        networks = np.unique(distinct[:, :-1], axis=0, return_inverse=True)[1]
        repeats = np.bincount(networks, counts)[networks]

        def regress(limit: int, weights: Floats, optimizer: Any) -> GaussianProcessRegressor:
            kept = _thinned(repeats, limit)
            rows = np.column_stack([features(distinct[kept, :-1]), distinct[kept, -1], 1 / counts[kept]])
            # A run below the fence says that a network is poor, but little about how poor.
            doubt = 1e-8 + DOUBT * scale.depth(means[kept]) ** 2
            model = GaussianProcessRegressor(PooledKernel(features, weights), alpha=doubt, optimizer=optimizer)
            return model.fit(rows, means[kept])

        if variances is None:
            terms = len(features.groups) + CURVES
            prior = np.array([PRIOR_SIGNAL / terms] * terms + [PRIOR_SEED / SEED_TERMS] * SEED_TERMS + [PRIOR_NOISE])
            optimizer = _most_probable(len(scores) - len(means), scatter.sum())
            variances = regress(MAX_ARCHITECTURES_FOR_VARIANCES, prior, optimizer).kernel_.variances
        self.variances: Floats = variances
        modelled = _thinned(repeats, MAX_ARCHITECTURES)
        self.architectures, self._scatter = distinct[modelled, :-1], (scatter / counts)[modelled]
        self.process = regress(MAX_ARCHITECTURES, variances, None)

    @classmethod
    def fit(
        cls, domain: Domain, points: Points | Sequence[Point], accuracies: ArrayLike, seeds: Sequence[int] | None = None
    ) -> "Surrogate":
        """Fit to complete runs: for each a point, which may repeat, an accuracy in percent and perhaps a seed."""
        values = np.asarray(accuracies, dtype=float)
        if not len(values) or not np.isfinite(values).all():
            raise ValueError("the accuracy model needs at least one run, and finite accuracies")
        scale = Scale.of(values)
        numbers = np.zeros(len(values), np.int64) if seeds is None else np.unique(seeds, return_inverse=True)[1] + 1
        return cls(Features(domain), np.asarray(points, dtype=np.int64), numbers, scale.scores(values), scale)

    @property
    def noise(self) -> float:
        """The standard deviation of one run, in points of accuracy, beside the luck that its seed gives to all."""
        own = self.variances[-SEED_TERMS:] if self.seeds.any() else self.variances[-1:]
        return float(own.sum() ** 0.5 * self.scale.unit)

    def relative_noise(self) -> Floats:
        """For each of `architectures`, a rough estimate of its own noise variance, as a multiple of the common one."""
        means, deviations = self.process.predict(
            self.rows(self.architectures, self.process.X_train_[:, -2]), return_std=True
        )
        squares = self._scatter + (self.process.y_train_ - means) ** 2 + deviations**2
        return squares / self.variances[-1]

    def rows(self, points: Points, seeds: ArrayLike = 0) -> Floats:
        """The inputs of `process` that stand for the true means of these points, with the luck of any `seeds`."""
        zeros = np.zeros(len(points))
        return np.column_stack([self.features(points), zeros + np.asarray(seeds), zeros])

    def predict(self, points: Points | Sequence[Point]) -> tuple[Floats, Floats]:
        """The estimate of each point's true mean accuracy, and its standard deviation."""
        if not len(points):
            return np.empty(0), np.empty(0)
        scores, deviations = self.process.predict(self.rows(np.asarray(points, dtype=np.int64)), return_std=True)
        accuracies, slopes = self.scale.accuracies(scores)
        return accuracies, deviations * slopes


def _thinned(counts: NDArray[Any], limit: int) -> Points:
    """At most `limit` architectures: the newest, the most repeated, then an even spread.

    Choosing them by accuracy would bias the fit.
    """
    scatter = np.arange(len(counts)) * 0.6180339887 % 1
    scatter[-limit // 4 :] = -np.inf
    return np.sort(np.argsort(scatter - counts)[:limit])


def _most_probable(repeats: int, scatter: float) -> Callable[..., tuple[Floats, float]]:
    """An optimiser that adds to the likelihood a log-normal prior, and the scatter of repeated runs."""

    def optimise(likelihood: Callable[..., Any], prior: Floats, bounds: Floats) -> tuple[Floats, float]:
        def loss(theta: Floats) -> tuple[float, Floats]:
            value, gradient = likelihood(theta)
            offset = (theta - prior) / PRIOR_LOG_SD
            misfit = scatter * np.exp(-theta[-1])
            gradient = gradient + offset / PRIOR_LOG_SD
            gradient[-1] += (repeats - misfit) / 2
            return value + (offset @ offset + repeats * theta[-1] + misfit) / 2, gradient

        result = minimize(loss, prior, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxfun": 25, "gtol": 0.05})
        return result.x, result.fun

    return optimise
