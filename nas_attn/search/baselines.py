"""The networks that a search is measured against."""

from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any

import numpy as np

from nas_attn import attention
from nas_attn.space.architecture import Architecture
from nas_attn.space.domain import Point, Slot
from nas_attn.space.space import Space

SHARE_OF_TRIALS = 1 / 3


def baselines(space: Space, trials: int | None) -> list[Architecture]:
    """The model as given; then, within a share of the trials, each type everywhere and the other plain backbones."""
    nothing = [0] * len(space.attention_slots)
    # The model's own knobs first, then the larger backbones.
    order = sorted(
        range(len(space.backbones)),
        key=lambda index: (space.backbones[index] is not space.catalog.base, -space.base_costs[index, 0]),
    )
    kinds = dict.fromkeys(str(option["type"]) for slot in space.attention_slots for option in slot.options[1:])
    everywhere = [next(_affordable(space, order, _everywhere(space, kind)), None) for kind in kinds]
    plain = [point for point in _affordable(space, order, nothing) if point]
    given = space.catalog.base.architecture({})
    others = [space.architecture(point) for point in plain if space.architecture(point) != given]
    placed = [space.architecture(point) for point in everywhere if point]
    # Two types for each further backbone: the types are what the study is about.
    mixed = [each for group in zip_longest(placed[::2], placed[1::2], others) for each in group if each]
    most = len(kinds) if trials is None else int(trials * SHARE_OF_TRIALS)
    return list(dict.fromkeys([given, *mixed[:most]]))


def _affordable(space: Space, backbones: list[int], options: list[int]) -> Iterator[Point]:
    points = (space.point(backbone, options) for backbone in backbones)
    return (point for point in points if space.within_constraints(np.array([point]))[0])


def _everywhere(space: Space, kind: str) -> list[int]:
    """The type in every block, as papers place it: at the first position listed, with knobs nearest their defaults."""
    defaults = attention.TYPES[kind].defaults

    def unusual(option: Mapping[str, Any]) -> int:
        return sum(option[knob] != default for knob, default in defaults.items() if knob in option)

    def choose(slot: Slot) -> int:
        if slot.stage == "stem" and space.allows_none and len(space.attention_slots) > 1:
            return 0
        indices = [index for index, option in enumerate(slot.options) if option["type"] == kind]
        return min(indices, key=lambda index: unusual(slot.options[index]), default=0)

    return [choose(slot) for slot in space.attention_slots]
