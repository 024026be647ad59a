"""Time and memory on a workbench's machine, measured while no run is training."""

import math
import time
from itertools import islice, pairwise
from typing import Any

import torch

from nas_attn.models.latency import measure_latency
from nas_attn.space.architecture import Architecture
from nas_attn.space.timing import measure_parts
from nas_attn.study.job import Job
from nas_attn.study.workbench import Workbench, make_space


def rehearse(workbench: Workbench, architecture: Architecture, steps: int, seconds: float = math.inf) -> float:
    """Train for a few steps or seconds, and return the seconds that a whole run would train for."""
    trainer = workbench.trainer(Job(0, architecture, seed=0))
    marks = [time.perf_counter()]
    for _ in islice(trainer.run(), steps):
        trainer.loss_sum.item()  # waits for the GPU
        marks.append(time.perf_counter())
        if marks[-1] - marks[0] > seconds:
            break
    return min(after - before for before, after in pairwise(marks)) * trainer.steps


def gpu_memory(workbench: Workbench, architecture: Architecture) -> tuple[int, int] | None:
    """The bytes that training it takes, and those of the GPU. None without one."""
    if workbench.device.type != "cuda":
        return None
    total = torch.cuda.mem_get_info()[1]
    if workbench.recipe.function:  # nothing is known of its batches
        return total, total
    try:
        rehearse(workbench, architecture, steps=5)
    except torch.OutOfMemoryError:
        return total, total
    return torch.cuda.memory_reserved(), total


def latencies(workbench: Workbench, architectures: list[Architecture]) -> list[float]:
    factory = workbench.factory
    models = (factory.build(each.backbone, each.attention, seed=0) for each in architectures)
    return [measure_latency(model, factory.example, workbench.settings.latency) for model in models]


def latency_parts(workbench: Workbench) -> dict[str, Any]:
    return measure_parts(make_space(workbench.settings, workbench.factory), workbench.settings.latency)
