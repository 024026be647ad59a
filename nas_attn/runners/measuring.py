"""Time and memory on a worker's machine, measured while no run is training."""

import math
import statistics
import time
from collections.abc import Hashable
from itertools import islice, pairwise

import torch
from torch import Tensor, nn

from nas_attn.errors import UserError
from nas_attn.guest import threads
from nas_attn.models.insertion import example_at, make_slot
from nas_attn.models.settings import LatencySettings
from nas_attn.runners.interface import Job
from nas_attn.runners.worker import Worker, make_space
from nas_attn.space.architecture import Architecture
from nas_attn.space.catalog import Placement, module_key
from nas_attn.study.records import LatencyParts

_SECONDS_PER_MODULE = 0.01
_WARM_UP_CALLS = 3
_LEAST_CALLS = 7


def rehearse(worker: Worker, architecture: Architecture, steps: int, seconds: float = math.inf) -> float:
    """Train for a few steps or seconds, and return the seconds that a whole run would train for."""
    trainer = worker.trainer(Job(0, architecture, seed=0))
    marks = [time.perf_counter()]
    for _ in islice(trainer.run(), steps):
        trainer.loss_sum.item()  # waits for the GPU
        marks.append(time.perf_counter())
        if marks[-1] - marks[0] > seconds:
            break
    return min(after - before for before, after in pairwise(marks)) * trainer.steps


def gpu_memory(worker: Worker, architecture: Architecture) -> tuple[int, int] | None:
    """The bytes that training it takes, and those of the GPU. None without one."""
    if worker.device.type != "cuda":
        return None
    total = torch.cuda.mem_get_info()[1]
    if worker.recipe.function:  # nothing is known of its batches
        return total, total
    try:
        rehearse(worker, architecture, steps=5)
    except torch.OutOfMemoryError:
        return total, total
    return torch.cuda.memory_reserved(), total


def latencies(worker: Worker, architectures: list[Architecture]) -> list[float]:
    factory = worker.factory
    models = (factory.build(each.backbone, each.attention, seed=0) for each in architectures)
    return [measure_latency(model, factory.example, worker.settings.latency) for model in models]


def latency_parts(worker: Worker) -> LatencyParts:
    """The sampler estimates a whole network's latency from these."""
    factory, settings = worker.factory, worker.settings.latency
    space = make_space(worker.settings, factory)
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
    return LatencyParts(base, by_slot)


def measure_latency(module: nn.Module, example: Tensor, settings: LatencySettings, seconds: float = 0.1) -> float:
    """Median milliseconds per batch in float32. The module is left on the device, in evaluation mode."""
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise UserError("latency.device is cuda, but there is no GPU here; set it to cpu")
    device = torch.device(settings.device)
    module.to(device).eval()
    batch = example[:1].repeat_interleave(settings.batch_size, dim=0).to(device)
    readings: list[float] = []
    with threads(settings.threads), torch.no_grad():
        while len(readings) < _WARM_UP_CALLS + _LEAST_CALLS or sum(readings[_WARM_UP_CALLS:]) < seconds:
            start = time.perf_counter()
            module(batch)
            torch.get_device_module(device).synchronize()
            readings.append(time.perf_counter() - start)
    return 1000 * statistics.median(readings[_WARM_UP_CALLS:])
