"""Which images go into which split, and what the user should know about that."""

from dataclasses import dataclass

import numpy as np

from nas_attn.data.classes import number_classes
from nas_attn.data.dataset import SPLITS
from nas_attn.data.form import Form
from nas_attn.data.listing import TEST, TRAIN, VAL, Listing, counted, some
from nas_attn.data.scan import Scan
from nas_attn.data.settings import DataSettings
from nas_attn.data.splitting import hold_out, link, numbered, straddling, subset
from nas_attn.errors import UserError


@dataclass
class Selection:
    classes: list[str]
    indices: dict[str, np.ndarray]  # into the listing, for each split
    labels: dict[str, np.ndarray]
    notes: list[str]


def select(listing: Listing, scan: Scan, form: Form, settings: DataSettings) -> Selection:
    """For classification."""
    readable = [index for index in range(len(listing.splits)) if index not in scan.failures]
    own_splits = [listing.splits[index] for index in readable]
    classes, labels = number_classes([listing.labels[i] for i in readable], own_splits, listing.classes, settings)
    if labels.min() == labels.max():
        raise UserError(
            f"every readable image of {settings.source} is of the class {classes[labels[0]]!r}. "
            "A classifier needs at least two classes."
        )
    selection = divide(listing, scan, settings, readable, classes, labels)
    sizes = np.stack([np.bincount(selection.labels[name], minlength=len(classes)) for name in SPLITS])
    selection.notes += gaps(classes, sizes, "image", made={VAL, TEST}.difference(own_splits))
    return selection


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
