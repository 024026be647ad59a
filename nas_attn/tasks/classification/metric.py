"""A classifier's scores on any resample of the images. Counting directly keeps hundreds of resamples cheap."""

import numpy as np


def score(metric: str, guesses: np.ndarray, truth: np.ndarray, classes: int) -> float:
    """In percent."""
    hits = np.bincount(truth[guesses == truth], minlength=classes)
    if metric == "accuracy":
        return 100 * float(hits.sum()) / len(truth)
    total = np.bincount(truth, minlength=classes)
    if metric == "macro_f1":
        hits, total = 2 * hits, total + np.bincount(guesses, minlength=classes)
    return 100 * float(np.mean(hits[total > 0] / total[total > 0]))


class Ranking:
    """The area under each class's ROC curve against all other classes. A resample only weighs the images anew."""

    def __init__(self, log_probabilities: np.ndarray, truth: np.ndarray) -> None:
        self._truth = truth
        self._levels = [np.unique(column, return_inverse=True)[1].astype(np.int32) for column in log_probabilities.T]

    def areas(self, images: np.ndarray) -> np.ndarray:
        """In percent; NaN for a class that has all of the images or none."""
        weights, areas = np.bincount(images, minlength=len(self._truth)), np.full(len(self._levels), np.nan)
        for label, levels in enumerate(self._levels):
            own = np.bincount(levels, weights * (self._truth == label))
            others = np.bincount(levels, weights) - own
            if pairs := own.sum() * others.sum():
                areas[label] = 100 * own @ (others.cumsum() - others / 2) / pairs  # a tie counts half
        return areas

    def score(self, images: np.ndarray) -> float:
        areas = self.areas(images)
        return 50.0 if np.isnan(areas).all() else float(np.nanmean(areas))
