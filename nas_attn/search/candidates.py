"""Finding feasible points in a space that is too large to list."""

from collections.abc import Callable, Iterator
from math import prod

import numpy as np

from nas_attn.analysis.kernel import random_points
from nas_attn.space.domain import Domain, Point, Points

GRID_LIMIT = 2**20
"""A grid is walked this far at most, so a space up to this size is exhausted exactly."""
BATCH = 256
DESCENT_ROUNDS = 100


def as_array(domain: Domain, points: list[Point]) -> Points:
    return np.array(points, dtype=np.int64).reshape(len(points), len(domain.slots))


def admissible(domain: Domain, points: Points) -> list[Point]:
    """The distinct feasible ones among canonical points, in their order."""
    return list(dict.fromkeys(map(tuple, points[domain.feasible(points)].tolist())))


def size(domain: Domain) -> int:
    return prod(len(slot.options) for slot in domain.slots)


def mutate(domain: Domain, rng: np.random.Generator, parents: Points, donors: Points, count: int) -> Points:
    """Canonical points that take one or two slots from a donor, and the rest from a parent."""
    children = parents[rng.integers(len(parents), size=count)]
    for changed in (count, count // 2) if domain.slots else ():
        slots = rng.integers(len(domain.slots), size=changed)
        children[np.arange(changed), slots] = donors[rng.integers(len(donors), size=changed), slots]
    return domain.canonical(children)


def grid(domain: Domain, seed: int) -> Iterator[Point]:
    """Every feasible point, lazily and in a shuffled order. Those that give one network appear as that one."""
    rng = np.random.default_rng(seed)
    salts = rng.integers(2**63, size=len(domain.slots), dtype=np.uint64)
    end = min(size(domain), GRID_LIMIT)
    for start in range(0, end, 16 * BATCH):
        rest = np.arange(start, min(start + 16 * BATCH, end), dtype=np.uint64)
        points, state = np.empty((len(rest), len(domain.slots)), dtype=np.int64), np.zeros_like(rest)
        for at, slot in enumerate(domain.slots):
            # Each digit is shifted by a hash of the digits before it, which shuffles and stays one-to-one.
            rest, digit = np.divmod(rest, len(slot.options))
            state = (state ^ (state >> 29) ^ salts[at]) * 0x9E3779B97F4A7C15
            points[:, at] = (digit + (state >> 33)) % len(slot.options)
            state += digit
        yield from admissible(domain, domain.canonical(points))


class Finder:
    """Finds a feasible point that is still open. A point once closed must stay closed."""

    def __init__(self, domain: Domain, seed: int) -> None:
        self._domain = domain
        self._grid = grid(domain, seed)
        self._head: Point | None = None

    def next_in_grid(self, is_open: Callable[[Point], bool]) -> Point | None:
        if self._head is None or not is_open(self._head):
            self._head = next(filter(is_open, self._grid), None)
        return self._head

    def any(self, rng: np.random.Generator, known: list[Point], is_open: Callable[[Point], bool]) -> Point | None:
        """A random point; failing that, one near a known or a cheap point; failing that, the grid's next."""
        domain = self._domain
        points = donors = random_points(domain, rng, BATCH)
        anchors = as_array(domain, [(0,) * len(domain.slots), *known])
        sites = [slot.stage is not None for slot in domain.slots]
        for _ in range(DESCENT_ROUNDS if size(domain) > 16 * BATCH else 1):
            if (found := next(filter(is_open, admissible(domain, points)), None)) is not None:
                return found
            # Constraints are limits on cost, so the cheapest points are the nearest to meeting them.
            # A space may also demand attention at every site, so the cheapest of the fullest are followed too.
            cost, empty = np.log(domain.costs(points)).sum(axis=1), (points[:, sites] == 0).sum(axis=1)
            cheapest, fullest = points[np.lexsort([cost])[:8]], points[np.lexsort([cost, empty])[:8]]
            nearby = [mutate(domain, rng, parents, donors, BATCH // 2) for parents in (anchors, cheapest, fullest)]
            points = np.concatenate([domain.canonical(anchors[:1]), cheapest[:1], fullest[:1], *nearby])
        return self.next_in_grid(is_open)
