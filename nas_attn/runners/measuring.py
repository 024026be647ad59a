"""The time and memory that training takes on a worker's machine."""

import math
import time
from itertools import islice, pairwise

import torch

from nas_attn.runners.interface import Job
from nas_attn.runners.worker import Worker
from nas_attn.space.architecture import Architecture
from nas_attn.training.device import is_out_of_memory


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
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return total, total
    return torch.cuda.memory_reserved(), total
