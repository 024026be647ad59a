"""The time and memory that training takes on a worker's machine."""

import math
import time
from itertools import islice, pairwise

import torch

from nas_attn.runners.interface import Job
from nas_attn.runners.worker import Worker
from nas_attn.space.architecture import Architecture
from nas_attn.training.device import is_out_of_memory, untuned_convolutions
from nas_attn.training.graph import WARM_UP_STEPS
from nas_attn.training.scoring import evaluate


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


def gpu_memory(worker: Worker, architecture: Architecture) -> tuple[int, int]:
    """The bytes that training and scoring it take, and those that other programs leave free on the GPU."""
    free = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
    try:
        with untuned_convolutions():
            trainer = worker.trainer(Job(0, architecture, seed=0))
            list(islice(trainer.run(), WARM_UP_STEPS + 1))
        evaluate(trainer.model, worker.task, worker.data, "val", trainer.batch_size, most=8 * trainer.batch_size)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return free, free
    return torch.cuda.memory_reserved(), free
