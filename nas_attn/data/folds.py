"""Folds of the images outside validation, for test splits that are too small to judge by."""

import numpy as np

from nas_attn.data.dataset import Dataset
from nas_attn.errors import UserError

MOST_BY_DEFAULT = 6


def usual_count(dataset: Dataset) -> int:
    """As many as keep each fold about the size of the test split, and so each training set the size of the search's."""
    train, test = dataset.splits["train"], dataset.splits["test"]
    count = min(1 + round(len(train) / len(test)), MOST_BY_DEFAULT, 1 + len(np.unique(train.groups)))
    return count if count > 2 else 1


def fold_numbers(dataset: Dataset, count: int) -> np.ndarray:
    """For the training images and then the test images, which are fold 0. No group is parted."""
    train = dataset.splits["train"]
    _, first, group, sizes = np.unique(train.groups, return_index=True, return_inverse=True, return_counts=True)
    if len(first) < count - 1:
        raise UserError(f"data.folds is {count}, but the training split has only {len(first)} groups of images")
    # Dealing the groups out class by class, and the largest first, keeps classes and sizes even.
    classes = train.labels[first] if train.labels.ndim == 1 else np.zeros(len(first))
    dealt = np.empty(len(first), dtype=np.int64)
    dealt[np.lexsort((first, -sizes, classes))] = 1 + np.arange(len(first)) % (count - 1)
    return np.concatenate([dealt[group], np.zeros(len(dataset.splits["test"]), dtype=np.int64)])
