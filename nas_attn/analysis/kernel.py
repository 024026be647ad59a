"""The covariance between the accuracies of two networks, as a scikit-learn kernel."""

from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from nas_attn.analysis.features import SPECIFIC, Features, Floats

CURVES = 3
"""Terms beside the linear ones: broad interactions, local interactions and a smooth curve in cost."""
LEVEL_VARIANCE = 4.0
COST_RATE = 0.25


def _squared_distances(left: Floats, right: Floats) -> Floats:
    distances = left @ (-2 * right.T)
    distances += np.einsum("ij,ij->i", left, left)[:, None]
    distances += np.einsum("ij,ij->i", right, right)
    return distances


class PooledKernel(Kernel):
    """A weighted sum of one linear term per group of features, three curved terms, and seed noise.

    A row holds a point's features, then its share of one run's noise variance: 1/k for the mean of k runs, and 0
    for the true mean. `variances` holds the weights, with the noise last.
    """

    def __init__(self, features: Features, variances: Floats) -> None:
        self.features = features
        self.variances = variances
        self._stacked: tuple[Floats, Floats] | None = None

    # Scikit-learn's own versions of these four inspect the class on every call, which would double a suggestion's time.
    @property
    def theta(self) -> Floats:
        return np.log(self.variances)

    @theta.setter
    def theta(self, theta: Floats) -> None:
        self.variances = np.exp(theta)

    @property
    def bounds(self) -> Floats:
        return np.tile([-14.0, 8.0], (len(self.variances), 1))

    def __sklearn_clone__(self) -> "PooledKernel":
        return copy(self)

    def _check_bounds_params(self) -> None:
        """A weight at its bound is no cause for a warning."""

    def is_stationary(self) -> bool:
        return False

    def _curves(self, left: Floats, right: Floats) -> Iterator[Floats]:
        choices, costs = self.features.choices, self.features.costs
        typical = 2 * max(1, sum(group in self.features.groups for group in SPECIFIC))
        broad = np.exp(_squared_distances(left[:, choices], right[:, choices]) * (-1 / typical))
        yield broad
        yield np.square(np.square(broad))
        yield np.exp(_squared_distances(left[:, costs], right[:, costs]) * -COST_RATE)

    def _column_weights(self, width: int) -> Floats:
        weights = np.zeros(width)
        for columns, variance in zip(self.features.groups.values(), self.variances, strict=False):
            weights[columns] = variance
        return weights

    def _terms(self, rows: Floats) -> Floats:
        """Every term on its own. They do not depend on the weights, so they are kept while those are fitted."""
        if self._stacked is None or self._stacked[0] is not rows:
            linear = [rows[:, columns] @ rows[:, columns].T for columns in self.features.groups.values()]
            self._stacked = rows, np.stack([*linear, *self._curves(rows, rows), np.diag(rows[:, -1])])
        return self._stacked[1]

    def __call__(self, X: Floats, Y: Floats | None = None, eval_gradient: bool = False) -> Any:
        if eval_gradient:
            terms = self._terms(X) * self.variances[:, None, None]
            return terms.sum(axis=0) + LEVEL_VARIANCE, terms.transpose(1, 2, 0)
        other = X if Y is None else Y
        total = X @ (other * self._column_weights(X.shape[1])).T + LEVEL_VARIANCE
        for variance, curve in zip(self.variances[-CURVES - 1 : -1], self._curves(X, other), strict=True):
            total += variance * curve
        if Y is None:
            total[np.diag_indices_from(total)] += self.variances[-1] * X[:, -1]
        return total

    def diag(self, X: Floats) -> Floats:
        constant = LEVEL_VARIANCE + self.variances[-CURVES - 1 : -1].sum()
        return np.square(X) @ self._column_weights(X.shape[1]) + constant + self.variances[-1] * X[:, -1]
