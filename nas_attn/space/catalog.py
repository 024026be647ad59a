"""What is known about backbones and attention modules without training them, each worked out once."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from nas_attn import attention
from nas_attn.errors import UserError
from nas_attn.models.cost import count
from nas_attn.models.factory import Factory
from nas_attn.models.insertion import Spec, example_at, resolve, seeded, split
from nas_attn.models.settings import knobs_key
from nas_attn.models.site import Site
from nas_attn.models.sites import Layout
from nas_attn.models.trace import evaluating, tensors_in
from nas_attn.space.architecture import Architecture

COUNTS = ("params", "macs", "other_ops")
Placement = Mapping[Site, Spec]


@dataclass(frozen=True, eq=False)
class Backbone:
    knobs: dict[str, Any]
    layout: Layout
    counts: np.ndarray
    replaceable: dict[Site, np.ndarray]
    """The counts of each convolution that attention can replace."""

    def resolve(self, placement: Mapping[str, Spec | str]) -> Placement:
        return resolve(self.layout, placement)

    def architecture(self, placement: Placement) -> Architecture:
        return Architecture.of(self.knobs, {site.name: spec for site, spec in placement.items()})


class Catalog:
    def __init__(self, factory: Factory) -> None:
        self.factory = factory
        self.defaults = factory.source.knob_defaults() | factory.settings.knobs
        self.resizable = {} if factory.settings.fine_tunes else self.defaults
        """The knobs that may change, which is none where weights must fit."""
        self.uncounted: set[str] = set()
        self._by_knobs: dict[str, Backbone] = {}
        self._by_behaviour: dict[Hashable, Backbone] = {}
        self._slot_counts: dict[Hashable, np.ndarray] = {}
        self.base = self.backbone({})

    def backbone(self, knobs: Mapping[str, Any]) -> Backbone:
        """Knobs that give the same network give the same object."""
        knobs = {name: value for name, value in knobs.items() if self.defaults.get(name, ...) != value}
        if (key := knobs_key(knobs)) not in self._by_knobs:
            model, example = self.factory.backbone(knobs, seed=0), self.factory.example
            with evaluating(model):
                behaviour = _description(model), *(output.numpy().tobytes() for output in tensors_in(model(example)))
            if behaviour not in self._by_behaviour:
                layout, cost = self.factory.layout(knobs), count(model, example)
                replaceable = {
                    site: _convolution_counts(model.get_submodule(site.module), site)
                    for site in layout.sites
                    if site.side == "replace"
                }
                counts = np.array([getattr(cost, name) for name in COUNTS])
                self._by_behaviour[behaviour] = Backbone(knobs, layout, counts, replaceable)
                self.uncounted.update(cost.uncounted)
            self._by_knobs[key] = self._by_behaviour[behaviour]
        return self._by_knobs[key]

    def unpack(self, architecture: Architecture) -> tuple[Backbone, Placement]:
        backbone = self.backbone(architecture.backbone)
        return backbone, backbone.resolve(architecture.attention)

    def added_counts(self, backbone: Backbone, placement: Placement) -> np.ndarray:
        """What the placement adds to the backbone, in the order of `COUNTS`."""
        added = np.zeros(len(COUNTS), dtype=np.int64)
        for site, spec in placement.items():
            # A checkpoint's attention may differ from a new module by its blend.
            if (key := (module_key(site, spec), self.factory.checkpoint and site.name)) not in self._slot_counts:
                self._slot_counts[key] = self._count_slot(backbone, site, spec)
            added += self._slot_counts[key] - backbone.replaceable.get(site, 0)
        return added

    def counts(self, architecture: Architecture) -> dict[str, int]:
        backbone, placement = self.unpack(architecture)
        return dict(zip(COUNTS, (backbone.counts + self.added_counts(backbone, placement)).tolist(), strict=True))

    def widened(self, architecture: Architecture, cost: str) -> Architecture | None:
        """The plain backbone whose width brings it nearest to the architecture's `cost`, if it has a width."""
        knobs, target = architecture.backbone, self.counts(architecture)[cost]
        width = (self.defaults | knobs).get("width")
        if not isinstance(self.resizable.get("width"), int | float):
            return None
        tried = [self.backbone(knobs)]
        column = COUNTS.index(cost)
        for _ in range(3):
            # Cost grows about as the square of the width.
            width = round(width * float(target / tried[-1].counts[column]) ** 0.5, 3)
            try:
                tried.append(self.backbone(knobs | {"width": width}))
            except UserError:  # a user's model may take only some widths
                break
        return min(tried, key=lambda backbone: abs(backbone.counts[column] - target)).architecture({})

    def _count_slot(self, backbone: Backbone, site: Site, spec: Spec) -> np.ndarray:
        example = example_at(site)
        try:
            with seeded(0):
                slot = self.factory.slot(backbone.knobs, site, spec)
            cost = count(slot, example)
            with evaluating(slot):
                shape = slot(example).shape
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"{spec['type']} fails at {site.name}: {type(error).__name__}: {error}") from error
        if site.stride == 1 and shape != example.shape:
            raise UserError(
                f"{spec['type']} must keep its input's shape, {tuple(example.shape)}, but gives {tuple(shape)}"
            )
        self.uncounted.update(cost.uncounted)
        return np.array([getattr(cost, name) for name in COUNTS])


