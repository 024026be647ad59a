"""Timing networks, in turns with the model as given, so that a busy machine slows both alike."""

import math
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from tempfile import gettempdir

import numpy as np
import torch
from torch import Tensor, nn

from nas_attn.errors import UserError
from nas_attn.guest import threads
from nas_attn.models.graphs import Predictor, load_onnx, write_graphs
from nas_attn.models.insertion import example_at, make_slot
from nas_attn.models.settings import LatencySettings
from nas_attn.runners.worker import Worker, make_space
from nas_attn.scratch import scratch_folder
from nas_attn.space.architecture import Architecture
from nas_attn.space.catalog import Placement, module_key
from nas_attn.study.records import Latency, LatencyParts, RelativeLatency

Call = Callable[[], object]
GIVEN = Architecture.of({}, {})
_SECONDS_PER_MODULE, _SECONDS_PER_NETWORK = 0.01, 0.2
_WARM_UP_CALLS, _LEAST_CALLS = 3, 7
_STRETCHES = 10
_MOST_RETIMINGS = 4


def given_latency(worker: Worker) -> Latency:
    """The quietest of several stretches: other work on the machine only ever adds time."""
    call = _network(worker, GIVEN, worker.settings.latency)
    stretches = [readings([call], worker.settings.latency, _SECONDS_PER_NETWORK)[0] for _ in range(_STRETCHES)]
    return _summary(GIVEN, min(stretches, key=lambda each: float(np.median(each))))


def latencies(
    worker: Worker, architectures: list[Architecture], given: float, limit: float = math.inf
) -> list[Latency]:
    """`given` is the latency of the model as given. Timing goes on while `limit` is within a network's spread."""
    settings = worker.settings.latency
    reference, found = _network(worker, GIVEN, settings), []
    for architecture in architectures:
        calls, scaled = [reference, _network(worker, architecture, settings)], np.empty(0)
        for attempt in range(1 + _MOST_RETIMINGS):
            plain, own = readings(calls, settings, _SECONDS_PER_NETWORK * 2**attempt)
            timing = _summary(architecture, scaled := np.append(scaled, given * own / plain))
            if not (timing.low or 0) <= limit <= (timing.high or 0):
                break
        found.append(timing)
    return found


def relative_latency(worker: Worker, architecture: Architecture) -> RelativeLatency:
    ratios = {}
    for runtime in ("onnx", "torch"):
        settings = worker.settings.latency.model_copy(update={"runtime": runtime})
        with suppress(UserError):  # not every network has an ONNX graph
            calls = [_network(worker, each, settings) for each in (GIVEN, architecture)]
            plain, own = readings(calls, settings, _SECONDS_PER_NETWORK)
            ratios[runtime] = round(float(np.median(own / plain)), 3)
    return RelativeLatency(architecture.id, ratios)


def latency_parts(worker: Worker, given: float) -> LatencyParts:
    """The sampler estimates a whole network's latency from these. Single modules are always timed in torch."""
    factory, settings = worker.factory, worker.settings.latency
    space = make_space(worker.settings, factory)
    timed = latencies(worker, [backbone.architecture({}) for backbone in space.backbones], given)
    base = [given if each.id == GIVEN.id else each.latency for each in timed]

    def quickest(module: nn.Module, example: Tensor) -> float:
        return float(readings([_eager(module, example, settings)], settings, _SECONDS_PER_MODULE).min())

    scale = given / quickest(factory.backbone({}, seed=0), factory.example)
    modules: dict[Hashable, float] = {}
    replaced = {}
    for index, backbone in enumerate(space.backbones):
        model = factory.backbone(backbone.knobs, seed=0)
        for site in backbone.replaceable:
            replaced[index, site] = quickest(model.get_submodule(site.module), example_at(site))

    def added(index: int, placement: Placement) -> float:
        for site, spec in placement.items():
            if (key := module_key(site, spec)) not in modules:
                modules[key] = quickest(make_slot(site, spec, factory.settings.starts_as_identity), example_at(site))
        parts = (modules[module_key(site, spec)] - replaced.get((index, site), 0) for site, spec in placement.items())
        return scale * sum(parts)

    by_slot = [
        [[added(index, each) for each in options] for index, options in enumerate(slot)] for slot in space.placements
    ]
    return LatencyParts(base, by_slot)


def readings(calls: list[Call], settings: LatencySettings, seconds: float) -> np.ndarray:
    """Milliseconds, in one row for each of the calls, which take turns."""
    rounds: list[list[float]] = []
    spent = 0.0
    with threads(settings.threads), torch.no_grad():
        while len(rounds) < _WARM_UP_CALLS + _LEAST_CALLS or spent < seconds:
            marks = [time.perf_counter()]
            for call in calls:
                call()
                torch.get_device_module(settings.device).synchronize()
                marks.append(time.perf_counter())
            rounds.append(np.diff(marks).tolist())
            spent += (marks[-1] - marks[0]) * (len(rounds) > _WARM_UP_CALLS)
    return 1000 * np.array(rounds[_WARM_UP_CALLS:]).T


def _summary(architecture: Architecture, milliseconds: np.ndarray) -> Latency:
    low, median, high = np.quantile(milliseconds, [0.1, 0.5, 0.9]).tolist()
    return Latency(architecture.id, median, low, high)


def _network(worker: Worker, architecture: Architecture, settings: LatencySettings) -> Call:
    factory = worker.factory
    model = factory.build(architecture.backbone, architecture.attention, seed=0)
    if settings.runtime == "torch":
        return _eager(model, factory.example, settings)
    batch = factory.example[:1].repeat_interleave(settings.batch_size, dim=0)
    with scratch_folder(gettempdir(), "nas-attn-") as scratch, threads(settings.threads):
        try:
            write_graphs(scratch, Predictor(model, worker.task.predict), factory.shape, "output", ["onnx"])
        except UserError as error:
            raise UserError(f"latency.runtime is onnx, but {str(error).partition('. Export')[0]}") from error
        run = load_onnx(Path(scratch, "model.onnx"), settings.device)
    return lambda: run(batch)


def _eager(module: nn.Module, example: Tensor, settings: LatencySettings) -> Call:
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise UserError("latency.device is cuda, but there is no GPU here; set it to cpu")
    module.to(settings.device).eval()
    batch = example[:1].repeat_interleave(settings.batch_size, dim=0).to(settings.device)
    return lambda: module(batch)
