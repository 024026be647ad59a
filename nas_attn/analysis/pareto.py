"""Pareto fronts over named objectives."""

from collections.abc import Mapping, Sequence
from typing import Any

import moocore
import numpy as np

MAXIMISED = ("accuracy", "efficiency")


def efficiency(accuracy: Any, params: Any) -> Any:
    """E: accuracy in percent per million parameters."""
    return accuracy / (params / 1e6)


def pareto_ranks(columns: Mapping[str, Any], objectives: Sequence[str]) -> np.ndarray:
    """For each row, 0 if no other is at least as good in all objectives and better in one, 1 for the next front, ..."""
    losses = np.column_stack(
        [np.asarray(columns[name], dtype=float) * (-1 if name in MAXIMISED else 1) for name in objectives]
    )
    if losses.shape[1] == 1 or not len(losses):
        return np.unique(losses[:, 0], return_inverse=True)[1]
    ranks = moocore.pareto_rank(losses)
    return ranks - ranks.min()
