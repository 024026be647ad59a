"""Seeded, stratified splits that keep related images together, and keep each image where it was."""

import hashlib
from dataclasses import dataclass

import numpy as np

from nas_attn.data.dataset import SPLITS
from nas_attn.data.groups import Kinship, link, numbered, relate
from nas_attn.data.holdout import deal, hold_out, subset
from nas_attn.data.leaks import conflicts, leaks
from nas_attn.data.listing import TEST, TRAIN, VAL, Listing
from nas_attn.data.notes import Note
from nas_attn.data.scan import Scan
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError, counted


@dataclass
class Selection:
    classes: list[str]
    indices: dict[str, np.ndarray]  # into the listing, for each split
    labels: dict[str, np.ndarray]
    groups: dict[str, np.ndarray]
    strata: dict[str, np.ndarray]  # the class that each image counted for; one past the last for none
    notes: list[Note | str]


def divide(
    listing: Listing, scan: Scan, settings: DataSettings, readable: list[int], classes: list[str], labels: np.ndarray
) -> Selection:
    """Split the `readable` images so that each split has `labels`, one for each of them, in proportion."""
    own_splits = [listing.splits[index] for index in readable]
    # Ordering by content makes the result independent of file names and of the order of rows.
    order = np.lexsort((labels, np.array([scan.digests[index] for index in readable], "S16")))
    indices, labels, given = np.array(readable)[order], labels[order], np.array(own_splits)[order]
    fractions = _fractions(settings, given, listing.held_out)
    kin = relate(listing, scan, indices.tolist(), labels)

    if settings.version == 1:
        splits = deal(labels, link(kin.identical, kin.declared), given, fractions, np.random.default_rng(settings.seed))
        lots = np.empty(len(splits))
        for split in TRAIN, VAL, TEST:
            lots[splits == split] = np.random.default_rng([settings.seed, 1 + split]).random((splits == split).sum())
    else:
        places, lots = _draw(listing, scan, indices.tolist(), kin.groups, settings.seed)
        splits = hold_out(labels, kin.groups, given, fractions, places)

    members = {
        name: _limited(np.flatnonzero(splits == n), name, labels, lots, settings) for n, name in enumerate(SPLITS)
    }
    used = np.concatenate(list(members.values()))
    groups = np.zeros_like(kin.groups)
    groups[used] = numbered(kin.groups[used].tolist())
    leaked = list(leaks(listing, indices, kin, used, splits[used]))
    notes: list[Note | str] = [
        *_advice(listing, settings, kin, fractions, bool(leaked)),
        *leaked,
        *conflicts(listing, indices, kin, labels),
    ]

    def by_split(values: np.ndarray) -> dict[str, np.ndarray]:
        return {name: values[positions] for name, positions in members.items()}

    return Selection(classes, by_split(indices), by_split(labels), by_split(groups), by_split(labels), notes)


def _fractions(settings: DataSettings, given: np.ndarray, default: float) -> dict[int, float]:
    """The share of the training images for each split that the source lacks."""
    if TRAIN not in given:
        raise UserError(f"{settings.source} has no readable training images: all are for validation or testing")
    asked = {VAL: settings.val_fraction, TEST: settings.test_fraction}
    fractions = {split: share or default for split, share in asked.items() if split not in given}
    if sum(fractions.values()) >= 1:
        raise UserError(
            "data.val_fraction and data.test_fraction leave no images to train on; set both, below 1 in sum"
        )
    return fractions


def _draw(
    listing: Listing, scan: Scan, indices: list[int], groups: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """A random number for each group and for each image, which depends on no other group and on no setting of size."""

    def numbers(keys: list[bytes]) -> np.ndarray:
        digests = b"".join(hashlib.sha256(b"%d %b" % (seed, key)).digest() for key in keys)
        return np.frombuffer(digests, "<u8").reshape(-1, 4)

    names = [listing.groups[index] if listing.groups else "" for index in indices]
    drawn = own = numbers([scan.marks[index] for index in indices])
    # A group stands where its name puts it, or else its largest image, so that it stays there as it grows.
    area = np.array([scan.sizes[index] for index in indices], float).prod(axis=1)
    if named := [position for position, name in enumerate(names) if name]:
        drawn = own.copy()
        drawn[named], area[named] = numbers([ascii(names[position]).encode() for position in named]), np.inf
    order = np.lexsort((drawn[:, 0], -area))
    return drawn[order[np.unique(groups[order], return_index=True)[1]], 1], own[:, 2]


def _limited(
    members: np.ndarray, name: str, labels: np.ndarray, lots: np.ndarray, settings: DataSettings
) -> np.ndarray:
    if not len(members):
        raise UserError(
            f"{settings.source} has too few images to make a {name} split: a class needs at least 3 images that are "
            "no copies of each other, from 3 different groups if there are groups. Check that the labels are classes."
        )
    limit, present = getattr(settings, f"max_{name}"), len(np.unique(labels[members]))
    if limit is not None and limit < present:
        raise UserError(f"data.max_{name} is {limit}, fewer than one image for each of the {present} classes")
    return members[subset(labels[members], limit, lots[members])]


def _advice(listing: Listing, settings: DataSettings, kin: Kinship, made: dict[int, float], leak: bool) -> list[str]:
    notes = [
        f"data.{SPLITS[split]}_fraction has no effect: the source has its own {SPLITS[split]} split."
        for split, share in ((VAL, settings.val_fraction), (TEST, settings.test_fraction))
        if share and split not in made
    ]
    if made and settings.version == 1:
        advice = "This study keeps the splits that it began with. A study in a new folder keeps copies in one split."
        return notes + [advice] * leak
    if made and (copied := int((np.bincount(kin.copies) > 1).sum())):
        images = int((np.bincount(kin.copies)[kin.copies] > 1).sum())
        notes.append(f"{images:,} images are copies of {counted(copied, 'photograph')}; no split made here parts them.")
    if made and kin.crowded and not listing.groups:
        notes.append(
            f"{kin.crowded:,} images look too much alike to be sorted into copies. If several show one object or come "
            "from one video, say so in the group column of a CSV file; `plan --splits` writes one to start from."
        )
    return notes
