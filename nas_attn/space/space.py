"""A space file applied to a model: every architecture as a point, with its cost."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nas_attn.errors import UserError
from nas_attn.models.insertion import Spec, unfit
from nas_attn.models.site import Site
from nas_attn.space.architecture import Architecture
from nas_attn.space.catalog import COUNTS, Catalog, Placement, network_key
from nas_attn.space.choices import (
    MOST_BACKBONES,
    attention_specs,
    backbone_values,
    check_stages,
    combinations,
    site_groups,
)
from nas_attn.space.domain import Domain, Point, Points, Slot
from nas_attn.space.spec import SpaceSpec, Where

COSTS = (*COUNTS, "latency")
NONE: Mapping[str, Hashable] = {"type": "none"}


class Space(Domain):
    """The slots are the backbone's knobs, then one for each attention decision.

    Option 0 of an attention slot is always `none`, so that plain backbones have a point too. It is infeasible unless
    the file lists it. Costs add up, so arrays indexed by [backbone, option] price any number of points at once.
    """

    def __init__(
        self, spec: SpaceSpec, catalog: Catalog, minimise: Sequence[str], constraints: Mapping[str, float]
    ) -> None:
        self.catalog, self.minimise, self.constraints = catalog, minimise, constraints
        self.allows_none = "none" in map(str.lower, spec.attention)
        self.left_out: dict[tuple[str, str], list[str]] = {}
        """(type, reason) -> the sites that it cannot serve."""
        specs = attention_specs(spec)
        knobs = backbone_values(spec, catalog.resizable)
        self.backbones = [catalog.backbone(each) for each in combinations(knobs, MOST_BACKBONES, "space.backbone")]
        check_stages([backbone.layout for backbone in self.backbones], spec.where)
        self._grid = tuple(map(len, knobs.values()))
        self._first_alike = np.array([self.backbones.index(backbone) for backbone in self.backbones])
        knob_slots = [
            Slot(knob, tuple({"value": tuple(each) if isinstance(each, list) else each} for each in values))
            for knob, values in knobs.items()
        ]
        self.slots: list[Slot] = knob_slots
        self.placements: list[list[list[Placement]]] = []
        """By attention slot, backbone and option."""
        groups = [site_groups(backbone.layout, spec.where) for backbone in self.backbones]
        for name in dict.fromkeys(name for each in groups for name in each):
            self._add_slot(name, [each.get(name, []) for each in groups], specs, spec.where)
        if specs and not self.placements:
            raise UserError(f"space: no attention fits the chosen sites. {'; '.join(self.exclusions())}")
        if not self.slots:
            self.slots.append(Slot("network", (NONE,), "network"))
            self.placements.append([[{}]])

        keys = self._keys = [[list(map(network_key, options)) for options in slot] for slot in self.placements]
        self._representative = [np.array([_first_equal(options) for options in slot]) for slot in keys]
        self.base_costs = np.array([[*backbone.counts, 0.0] for backbone in self.backbones])
        self.added_costs = [
            np.array(
                [
                    [[*catalog.added_counts(backbone, placement), 0.0] for placement in options]
                    for backbone, options in zip(self.backbones, slot, strict=True)
                ]
            )
            for slot in self.placements
        ]

    @property
    def attention_slots(self) -> list[Slot]:
        return self.slots[len(self._grid) :]

    def costs(self, points: Points) -> np.ndarray:
        if not self.minimise:
            return np.ones((len(points), 1))
        return np.maximum(self.all_costs(points)[:, [COSTS.index(name) for name in self.minimise]], 1e-6)

    def all_costs(self, points: Points) -> np.ndarray:
        """One column for each of `COSTS`. Latency is a sum over parts, and 0 until `set_latencies`."""
        backbones, choices = self._parts(points)
        added = (costs[backbones, options] for costs, options in zip(self.added_costs, choices, strict=True))
        return sum(added, self.base_costs[backbones])

    def canonical(self, points: Points) -> Points:
        backbones, choices = self._parts(points)
        options = [first[backbones, chosen] for first, chosen in zip(self._representative, choices, strict=True)]
        knobs = np.unravel_index(self._first_alike[backbones], self._grid) if self._grid else ()
        return np.column_stack([*knobs, *options])

    def within_constraints(self, points: Points) -> np.ndarray:
        return np.all(self.all_costs(points) <= [self.constraints.get(name, math.inf) for name in COSTS], axis=1)

    def feasible(self, points: Points) -> np.ndarray:
        allowed = self.within_constraints(points)
        if not self.allows_none:
            backbones, choices = self._parts(points)
            for first, chosen in zip(self._representative, choices, strict=True):
                allowed &= (chosen > 0) | ~np.any(first, axis=1)[backbones]
        return allowed

    def set_latencies(self, base: Sequence[float], added: Sequence[Any]) -> None:
        for costs, latencies in zip([self.base_costs, *self.added_costs], [base, *added], strict=True):
            costs[..., -1] = latencies

    def point(self, backbone: int, options: Sequence[int]) -> Point:
        knobs = np.unravel_index(backbone, self._grid) if self._grid else ()
        return tuple(self.canonical(np.array([[*knobs, *options]]))[0].tolist())

    def architecture(self, point: Point) -> Architecture:
        (backbone,), choices = self._parts(self.canonical(np.array([point])))
        chosen = [slot[backbone][option] for slot, (option,) in zip(self.placements, choices, strict=True)]
        return self.backbones[backbone].architecture({site: spec for each in chosen for site, spec in each.items()})

    def locate(self, architecture: Architecture) -> tuple[Architecture, Point | None]:
        """The canonical form of any architecture of this model, and its point if the space has one."""
        backbone, placement = self.catalog.unpack(architecture)
        if backbone in self.backbones:
            index, key = self.backbones.index(backbone), network_key(placement)
            options = [
                max(range(len(slot[index])), key=lambda each: len(slot[index][each]) * (slot[index][each] <= key))
                for slot in self._keys
            ]
            if frozenset().union(*(slot[index][each] for slot, each in zip(self._keys, options, strict=True))) == key:
                return self.architecture(point := self.point(index, options)), point
        return backbone.architecture(placement), None

    def size(self) -> int:
        """The number of different networks, before constraints."""
        return sum(
            math.prod(len(set(first[index, 0 if self.allows_none else 1 :].tolist())) for first in self._representative)
            for index in set(self._first_alike.tolist())
        )

    def cost_range(self, name: str) -> tuple[float, float]:
        column, first = COSTS.index(name), 0 if self.allows_none else 1
        added = [costs[:, first:, column] for costs in self.added_costs]
        least = self.base_costs[:, column] + sum(costs.min(axis=1) for costs in added)
        most = self.base_costs[:, column] + sum(costs.max(axis=1) for costs in added)
        return float(least.min()), float(most.max())

    def largest(self) -> Architecture:
        """The architecture with the most element-wise work, which is what fills memory in training."""
        column = COSTS.index("other_ops")
        added = [costs[..., column] for costs in self.added_costs]
        backbone = int((self.base_costs[:, column] + sum(costs.max(axis=1) for costs in added)).argmax())
        return self.architecture(self.point(backbone, [int(costs[backbone].argmax()) for costs in added]))

    def with_every_type(self) -> list[Architecture]:
        """A few networks of the model as given that hold each attention type between them."""
        backbone = self.backbones.index(self.catalog.base) if self.catalog.base in self.backbones else 0
        networks: list[Architecture] = []
        seen = {"none"}
        while True:
            options = []
            for slot, placements in zip(self.attention_slots, self.placements, strict=True):
                fitting = (index for index, placement in enumerate(placements[backbone]) if placement)
                options.append(next((index for index in fitting if slot.options[index]["type"] not in seen), 0))
                seen.add(str(slot.options[options[-1]]["type"]))
            if not any(options):
                return networks
            networks.append(self.architecture(self.point(backbone, options)))

    def candidate(self, knobs: Mapping[str, Any], attention: Mapping[str, Any]) -> Architecture:
        """The canonical form of an architecture as a user writes it."""
        backbone = self.catalog.backbone(knobs)
        architecture = backbone.architecture(backbone.resolve(attention))
        self.catalog.counts(architecture)
        return self.locate(architecture)[0]

    def check_constraints(self) -> None:
        for name, limit in self.constraints.items():
            if (least := self.cost_range(name)[0]) > limit:
                shown, unit = (",.3g", " ms") if name == "latency" else (",.10g", "")
                raise UserError(
                    f"constraints.{name}: no network is within {limit:{shown}}{unit}; the cheapest in the space has "
                    f"{least:{shown}}{unit}. Raise the limit, or add narrower backbones to space.backbone."
                )

    def exclusions(self) -> list[str]:
        return [
            f"{kind} is left out at {', '.join(sites[:3])}{f' and {len(sites) - 3} more' * (len(sites) > 3)}: {reason}"
            for (kind, reason), sites in self.left_out.items()
        ]

    def _parts(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Each point's backbone, and for each attention slot each point's option."""
        knobs, choices = points.T[: len(self._grid)], points.T[len(self._grid) :]
        backbones = np.ravel_multi_index(tuple(knobs), self._grid) if self._grid else np.zeros(len(points), dtype=int)
        return np.asarray(backbones), choices

    def _add_slot(self, name: str, sites_by_backbone: list[list[Site]], specs: list[Spec], where: Where) -> None:
        sites = [site for each in sites_by_backbone for site in each]
        present = {site.position for site in sites}
        options: list[Mapping[str, Hashable]] = [NONE]
        placements: list[list[Placement]] = [[{} for _ in sites_by_backbone]]
        seen = {tuple(map(network_key, placements[0]))}
        for spec in specs:
            wanted = where.positions(spec["type"])
            # The stem and the outputs of `where.modules` are there whatever the position.
            is_for_stem = present == {"stem"} and (wanted == where.position or wanted != ["replace"])
            fixed = ["stem"] if is_for_stem else ["after"] * bool(where.modules)
            for position in [each for each in dict.fromkeys([*wanted, *fixed]) if each in present]:
                placed: list[Placement] = [dict(self._place(spec, position, each)) for each in sites_by_backbone]
                if (key := tuple(map(network_key, placed))) not in seen:
                    seen.add(key)
                    options.append({**spec, "position": position})
                    placements.append(placed)
        if len(options) > 1:
            self.slots.append(Slot(name, tuple(options), "network" if name == "network" else str(sites[0].stage)))
            self.placements.append([list(each) for each in zip(*placements, strict=True)])

    def _place(self, spec: Spec, position: str, sites: list[Site]) -> Iterator[tuple[Site, Spec]]:
        for site in sites:
            if site.position == position or (site.position == "stem" and position != "replace"):
                if not (reason := unfit(site, spec)):
                    yield site, spec
                elif site.name not in (names := self.left_out.setdefault((spec["type"], reason), [])):
                    names.append(site.name)


def _first_equal(keys: Sequence[Hashable]) -> list[int]:
    first: dict[Hashable, int] = {}
    return [first.setdefault(key, index) for index, key in enumerate(keys)]
