"""The covariance between the accuracies of two networks, as a scikit-learn kernel."""

from copy import copy
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from nas_attn.analysis.features import SPECIFIC, Features, Floats

CURVES = 3
"""Terms beside the linear ones: broad interactions, local interactions and a smooth curve in cost."""
LEVEL_VARIANCE = 4.0
COST_RATE = 0.25


def _closeness(left: Floats, right: Floats, rate: float) -> Floats:
    """exp(−rate × squared distance) between rows, in one buffer because large ones are slow to allocate."""
    exponent = left @ (2 * rate * right.T)
    exponent -= rate * np.einsum("ij,ij->i", left, left)[:, None]
    exponent -= rate * np.einsum("ij,ij->i", right, right)
    return np.exp(exponent, out=exponent)


class PooledKernel(Kernel):
    """A weighted sum of one linear term per group of features, three curved terms, and seed noise.

    A row holds a point's features, then its share of one run's noise variance: 1/k for the mean of k runs, and 0
    for the true mean. `variances` holds the weights, with the noise last.
    """

    def __init__(self, features: Features, variances: Floats) -> None:
        self.features = features
        self.variances = variances
        self._stacked: tuple[Floats, Floats] | None = None
        self._latest: tuple[Floats, Floats, Floats] | None = None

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

    def _curves(self, left: Floats, right: Floats) -> tuple[Floats, ...]:
        choices, costs = self.features.choices, self.features.costs
        typical = 2 * max(1, sum(group in self.features.groups for group in SPECIFIC))
        broad = _closeness(left[:, choices], right[:, choices], 1 / typical)
        local = np.square(broad)
        return broad, np.square(local, out=local), _closeness(left[:, costs], right[:, costs], COST_RATE)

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
        if Y is not None:
            return self._between(X, Y)
        # Fitting asks for this matrix twice, and writes to it.
        if (
            self._latest is None
            or self._latest[0] is not X
            or not np.allclose(self._latest[1], self.variances, 1e-12, 0)
        ):
            self._latest = X, self.variances, self._between(X, X)
            self._latest[2][np.diag_indices(len(X))] += self.variances[-1] * X[:, -1]
        return self._latest[2].copy()

    def _between(self, left: Floats, right: Floats) -> Floats:
        total = left @ (right * self._column_weights(left.shape[1])).T
        total += LEVEL_VARIANCE
        for variance, curve in zip(self.variances[-CURVES - 1 : -1], self._curves(left, right), strict=True):
            total += np.multiply(curve, variance, out=curve)
        return total

    def diag(self, X: Floats) -> Floats:
        constant = LEVEL_VARIANCE + self.variances[-CURVES - 1 : -1].sum()
        return np.square(X) @ self._column_weights(X.shape[1]) + constant + self.variances[-1] * X[:, -1]
