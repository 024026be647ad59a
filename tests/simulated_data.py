"""Two networks that are equally good, compared on few or grouped images with the product's resamples and intervals."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from nas_attn.analysis.difference import difference, error_rate, looks_up_to
from nas_attn.study.records import DataSummary, Outcome
from nas_attn.training.scoring import RESAMPLES, resamples_of

SEEDS = 12


class Finding(NamedTuple):
    rate: float
    margin: float


def false_wins(studies: int, groups: int, size: int, folds: int = 1, knows_groups: bool = True) -> Finding:
    """Each fold has `groups` groups of `size` images. A win at any look counts.

    An image's difficulty has parts of its own and of its group, each partly particular to the network, and a part of
    the run. Each fold of the data also suits a network more or less as training data, which makes folds overlap.
    """
    images = groups * size
    units = np.arange(images) // (size if knows_groups else 1)
    weights = np.array([np.bincount(each, minlength=images) for each in resamples_of(units, RESAMPLES)], np.float32)
    weights *= 100 / weights.sum(axis=1, keepdims=True)
    counts = [{"train": 5 * each, "val": each, "test": each} for each in (images, int(units.max()) + 1)]
    data = DataSummary([], (1, 8, 8), counts[0], "", groups=counts[1], folds=folds)
    wins, margins = [], []
    for study in range(studies):
        rng = np.random.default_rng(study)
        by_image = 0.7 * rng.standard_normal((folds, images)) + 0.15 * rng.standard_normal((2, folds, images))
        by_group = 0.55 * rng.standard_normal((folds, groups)) + 0.3 * rng.standard_normal((2, folds, groups))
        difficulty = by_image + np.repeat(by_group, size, axis=2)
        lessons = rng.normal(0, 0.03, (2, folds)) * (folds > 1)
        learnt = (lessons.sum(axis=1, keepdims=True) - lessons) / max(folds - 1, 1) ** 0.5
        turn = np.arange(SEEDS) % folds
        level = ndtri(0.85) + learnt[:, turn] + rng.normal(0, 0.03, (2, SEEDS))
        right = difficulty[:, turn] + 0.3 * rng.standard_normal((2, SEEDS, images)) < level[..., None]
        runs = [
            [
                Outcome("complete", test_accuracy=100 * each.mean(), test_resampled=(weights @ each).tolist())
                for each in own
            ]
            for own in right.astype(np.float32)
        ]
        pairs, alpha = list(zip(*runs, strict=True)), error_rate(1, 1)
        gains = [difference(pairs[: look.seeds], data).at(look) for look in looks_up_to(SEEDS, 1, folds)]
        wins.append(any(gain.mean > gain.margin(alpha) for gain in gains))
        margins.append(gains[-1].margin(alpha))
    return Finding(float(np.mean(wins)), float(np.mean(margins)))
