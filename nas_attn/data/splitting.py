"""Seeded, stratified splits and subsets that keep related images together."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from nas_attn.data.listing import TRAIN


def numbered(keys: Sequence[object]) -> np.ndarray:
    """Equal keys get equal numbers, counting up in order of first appearance."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def link(copies: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Number the units that must not be divided. A duplicate in two groups joins them."""
    if groups is None:
        return copies
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count = len(copies)
    graph = coo_array((np.ones(count, bool), (copies, count + groups)), shape=(2 * count, 2 * count))
    return numbered(connected_components(graph, directed=False)[1][copies].tolist())


def straddling(units: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Which images belong to a unit that lies in more than one split."""
    present = np.zeros((units.max() + 1, 3), bool)
    present[units, splits] = True
    return present.sum(axis=1)[units] > 1


def hold_out(
    labels: np.ndarray, units: np.ndarray, given: np.ndarray, fractions: dict[int, float], rng: np.random.Generator
) -> np.ndarray:
    """Move whole units from the training split to each split in `fractions`, keeping every class's proportions.

    Units are dealt largest first, each to the split that is furthest behind its share of the unit's classes
    (the Sainte-Laguë rule). A class's last units are kept for the splits that still lack it.
    """
    if not fractions:
        return given
    shares = {TRAIN: 1 - sum(fractions.values()), **fractions}
    pool = given == TRAIN
    # A unit that also lies in one of the user's own held-out splits must not reach a third.
    pinned = pool & straddling(units, given)
    free = pool & ~pinned
    totals = np.bincount(labels[pool], minlength=labels.max() + 1).tolist()
    held = {split: [0] * len(totals) for split in shares}
    held[TRAIN] = np.bincount(labels[pinned], minlength=len(totals)).tolist()

    contents: dict[int, list[tuple[int, int]]] = {}
    for (unit, label), count in Counter(zip(units[free].tolist(), labels[free].tolist(), strict=True)).items():
        contents.setdefault(unit, []).append((label, count))
    units_left = Counter(label for content in contents.values() for label, _ in content)

    # Sizes are compared only roughly, so that the seed matters even when no two groups are equally large.
    sizes = np.bincount(units[free], minlength=units.max() + 1)
    order = np.argsort(-sizes * rng.uniform(1, 4, len(sizes)), kind="stable")[: len(contents)]
    chosen = np.full(len(sizes), TRAIN)
    for unit in order.tolist():
        content = contents[unit]
        options = list(shares)
        for label, _ in content:
            if units_left[label] <= len(shares):
                lacking = [split for split in shares if not held[split][label]]
                if units_left[label] <= len(lacking) and (len(options) > 1 or lacking[0] < options[0]):
                    options = lacking[:1]
            units_left[label] -= 1
        costs = [sum(n * (2 * held[s][label] + n) / totals[label] for label, n in content) / shares[s] for s in options]
        chosen[unit] = split = options[costs.index(min(costs))]
        for label, count in content:
            held[split][label] += count
    return np.where(free, chosen[units], given)


def subset(labels: np.ndarray, limit: int | None, rng: np.random.Generator) -> np.ndarray:
    """The positions of at most `limit` images, with every class in proportion. A larger subset contains a smaller."""
    if limit is None or limit >= len(labels):
        return np.arange(len(labels))
    order = np.lexsort((rng.random(len(labels)), labels))
    counts = np.bincount(labels)
    rank = np.arange(len(labels)) - (counts.cumsum() - counts)[labels[order]]
    turn = np.where(rank == 0, 0, (rank + 0.5) / counts[labels[order]])
    return np.sort(order[np.argsort(turn, kind="stable")[:limit]])
