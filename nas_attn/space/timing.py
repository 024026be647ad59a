"""The latency of a space's parts, from which the sampler estimates that of whole networks."""

from collections.abc import Hashable
from typing import Any

from nas_attn.models.insertion import example_at, make_slot
from nas_attn.models.latency import measure_latency
from nas_attn.models.settings import LatencySettings
from nas_attn.space.catalog import Placement, module_key
from nas_attn.space.space import Space

_SECONDS_PER_MODULE = 0.01


def measure_parts(space: Space, settings: LatencySettings) -> dict[str, Any]:
    """The arguments of `Space.set_latencies`, in milliseconds."""
    factory = space.catalog.factory
    modules: dict[Hashable, float] = {}
    base, replaced = [], {}
    for index, backbone in enumerate(space.backbones):
        model = factory.backbone(backbone.knobs, seed=0)
        base.append(measure_latency(model, factory.example, settings))
        for site in backbone.replaceable:
            layer = model.get_submodule(site.module)
            replaced[index, site] = measure_latency(layer, example_at(site), settings, _SECONDS_PER_MODULE)

    def added(index: int, placement: Placement) -> float:
        for site, spec in placement.items():
            if (key := module_key(site, spec)) not in modules:
                slot = make_slot(site, spec, factory.settings.starts_as_identity)
                modules[key] = measure_latency(slot, example_at(site), settings, _SECONDS_PER_MODULE)
        return sum(modules[module_key(site, spec)] - replaced.get((index, site), 0) for site, spec in placement.items())

    by_slot = [
        [[added(index, each) for each in options] for index, options in enumerate(slot)] for slot in space.placements
    ]
    return {"base": base, "added": by_slot}
