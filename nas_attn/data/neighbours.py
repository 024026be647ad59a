"""Each thumbnail's nearest neighbours by coarse layout, mirrored or not, in time N log N."""

from typing import NamedTuple

import numpy as np

NEIGHBOURS = 12
_FREQUENCIES = 7
_TREES = 8
_LEAF = 256
# Dot products of whole numbers this small are exact in float32, so every machine finds the same neighbours.
_LENGTH = 1000
_NOTHING = -2 * _LENGTH**2
_CHUNK = 256

# The cosine waves that describe a layout, by their frequencies down and across.
_WAVES = np.array([(y, x) for y in range(_FREQUENCIES) for x in range(_FREQUENCIES) if 0 < x + y <= _FREQUENCIES])
# What each flip does to them. Bit 0 of a flip mirrors left and right, and bit 1 top and bottom.
_SIGNS = np.float32(-1) ** np.array([_WAVES @ (flip >> 1, flip & 1) for flip in range(4)], np.float32)


class Neighbours(NamedTuple):
    """One row for each image, nearest first."""

    image: np.ndarray
    flip: np.ndarray  # which brings the neighbour into the image's orientation
    distance: np.ndarray  # one minus the correlation of the layouts; above 2 where there is no neighbour
    room: np.ndarray  # one number: the mean distance to the few hundred images that share its leaves


def layouts(thumbnails: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The lowest frequencies of each chosen thumbnail, at one length. Exposure and slight crops hardly change them."""
    side = thumbnails.shape[1]
    cosines = np.cos(np.pi * np.outer(range(_FREQUENCIES), np.arange(side) + 0.5) / side)
    # Photographs have most of their contrast in the lowest waves, which would drown the others.
    basis = np.array([np.outer(cosines[y], cosines[x]).ravel() * np.hypot(y, x) ** 0.75 for y, x in _WAVES]).T
    result = np.empty((len(chosen), len(_WAVES)), np.float32)
    for start in range(0, len(chosen), _CHUNK):
        waves = thumbnails[chosen[start : start + _CHUNK]].reshape(-1, side * side).astype(float) @ basis
        result[start : start + _CHUNK] = np.rint(_LENGTH * waves / (np.linalg.norm(waves, axis=1, keepdims=True) + 1))
    return result


def nearest(points: np.ndarray) -> Neighbours:
    """A forest of random projection trees: only images that share a leaf are compared."""
    rng = np.random.RandomState(0)  # unlike a Generator's, its numbers are the same in every version of NumPy
    coarse = 1 / np.hypot(*_WAVES.T)
    # The fewer leaves there are, the more often the trees find the same neighbours.
    from_each_leaf = NEIGHBOURS if len(points) <= 8 * _LEAF else 4
    closeness = np.zeros(len(points))
    # Each find is one integer, which sorts by similarity: similarity, then index, then flip.
    by_tree = np.full((len(points), _TREES, from_each_leaf), _NOTHING << 34, np.int64)
    for tree in range(_TREES):
        directions = np.rint(20 * coarse * rng.standard_normal((32, len(_WAVES)))).astype(np.float32)
        # An image and its mirror image are turned the same way, the one that scores highest along a direction.
        flips = (points @ (_SIGNS * directions[-1]).T).argmax(axis=1)
        turned = points * _SIGNS[flips]
        for leaf in _leaves(turned @ directions[:16].T):
            members, rows = turned[leaf], np.arange(len(leaf))
            similarity = members @ members.T.copy()
            closeness[leaf] += members @ members.mean(axis=0, dtype=float)
            similarity[rows, rows] = _NOTHING
            finds = np.empty((len(leaf), from_each_leaf), np.int64)
            for rank in range(from_each_leaf):
                best = similarity.argmax(axis=1)
                other = leaf[best]
                finds[:, rank] = similarity[rows, best].astype(np.int64) << 34 | other << 2 | flips[leaf] ^ flips[other]
                similarity[rows, best] = _NOTHING
            by_tree[leaf, tree] = finds
    found = by_tree.reshape(len(points), -1)
    found.sort(axis=1)
    found[:, :-1][found[:, :-1] == found[:, 1:]] = _NOTHING << 34
    found.sort(axis=1)
    found = found[:, : -NEIGHBOURS - 1 : -1]
    distance, room = 1 - (found >> 34) / _LENGTH**2, 1 - closeness / (_TREES * _LENGTH**2)
    return Neighbours((found >> 2).astype(np.uint32).astype(int), found.astype(np.uint8) & 3, distance, room)


def _leaves(projections: np.ndarray) -> list[np.ndarray]:
    """Halve the points at the median of one projection after another."""
    leaves = [np.arange(len(projections))]
    for values in projections.T:
        if len(leaves[0]) <= _LEAF:
            break
        leaves = [half for leaf in leaves for half in np.array_split(leaf[values[leaf].argsort(kind="stable")], 2)]
    return leaves
