"""How alike two networks' accuracies are: points as rows of features, and a scikit-learn kernel over those."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from copy import copy
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.gaussian_process.kernels import Kernel

from nas_attn.space.domain import Domain, Points, Slot

Floats = NDArray[np.float64]

# The groups that tell networks apart come last, so that they form one block for measuring distances.
POOLED = ("attention", "type", "stage", "type_stage", "detail")
SPECIFIC = ("site", "value", "order")
REFERENCE_POINTS = 256
CURVES = 3
"""Terms beside the linear ones: broad interactions, local interactions and a smooth curve in cost."""
SEED_TERMS = 3
"""The luck that runs of one seed share: all of them, those of one backbone, and those of similar networks."""
LEVEL_VARIANCE = 4.0
COST_RATE = 0.25
_SAME_BACKBONE_RATE = 20.0


def random_points(domain: Domain, rng: np.random.Generator, count: int) -> Points:
    """Canonical points, feasible or not, from nearly plain networks to those with attention at every site."""
    points = np.empty((count, len(domain.slots)), dtype=np.int64)
    density = rng.random(count)
    for index, slot in enumerate(domain.slots):
        types = [option.get("type") for option in slot.options]
        # A type with many knob values is no likelier than one with none.
        sizes = Counter(types)
        optional = types[0] == "none" and len(sizes) > 1
        cumulative = np.cumsum([0 if optional and name == "none" else 1 / sizes[name] for name in types])
        points[:, index] = np.searchsorted(cumulative, rng.random(count) * cumulative[-1], side="right")
        if optional:
            points[rng.random(count) > density, index] = 0
    return domain.canonical(points)


def _traits(slot: Slot, option: Mapping[str, Hashable]) -> Iterator[tuple[str, Hashable, float]]:
    """The group, the column and the amount of everything that an option adds to a row."""
    if slot.stage is None:
        value, values = option["value"], tuple(other["value"] for other in slot.options)
        yield "value", (slot.name, value), 1
        yield "type", (values, value), 1  # pools slots that offer the same values, such as a width per stage
        if len(values) > 2 and all(isinstance(other, Real) for other in values):
            for step in sorted(values)[1:]:  # type: ignore[type-var]
                if step <= value:  # type: ignore[operator]
                    yield "order", (slot.name, step), 1
        return
    name = option["type"]
    yield "site", (slot.name, name), 1
    if name == "none":
        return
    yield "attention", None, 1
    yield "type", name, 1
    yield "stage", slot.stage, 1
    yield "type_stage", (name, slot.stage), 1
    for key, value in option.items():
        if key != "type":
            detail = (None if key == "position" else name, key, value)
            yield "detail", detail, 1
            yield "site", (slot.name, detail), 0.4


class Features:
    """Encodes points. Columns come in groups, each centred and of total variance 1 over the space."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        options = [(slot, option) for slot in domain.slots for option in slot.options]
        entries: dict[str, dict[Hashable, list[tuple[int, float]]]] = defaultdict(lambda: defaultdict(list))
        for row, (slot, option) in enumerate(options):
            for group, key, amount in _traits(slot, option):
                entries[group][key].append((row, amount))
        columns = [(group, cells) for group in POOLED + SPECIFIC for cells in entries[group].values()]
        cells = np.array([(row, at, amount) for at, (_, column) in enumerate(columns) for row, amount in column])
        rows, places, amounts = cells.reshape(-1, 3).T
        self._table = csr_array((amounts, (rows.astype(int), places.astype(int))), (len(options), len(columns)))
        self._offsets = np.cumsum([0, *(len(slot.options) for slot in domain.slots)])[:-1]
        self._counted = len(entries["attention"]) + len(entries["type"])

        sample = random_points(domain, np.random.default_rng(0), REFERENCE_POINTS)
        costs = domain.costs(sample)
        raw = self._raw(sample, costs)
        names = np.array(["used"] * self._counted + [group for group, _ in columns] + ["cost"] * costs.shape[1])
        self._centre, variance = raw.mean(axis=0), raw.var(axis=0)
        self._scale = np.zeros(len(names))
        self.groups: dict[str, slice] = {}
        for name in dict.fromkeys(names.tolist()):
            (members,) = np.nonzero(names == name)
            if (total := variance[members].sum()) > 1e-18:
                self.groups[name] = slice(members[0], members[-1] + 1)
                self._scale[members] = total**-0.5
        self.costs = slice(len(names) - costs.shape[1], len(names))
        self.choices = slice(self.costs.start - sum(len(entries[group]) for group in SPECIFIC), self.costs.start)

    def _sums(self, points: Points) -> Floats:
        count, slots = points.shape
        chosen = csr_array(
            (np.ones(points.size), (points + self._offsets).ravel(), np.arange(count + 1) * slots),
            (count, self._table.shape[0]),
        )
        return (chosen @ self._table).toarray()

    def traits(self, points: Points) -> NDArray[np.bool_]:
        """Which traits each point has: a type, a type at a site, a knob's value, and so on."""
        return self._sums(points) > 0

    def _raw(self, points: Points, costs: Floats) -> Floats:
        sums = self._sums(points)
        # Whether a type is used at all: a second module often adds less than the first.
        return np.hstack([sums[:, : self._counted] > 0, sums, np.log(costs)])

    def __call__(self, points: Points) -> Floats:
        return (self._raw(points, self.domain.costs(points)) - self._centre) * self._scale


