"""Holding out whole groups, in proportion for every class, and taking subsets."""

from collections import Counter

import numpy as np

from nas_attn.data.listing import TEST, TRAIN, VAL

Content = list[tuple[int, int]]
"""The classes of a group, each with its number of images."""


def hold_out(
    labels: np.ndarray, groups: np.ndarray, given: np.ndarray, fractions: dict[int, float], places: np.ndarray
) -> np.ndarray:
    """Move whole groups from the training split to each split in `fractions`.

    The groups stand in a row, by their `places`. The test split is filled from one end and validation from the other,
    so a new image or another fraction moves only the groups at a boundary.
    """
    free, contents = _movable(labels, groups, given)
    totals = np.bincount(labels[given == TRAIN], minlength=labels.max() + 1).tolist()
    left = Counter(label for content in contents.values() for label, _ in content)
    left.update(np.unique(labels[(given == TRAIN) & ~free]).tolist())
    row = [group for group in np.argsort(places, kind="stable").tolist() if group in contents]
    chosen = np.full(len(places), TRAIN)

    def take(group: int, split: int, held: list[int], reserve: int) -> None:
        if all(left[label] > reserve for label, _ in contents[group]):
            chosen[group] = split
            for label, count in contents.pop(group):
                held[label] += count
                left[label] -= 1

    for split in sorted(fractions, reverse=True):
        held, share = [0] * len(totals), fractions[split]
        # A class's last group is for training, and its last but one for validation.
        reserve = 2 if split == TEST and VAL in fractions else 1
        queue = [group for group in (row if split == TEST else row[::-1]) if group in contents]
        # First come the groups that bring each of their classes nearer to its share, then those that do so on balance.
        for judge, candidates in (max, queue), (sum, [group for group in queue if len(contents[group]) > 1]):
            for group in filter(contents.__contains__, candidates):
                changes = [n * ((2 * held[label] + n) / totals[label] - 2 * share) for label, n in contents[group]]
                if judge(changes) <= 0:
                    take(group, split, held, reserve)
        if not all(held):
            queue = sorted(filter(contents.__contains__, queue), key=lambda group: sum(n for _, n in contents[group]))
            for group in queue:
                if not all(held[label] for label, _ in contents[group]):
                    take(group, split, held, reserve)
            for group in queue:
                if not any(held):
                    take(group, split, held, 1)
    return np.where(free, chosen[groups], given)


def deal(
    labels: np.ndarray, groups: np.ndarray, given: np.ndarray, fractions: dict[int, float], rng: np.random.Generator
) -> np.ndarray:
    """The splits of `data.version: 1`, which recorded studies depend on to the last image.

    Groups are dealt largest first, each to the split that is furthest behind its share of the group's classes
    (the Sainte-Laguë rule). A class's last groups are kept for the splits that still lack it.
    """
    shares = {TRAIN: 1 - sum(fractions.values()), **fractions}
    free, contents = _movable(labels, groups, given)
    totals = np.bincount(labels[given == TRAIN], minlength=labels.max() + 1).tolist()
    held = {split: [0] * len(totals) for split in shares}
    held[TRAIN] = np.bincount(labels[(given == TRAIN) & ~free], minlength=len(totals)).tolist()
    left = Counter(label for content in contents.values() for label, _ in content)

    sizes = np.bincount(groups[free], minlength=groups.max() + 1)
    order = np.argsort(-sizes * rng.uniform(1, 4, len(sizes)), kind="stable")[: len(contents)]
    chosen = np.full(len(sizes), TRAIN)
    for group in order.tolist():
        content = contents[group]
        options = list(shares)
        for label, _ in content:
            if left[label] <= len(shares):
                lacking = [split for split in shares if not held[split][label]]
                if left[label] <= len(lacking) and (len(options) > 1 or lacking[0] < options[0]):
                    options = lacking[:1]
            left[label] -= 1
        costs = [sum(n * (2 * held[s][label] + n) / totals[label] for label, n in content) / shares[s] for s in options]
        chosen[group] = split = options[costs.index(min(costs))]
        for label, count in content:
            held[split][label] += count
    return np.where(free, chosen[groups], given)


def _movable(labels: np.ndarray, groups: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, dict[int, Content]]:
    """The images that may leave training. A group that is in one of the user's held-out splits must reach no third."""
    free = (given == TRAIN) & ~straddling(groups, given)
    contents: dict[int, Content] = {}
    for (group, label), count in Counter(zip(groups[free].tolist(), labels[free].tolist(), strict=True)).items():
        contents.setdefault(group, []).append((label, count))
    return free, contents


def straddling(groups: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Which images belong to a group that lies in more than one split."""
    present = np.zeros((groups.max() + 1, 3), bool)
    present[groups, splits] = True
    return present.sum(axis=1)[groups] > 1


def subset(labels: np.ndarray, limit: int | None, lots: np.ndarray) -> np.ndarray:
    """The positions of at most `limit` images, those with the lowest `lots` of each class, in proportion.

    A larger subset contains a smaller.
    """
    if limit is None or limit >= len(labels):
        return np.arange(len(labels))
    order = np.lexsort((lots, labels))
    counts = np.bincount(labels)
    rank = np.arange(len(labels)) - (counts.cumsum() - counts)[labels[order]]
    turn = np.where(rank == 0, 0, (rank + 0.5) / counts[labels[order]])
    return np.sort(order[np.argsort(turn, kind="stable")[:limit]])
