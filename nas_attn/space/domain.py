"""A search space as samplers see it: a row of slots, each holding one of its options."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Point = tuple[int, ...]
"""The index of the chosen option in each slot."""
Points = NDArray[np.int64]
"""One point per row."""


@dataclass(frozen=True)
class Slot:
    """One decision.

    An attention slot has a stage. Its options look like `{"type": "se", "position": "after", "reduction": 8}`,
    or `{"type": "none"}`, which is first where it is allowed. Any other slot (a backbone's knob, a table's column)
    has no stage, and its options look like `{"value": 0.5}`.
    """

    name: str
    options: tuple[Mapping[str, Hashable], ...]
    stage: str | None = None


class Domain(ABC):
    """Slots, and what is known of every point before it is trained."""

    slots: Sequence[Slot]

    @abstractmethod
    def costs(self, points: Points) -> NDArray[np.float64]:
        """One row per point, one positive column per cost to be minimised. There is always at least one column."""

    def canonical(self, points: Points) -> Points:
        """The same points, with all those that give one network replaced by one of them."""
        return points

    def feasible(self, points: Points) -> NDArray[np.bool_]:
        """Which points meet the constraints."""
        return np.ones(len(points), dtype=bool)
