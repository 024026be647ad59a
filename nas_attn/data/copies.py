"""Finding the images that are one photograph: at another exposure, size or quality, mirrored, or slightly cropped."""

from typing import NamedTuple

import numpy as np

from nas_attn.data.likeness import LIKENESS, UNLIKE, compare_pairs
from nas_attn.data.neighbours import NEIGHBOURS, Neighbours, layouts, nearest

_MOST_DIFFERENCE = 0.3
_WIDEST_GAP = 0.2  # that copies must keep from the next image
_FEW_IMAGES = 4000


class Copies(NamedTuple):
    sets: np.ndarray  # the same number for the copies of one photograph
    crowded: np.ndarray  # whether the image resembles more images than can be copies of one


def find_copies(thumbnails: np.ndarray, chosen: np.ndarray, largest: np.ndarray, thorough: bool) -> Copies:
    """Among the `chosen` thumbnails. A set may have as many images as the greatest of their `largest`."""
    near = nearest(layouts(thumbnails, chosen))
    # A close look costs as much as decoding a small file. So among many small images, one that has little room
    # around it, where neighbours are near by chance, needs a nearer neighbour to get one and a closer match to pass.
    room = np.ones(len(chosen)) if thorough or len(chosen) <= _FEW_IMAGES else near.room
    suspected = near.distance[:, 0] < room * np.maximum(0.4 * room, 0.02)
    tolerated = np.minimum(0.6 * room, _MOST_DIFFERENCE)
    return _clusters(*_compare(thumbnails, chosen, near, suspected, tolerated), tolerated, largest)


def _compare(
    thumbnails: np.ndarray, chosen: np.ndarray, near: Neighbours, suspected: np.ndarray, tolerated: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs and their likeness. Each suspect meets its neighbours in turn, until two in a row are unlike it.

    In a crowd, the first is enough to clear it.
    """
    misses = np.where(suspected, 0, 2)
    known, found = np.empty(0, int), np.empty(0, LIKENESS)
    for rank in range(NEIGHBOURS):
        images = np.flatnonzero((misses < 2) & (near.distance[:, rank] < 2))
        others = near.image[images, rank]
        codes = (np.minimum(images, others) * len(chosen) + np.maximum(images, others)) * 4 + near.flip[images, rank]
        new = np.setdiff1d(codes, known)
        first, second = np.divmod(new // 4, len(chosen))
        known = np.concatenate([known, new])
        found = np.concatenate([found, compare_pairs(thumbnails, chosen[first], chosen[second], new % 4)])
        order = known.argsort()
        known, found = known[order], found[order]
        is_match = found["difference"][known.searchsorted(codes)] <= tolerated[images]
        is_cleared = (rank == 0) & (tolerated[images] < _MOST_DIFFERENCE)
        misses[images] = np.where(is_match, 0, misses[images] + 1 + is_cleared)
    return np.column_stack(np.divmod(known // 4, len(chosen))), found


def _clusters(pairs: np.ndarray, found: np.ndarray, tolerated: np.ndarray, largest: np.ndarray) -> Copies:
    """Single linkage. Copies are much closer to each other than to any other image; look-alikes shade into more."""
    sets, crowded = np.arange(len(largest)), np.zeros(len(largest), bool)
    clusters: dict[int, list[int]] = {}
    spread: dict[int, float] = {}  # the greatest difference that a cluster had to bridge
    doubtful: set[int] = set()
    cluster_of = sets.tolist()

    def settle(cluster: int, next_difference: float) -> None:
        members, own = clusters.pop(cluster, [cluster]), spread.pop(cluster, UNLIKE)
        gap = _WIDEST_GAP if cluster in doubtful else min(7 * own + 0.001, own + 0.02, _WIDEST_GAP)
        if own <= tolerated[cluster] and next_difference >= own + gap:
            if len(members) <= largest[members].max():
                sets[members] = min(members)
            else:
                crowded[members] = True

    order = found["difference"].argsort(kind="stable")
    order = order[found["difference"][order] < _MOST_DIFFERENCE + _WIDEST_GAP]
    for pair, (difference, is_doubtful) in zip(pairs[order].tolist(), found[order].tolist(), strict=True):
        joined = {cluster_of[image]: clusters.get(cluster_of[image]) or [image] for image in pair}
        if len(joined) == 2:
            small, large = sorted(joined, key=lambda cluster: len(joined[cluster]))
            settle(small, difference)
            settle(large, difference)
            for image in joined[small]:
                cluster_of[image] = large
            joined[large] += joined[small]
            clusters[large], spread[large] = joined[large], difference
            if is_doubtful or small in doubtful:
                doubtful.add(large)
    for cluster in list(clusters):
        settle(cluster, UNLIKE)
    return Copies(sets, crowded)
