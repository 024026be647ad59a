"""Points as rows of numbers, laid out so that evidence is shared between sites, stages and types."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from numbers import Real

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from nas_attn.space.domain import Domain, Points, Slot

Floats = NDArray[np.float64]

# The groups that tell networks apart come last, so that they form one block for measuring distances.
POOLED = ("attention", "type", "stage", "type_stage", "detail")
SPECIFIC = ("site", "value", "order")
REFERENCE_POINTS = 256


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
