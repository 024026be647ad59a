"""From a space file and a backbone's sites to the decisions that a search makes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from nas_attn import attention
from nas_attn.errors import UserError, unknown
from nas_attn.models.insertion import Spec
from nas_attn.models.site import Site
from nas_attn.models.sites import Layout
from nas_attn.section import as_multiple
from nas_attn.space.spec import SpaceSpec, Where

MOST_SETTINGS_OF_A_TYPE = 1024
MOST_BACKBONES = 256


def combinations(knobs: Mapping[str, Sequence[Any]], most: int, what: str) -> list[dict[str, Any]]:
    if (number := math.prod(map(len, knobs.values()))) > most:
        raise UserError(f"{what}: its values make {number:,} combinations; the limit is {most:,}")
    return [dict(zip(knobs, values, strict=True)) for values in product(*knobs.values())]


def backbone_values(space: SpaceSpec, resizable: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The knobs' values. One like `0.75x` is relative to `resizable`, and left out if that has no number for it."""

    def resolved(knob: str, value: Any) -> Iterator[Any]:
        if (factor := as_multiple(value)) is None:
            yield value
        elif isinstance(own := resizable.get(knob), float):
            yield round(factor * own, 6)
        elif type(own) is int:
            # A width of 1 is a multiplier, where a depth of 1 or a width of 32 is a count.
            yield factor * own if knob == "width" and own < 4 else max(round(factor * own), 1)

    values = {knob: [each for v in listed for each in resolved(knob, v)] for knob, listed in space.backbone.items()}
    return {knob: each for knob, each in values.items() if each}


def attention_specs(space: SpaceSpec) -> list[Spec]:
    """Every type but `none`, with every combination of its knobs' values."""
    return [spec for name, knobs in space.attention.items() for spec in _settings_of(name, knobs)]


def _settings_of(name: str, knobs: dict[str, list[Any]]) -> Iterator[Spec]:
    kind = name if name in attention.TYPES else name.lower()
    if kind not in attention.TYPES:
        raise UserError(f"space.attention: {unknown('attention type', name, attention.TYPES)}")
    defaults, listed = attention.TYPES[kind].defaults, {}
    for knob, values in knobs.items():
        knob = knob if knob in defaults else knob.lower()
        is_one_tuple = isinstance(defaults.get(knob), tuple) and not any(isinstance(each, list) for each in values)
        listed[knob] = [values] if is_one_tuple else values
    valid, error = [], None
    for setting in combinations(listed, MOST_SETTINGS_OF_A_TYPE, f"space.attention.{name}"):
        try:
            attention.check_knobs(kind, setting)
            valid.append(setting)
        except UserError as refusal:
            error = refusal
    # Switches may contradict each other in some combinations, but each value must work in at least one.
    if any(all(each[knob] != value for each in valid) for knob, values in listed.items() for value in values):
        raise UserError(f"space.attention.{name}: {error}")
    if kind != "none":
        yield from ({"type": kind, **attention.check_knobs(kind, setting)} for setting in valid)


def site_groups(layout: Layout, where: Where) -> dict[str, list[Site]]:
    """The sites that each decision covers, at all the positions that it can choose from."""
    if where.modules:
        sites = layout.at_modules(where.modules)
    else:
        sites = [site for site in layout.sites if site.position == "stem" or site.position in where.all_positions]
    groups: dict[str, list[Site]] = {}
    for site in sites:
        if where.stages is None or set(layout.stages_of(site)).intersection(where.stages):
            groups.setdefault(_decision(site, where.per), []).append(site)
    return groups


def check_stages(layouts: Sequence[Layout], where: Where) -> None:
    stages = list(dict.fromkeys(stage for each in layouts for site in each.sites for stage in each.stages_of(site)))
    # A space that is meant for any detector also serves one without a neck.
    wanted = [stage for stage in where.stages or () if stage != "neck" or stage in stages] or where.stages or []
    for stage in wanted:
        if stage not in stages:
            raise UserError(f"space.where.stages: the model has no stage {stage}; it has {', '.join(map(str, stages))}")
    chosen = [(each, site) for each in layouts for sites in site_groups(each, where).values() for site in sites]
    covered = {stage for layout, site in chosen for stage in layout.stages_of(site)}
    missing = [stage for stage in wanted if stage not in covered]
    if missing or (covered <= {"stem"} and not where.stages and not where.modules and len(stages) > 1):
        sites = [site for layout in layouts for site in layout.sites if not missing or site.stage == missing[0]]
        positions = ", ".join(dict.fromkeys(site.position for site in sites))
        raise UserError(
            f"space.where: {f'stage {missing[0]}' if missing else 'the model'} has no site at "
            f"{' or '.join(where.modules or where.all_positions)}; its positions are {positions}"
        )


def _decision(site: Site, per: str) -> str:
    if per == "network":
        return "network"
    if per == "stage" or site.position == "stem":
        return site.stage_name
    return site.name if site.block is None else f"{site.stage_name}.block{site.block}"
