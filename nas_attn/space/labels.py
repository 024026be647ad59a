"""One readable line for an architecture."""

from collections.abc import Mapping, Sequence
from typing import Any

from nas_attn.models.insertion import Spec, split
from nas_attn.models.sites import Site
from nas_attn.space.catalog import Backbone, Placement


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
