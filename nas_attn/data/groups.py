"""Which images belong together: copies of one photograph, and the groups that the source gives."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nas_attn.data.copies import find_copies
from nas_attn.data.listing import Listing
from nas_attn.data.scan import Scan

# Roboflow saves each augmented copy of cat.jpg as cat_jpg.rf.HASH.jpg.
_ROBOFLOW = re.compile(r"([^/\\]+?)\.rf\.[0-9A-Za-z]{6,}[^/\\]*$")
_SMALLEST_SIDE = 16  # below which unrelated images match by chance
_LARGE_IMAGE = 128 * 128
_FEWEST_COPIES, _MOST_COPIES = 4, 100


@dataclass(frozen=True)
class Kinship:
    """Each array has one entry for each image. Related images have the same number."""

    identical: np.ndarray  # in their stored pixels
    copies: np.ndarray  # identical, or one photograph
    declared: np.ndarray  # the source's own groups
    groups: np.ndarray  # copies and declared groups, joined
    crowded: int  # how many images look too much alike to be sorted into copies


def relate(listing: Listing, scan: Scan, indices: list[int], labels: np.ndarray) -> Kinship:
    identical = numbered([scan.digests[index] for index in indices])
    declared = numbered([(listing.groups and listing.groups[index]) or index for index in indices])
    # More images than this that all match are no copies, but what their class looks like.
    largest = np.maximum(np.bincount(labels)[labels] // 2, len(labels) // 20).clip(_FEWEST_COPIES, _MOST_COPIES)

    sizes = np.array([scan.sizes[index] for index in indices])
    # In this order, the search does not depend on the size at which images are stored.
    order = np.argsort(np.array([scan.marks[index] for index in indices], "S16"), kind="stable")
    order = order[sizes[order].min(axis=1) >= _SMALLEST_SIDE]
    distinct = order[np.sort(np.unique(identical[order], return_index=True)[1])]
    similar, crowded = np.arange(len(indices)), 0
    if len(distinct) > 1 and listing.look_for_copies:
        thorough = bool(np.median(sizes.prod(axis=1)) >= _LARGE_IMAGE)
        found = find_copies(scan.thumbnails, np.array(indices)[distinct], largest[distinct], thorough)
        similar[distinct], crowded = distinct[found.sets], int(found.crowded.sum())

    named = numbered([_original(listing, index) for index in indices])
    named = np.where(np.bincount(named)[named] <= _MOST_COPIES, named, len(named) + np.arange(len(named)))
    copies = link(identical, similar, named)
    return Kinship(identical, copies, declared, link(copies, declared), crowded)


def _original(listing: Listing, index: int) -> object:
    """What the file's name says of where it came from. Every class folder may have had its own 1.jpg."""
    name = listing.name(index)
    if ".rf." not in name or not (match := _ROBOFLOW.search(name)):
        return index
    label = listing.labels[index]
    return match[1], label if isinstance(label, str) else None


def numbered(keys: Sequence[object]) -> np.ndarray:
    """Equal keys get equal numbers, counting up in order of first appearance."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def link(*numberings: np.ndarray) -> np.ndarray:
    """Number the images so that any two that share a number in one of the `numberings` still do."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count = len(numberings[0])
    firsts = [np.unique(each, return_index=True, return_inverse=True)[1:] for each in numberings]
    edges = np.tile(np.arange(count), len(firsts)), np.concatenate([first[inverse] for first, inverse in firsts])
    graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=(count, count))
    return numbered(connected_components(graph, directed=False)[1].tolist())