def module_key(site: Site, spec: Spec) -> Hashable:
    """Equal for two inserted modules that are the same network on the same input."""
    kind, knobs = split(spec)
    signature = attention.signature(kind, site.channels, site.size, knobs)
    return signature, site.channels, site.size, site.stride, site.side == "replace"


def network_key(placement: Placement) -> frozenset[Hashable]:
    """Equal for two placements that make one network of a backbone."""
    modules: dict[Hashable, tuple[Hashable, ...]] = {}
    for site in sorted(placement, key=lambda site: site.position == "stage_end"):
        modules[site.tap] = (*modules.get(site.tap, ()), module_key(site, placement[site]))
    return frozenset(modules.items())


def _description(model: nn.Module) -> str:
    """With each layer's plain attributes, because a knob such as a dropout rate shows only in training."""
    attributes = [
        [each for each in vars(layer).values() if isinstance(each, int | float | str)] for layer in model.modules()
    ]
    return f"{model!r} {attributes}"


def _convolution_counts(layer: Any, site: Site) -> np.ndarray:
    pixels = site.output_size[0] * site.output_size[1]
    return np.array([sum(each.numel() for each in layer.parameters()), layer.weight.numel() * pixels, 0])


def label(backbone: Backbone, placement: Placement) -> str:
    """For example `se(reduction=8) pre_add@2,3; cbam@stem; width=0.5`. `2.1` would be block 1 of stage 2."""
    groups: dict[tuple[str, str], list[Site]] = {}
    order = {site: index for index, site in enumerate(backbone.layout.sites)}
    for site in sorted(placement, key=lambda site: (order.get(site, len(order)), site.name)):
        position = "" if site.block is None else f" {site.position}"
        groups.setdefault((module_label(placement[site]), position), []).append(site)
    parts = [
        f"{module}{position}@{','.join(_places(sites, backbone.layout.sites))}"
        for (module, position), sites in groups.items()
    ]
    return "; ".join([*(parts or ["plain"]), *_assignments(backbone.knobs)])


def module_label(spec: Spec) -> str:
    kind, knobs = split(spec)
    return f"{kind}({', '.join(_assignments(knobs))})" if knobs else kind


def _assignments(knobs: Mapping[str, Any]) -> list[str]:
    return [
        f"{name}={'/'.join(map(str, value)) if isinstance(value, tuple | list) else value}"
        for name, value in sorted(knobs.items())
    ]


def _places(chosen: Sequence[Site], every: Sequence[Site]) -> list[str]:
    def place(site: Site) -> str:
        if site.block is None:
            return site.name
        peers = (each for each in every if (each.stage, each.position) == (site.stage, site.position))
        return str(site.stage) if all(peer in chosen for peer in peers) else f"{site.stage}.{site.block}"

    return list(dict.fromkeys(map(place, chosen)))
