"""What the user should know about the splits: copies and groups that they share, and classes that they lack."""

from collections.abc import Iterator

import numpy as np

from nas_attn.data.dataset import SPLITS
from nas_attn.data.groups import Kinship
from nas_attn.data.holdout import straddling
from nas_attn.data.listing import TEST, TRAIN, VAL, Listing
from nas_attn.data.notes import Note
from nas_attn.errors import counted, some

_SEEN_BEFORE = {VAL: ("validation", "training"), TEST: ("test", "training or validation")}


def leaks(listing: Listing, indices: np.ndarray, kin: Kinship, used: np.ndarray, splits: np.ndarray) -> Iterator[Note]:
    """`used` are the positions in `indices` and `kin` of the images that are in a split, and `splits` say which."""
    indices, copies = indices[used], kin.copies[used]
    for split, (name, earlier) in _SEEN_BEFORE.items():
        twins = dict(zip(copies[splits < split].tolist(), indices[splits < split].tolist(), strict=True))
        own = splits == split
        leaked = [
            f"{listing.name(index)} = {listing.name(twins[copy])}"
            for index, copy in zip(indices[own].tolist(), copies[own].tolist(), strict=True)
            if copy in twins
        ]
        if leaked:
            verb = "has" if len(leaked) == 1 else "have"
            share = f"{len(leaked):,} of {counted(int(own.sum()), f'{name} image')}"
            yield Note(f"{share} {verb} a copy in {earlier}, which flatters the scores", some(leaked, 3))
    if listing.groups and (names := {listing.groups[i] for i in indices[straddling(kin.declared[used], splits)]}):
        sentence = f"The source's own splits share {counted(len(names), 'group')}, which flatters the scores"
        yield Note(sentence, some(sorted(names)))


def conflicts(listing: Listing, indices: np.ndarray, kin: Kinship, labels: np.ndarray) -> Iterator[Note]:
    # Identical images are neighbours, because the images are in order of content.
    places = np.flatnonzero((kin.identical[1:] == kin.identical[:-1]) & (labels[1:] != labels[:-1]))
    pairs = {
        kin.identical[place]: " = ".join(map(listing.name, indices[place : place + 2].tolist())) for place in places
    }
    if pairs:
        yield Note(f"Found {counted(len(pairs), 'image')} with more than one label", some(pairs.values(), 3))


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