def _closeness(left: Floats, right: Floats, rate: float) -> Floats:
    """exp(−rate × squared distance) between rows, in one buffer because large ones are slow to allocate."""
    exponent = left @ (2 * rate * right.T)
    exponent -= rate * np.einsum("ij,ij->i", left, left)[:, None]
    exponent -= rate * np.einsum("ij,ij->i", right, right)
    return np.exp(exponent, out=exponent)


class PooledKernel(Kernel):
    """A weighted sum of one linear term per group of features, three curved terms, the seed's terms, and noise.

    A row holds a point's features, its seed's number (0 for none), and its share of one run's noise variance: 1/k for
    the mean of k runs. Both are 0 for the true mean. `variances` holds the weights, with the noise last.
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

    def _seed_terms(self, left: Floats, right: Floats, broad: Floats) -> tuple[Floats, ...]:
        shared = ((left[:, -2, None] == right[:, -2]) & (right[:, -2] > 0)).astype(float)
        knobs = self.features.groups.get("value", slice(0))
        return shared, shared * _closeness(left[:, knobs], right[:, knobs], _SAME_BACKBONE_RATE), shared * broad

    def _column_weights(self, width: int) -> Floats:
        weights = np.zeros(width)
        for columns, variance in zip(self.features.groups.values(), self.variances, strict=False):
            weights[columns] = variance
        return weights

    def _terms(self, rows: Floats) -> Floats:
        """Every term on its own. They do not depend on the weights, so they are kept while those are fitted."""
        if self._stacked is None or self._stacked[0] is not rows:
            linear = [rows[:, columns] @ rows[:, columns].T for columns in self.features.groups.values()]
            curves = self._curves(rows, rows)
            luck = self._seed_terms(rows, rows, curves[0])
            self._stacked = rows, np.stack([*linear, *curves, *luck, np.diag(rows[:, -1])])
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
        terms = self._curves(left, right)
        if left[:, -2].any() and right[:, -2].any():
            terms += self._seed_terms(left, right, terms[0])
        for variance, term in zip(self.variances[len(self.features.groups) :], terms, strict=False):
            total += np.multiply(term, variance, out=term)
        return total

    def diag(self, X: Floats) -> Floats:
        curves, luck = np.split(self.variances[len(self.features.groups) : -1], [CURVES])
        constant = LEVEL_VARIANCE + curves.sum() + luck.sum() * (X[:, -2] > 0)
        return np.square(X) @ self._column_weights(X.shape[1]) + constant + self.variances[-1] * X[:, -1]
