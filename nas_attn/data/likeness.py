"""How much two thumbnails differ in their detail, once a crop and the exposure have been allowed for."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from nas_attn.data.thumbnail import SIDE

UNLIKE = 1.0
LIKENESS = np.dtype([("difference", float), ("is_doubtful", bool)])
"""The difference runs from 0 for copies to about `UNLIKE`. A match is doubtful if an object on plain ground had to be
moved or scaled for it: nothing then shows that the whole picture was cropped, and one disc would match any other."""
_STEPS_PER_PIXEL = 4
_MOST_STEPS = 5 * _STEPS_PER_PIXEL  # that a crop may take from one edge
# The side at which each round aligns the pictures, and the correlation that they need to go on.
_ROUNDS = ((8, 0.88), (10, 0.92), (14, 0.9))
_SETTLED_STEPS = 2
_BLOCKS, _BLOCK = 4, 6
_FAINT = 0.05  # of the mean contrast: a block with less is plain ground, and counts little
_CHUNK = 128
_MOST_THREADS = 4  # more would queue for the interpreter


def compare_pairs(thumbnails: np.ndarray, first: np.ndarray, second: np.ndarray, flips: np.ndarray) -> np.ndarray:
    """A `LIKENESS` for each pair of positions. `flips` are applied to the second."""
    from joblib import cpu_count

    def compare(start: int) -> np.ndarray:
        at = slice(start, start + _CHUNK)
        turned = thumbnails[second[at]]
        for axis, is_flipped in (2, flips[at] % 2 == 1), (1, flips[at] >= 2):
            turned[is_flipped] = np.flip(turned[is_flipped], axis)
        return _compare(thumbnails[first[at]], turned)

    with ThreadPoolExecutor(min(cpu_count(), _MOST_THREADS)) as threads:
        return np.concatenate([np.empty(0, LIKENESS), *threads.map(compare, range(0, len(first), _CHUNK))])


def _compare(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Align each pair from coarse to fine. A pair drops out when it no longer moves, or when it is plainly unlike."""
    result, edges = np.full(len(first), np.array((UNLIKE, False), LIKENESS)), np.zeros((len(first), 4), int)
    alike, moving = np.ones(len(first), bool), np.arange(len(first))
    for side, needed in _ROUNDS:
        correlation, shift = _align(*_overlap(first[moving], second[moving], edges[moving], side))
        edges[moving] = (edges[moving] + shift).clip(-_MOST_STEPS, _MOST_STEPS)
        alike[moving] = correlation > needed
        moving = moving[alike[moving] & (np.abs(shift).max(axis=1) > _SETTLED_STEPS)]
        if not len(moving):
            break
    if alike.any():
        both = _equally_exposed(first[alike], second[alike])
        result["difference"][alike] = _difference(*_overlap(*both, edges[alike], _BLOCKS * _BLOCK))
        moved = alike & (np.abs(edges).max(axis=1) > _SETTLED_STEPS)
        result["is_doubtful"][moved] = _has_plain_ground(first[moved])
    return result


def _has_plain_ground(images: np.ndarray) -> np.ndarray:
    """Whether the middle half of the values along the border are all but equal."""
    border = np.sort(np.hstack([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]]))
    return border[:, 3 * SIDE] - border[:, SIDE] < 0.05 * np.ptp(images, axis=(1, 2))


def _equally_exposed(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the darker of each pair the histogram of the brighter, whose burnt-out parts cannot be brought back."""
    both = np.stack([first, second]).reshape(2, len(first), -1)
    light = both.mean(axis=2)
    pairs = np.flatnonzero(light.max(axis=0) > 1.2 * light.min(axis=0))
    darker = light.argmin(axis=0)[pairs]
    order = both[darker, pairs].argsort(kind="stable")
    both[darker[:, None], pairs[:, None], order] = np.sort(both[1 - darker, pairs], kind="stable")
    return both[0].reshape(first.shape), both[1].reshape(first.shape)


def _smoothing(centres: np.ndarray, length: int, width: float) -> np.ndarray:
    weights = np.exp(-0.5 * ((centres[..., None] - np.arange(length) - 0.5) / width) ** 2)
    return np.where(weights > 1e-9, weights, 0) / weights.sum(axis=-1, keepdims=True)


@cache
def _resamplers(side: int) -> np.ndarray:
    """By the steps cut from its two ends, the matrix that resizes the rest of a row to `side` pixels."""
    cuts = np.arange(_MOST_STEPS + 1) / _STEPS_PER_PIXEL
    along = (np.arange(side) + 0.5) / side
    return _smoothing(cuts[:, None, None] * (1 - along) + (SIDE - cuts[:, None]) * along, SIDE, 0.6 * SIDE / side)


def _overlap(first: np.ndarray, second: np.ndarray, edges: np.ndarray, side: int) -> list[np.ndarray]:
    """What both show. `edges` are the steps that the first has more of at the top, bottom, left and right."""
    table, parts = _resamplers(side), []
    for images, cuts in ((first, edges), (second, -edges)):
        top, bottom, left, right = np.maximum(cuts, 0).T
        part = table[top, bottom] @ images.astype(float) @ table[left, right].transpose(0, 2, 1)
        part -= part.mean(axis=(1, 2), keepdims=True)
        parts.append(part / np.sqrt(np.einsum("nij,nij->n", part, part) + 1e-3)[:, None, None])
    return parts


def _align(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The correlation to be expected after one step of Lucas and Kanade's method, and that step for each edge."""
    count, side, _ = first.shape
    mean, along = (first + second) / 2, (np.arange(side) + 0.5) / side
    slope = np.asarray(np.gradient(np.eye(side), axis=0))
    down, across = slope @ mean, (mean.reshape(-1, side) @ slope.T).reshape(mean.shape)
    # The last three terms take up a change of exposure, which would otherwise pull at the edges.
    terms = np.empty((count, 8, side, side))
    factors = (down, 1 - along[:, None]), (down, -along[:, None]), (across, 1 - along), (across, -along)
    for term, (left, right) in enumerate((*factors, (mean, mean), (mean, 1), (1, 1))):
        np.multiply(left, right, out=terms[:, term])
    np.subtract(second, first, out=terms[:, 7])
    flat = terms.reshape(count, 8, -1)
    products = flat[:, :7] @ flat.mT
    step = np.linalg.solve(products[..., :7] + 1e-4 * np.eye(7), products[..., 7:])[..., 0]
    expected = np.einsum("nij,nij->n", first, second) + np.einsum("ni,ni->n", step, products[..., 7]) / 2
    return expected, np.rint(step[:, :4] * _STEPS_PER_PIXEL * SIDE / side).astype(int)


def _difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each block counts alike, so a shared outline cannot make up for another pattern inside it."""
    side = first.shape[1]
    blur = _smoothing(np.arange(side) + 0.5, side, 1.0)
    first, second = (image - blur @ image @ blur.T for image in (first, second))
    blocks = np.kron(np.eye(_BLOCKS), np.ones(_BLOCK))
    own, other, shared = (
        (blocks @ (a * b) @ blocks.T).reshape(len(a), -1)
        for a, b in ((first, first), (second, second), (first, second))
    )
    contrast = np.sqrt(own * other) + 1e-12
    weights = contrast / (contrast + _FAINT * contrast.mean(axis=1, keepdims=True))
    return np.sqrt(np.average((1 - shared / contrast) ** 2, axis=1, weights=weights))
