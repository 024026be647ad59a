"""Seeded, stratified splits that keep related images together, and what the user should know about them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nas_attn.data.dataset import SPLITS
from nas_attn.data.listing import TEST, TRAIN, VAL, Listing
from nas_attn.data.scan import Scan
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError, counted, some


@dataclass
class Selection:
    classes: list[str]
    indices: dict[str, np.ndarray]  # into the listing, for each split
    labels: dict[str, np.ndarray]
    notes: list[str]


def divide(
    listing: Listing, scan: Scan, settings: DataSettings, readable: list[int], classes: list[str], labels: np.ndarray
) -> Selection:
    """Split the `readable` images so that each split has `labels`, one for each of them, in proportion."""
    own_splits = [listing.splits[index] for index in readable]
    # Ordering by content makes the result independent of file names and of the order of rows.
    order = np.lexsort((labels, np.array([scan.digests[index] for index in readable], "S16")))
    indices, labels, given = np.array(readable)[order], labels[order], np.array(own_splits)[order]
    copies = numbered([scan.digests[index] for index in indices.tolist()])
    groups = numbered([listing.groups[i] or i for i in indices.tolist()]) if listing.groups else None

    if TRAIN not in given:
        raise UserError(f"{settings.source} has no readable training images: all are for validation or testing")
    asked = {VAL: settings.val_fraction, TEST: settings.test_fraction}
    fractions = {split: share or listing.held_out for split, share in asked.items() if split not in given}
    if sum(fractions.values()) >= 1:
        raise UserError(
            "data.val_fraction and data.test_fraction leave no images to train on; set both, below 1 in sum"
        )
    splits = hold_out(labels, link(copies, groups), given, fractions, np.random.default_rng(settings.seed))

    notes = [
        f"data.{SPLITS[split]}_fraction has no effect: the source has its own {SPLITS[split]} split."
        for split, share in asked.items()
        if share and split in given
    ]
    notes += _leaks(listing, indices, labels, given, copies, groups)
    selection = Selection(classes, {}, {}, notes)
    for split, name in enumerate(SPLITS):
        members = np.flatnonzero(splits == split)
        if not len(members):
            raise UserError(
                f"{settings.source} has too few images to make a {name} split: a class needs at least 3 distinct "
                "images, from 3 different groups if there are groups. Check that the labels are class names."
            )
        limit, present = getattr(settings, f"max_{name}"), len(np.unique(labels[members]))
        if limit is not None and limit < present:
            raise UserError(f"data.max_{name} is {limit}, fewer than one image for each of the {present} classes")
        members = members[subset(labels[members], limit, np.random.default_rng([settings.seed, 1 + split]))]
        selection.indices[name], selection.labels[name] = indices[members], labels[members]
    return selection


def _leaks(
    listing: Listing,
    indices: np.ndarray,
    labels: np.ndarray,
    given: np.ndarray,
    copies: np.ndarray,
    groups: np.ndarray | None,
) -> list[str]:
    def pairs(differing: np.ndarray) -> list[str]:
        # Copies are neighbours, because the images are in order of content.
        places = np.flatnonzero((copies[1:] == copies[:-1]) & (differing[1:] != differing[:-1]))
        found = {copies[place]: indices[place : place + 2].tolist() for place in places}
        return [f"{listing.name(first)} = {listing.name(second)}" for first, second in found.values()]

    notes = []
    if leaked := pairs(given):
        notes.append(
            f"The source's own splits share {counted(len(leaked), 'identical image')}, which flatters the scores: "
            f"{some(leaked, 3)}."
        )
    if groups is not None and listing.groups:
        shared = sorted({listing.groups[index] for index in indices[straddling(groups, given)]})
        if shared:
            notes.append(
                f"The source's own splits share {counted(len(shared), 'group')}, which flatters the scores: "
                f"{some(shared)}."
            )
    if conflicts := pairs(labels):
        notes.append(f"Found {counted(len(conflicts), 'image')} with more than one label: {some(conflicts, 3)}.")
    return notes


def gaps(classes: list[str], counts: np.ndarray, noun: str, made: set[int]) -> list[str]:
    """Name the classes that a split lacks. `counts` is by split and class."""
    totals = counts.sum(axis=0)
    notes = []
    for split, name in enumerate(SPLITS):
        lacking = np.flatnonzero((counts[split] == 0) & (totals > 0))
        if len(lacking):
            names = some((f"{classes[c]} ({counted(totals[c], noun)})" for c in lacking), 30)
            cause = f"Too small to split, so not in {name}" if split in made else f"Not in the {name} split"
            effect = "The network cannot learn these classes." if split == TRAIN else "Its score leaves them out."
            notes.append(f"{cause}: {names}. {effect}")
    return notes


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
