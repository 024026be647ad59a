"""Training one run after another in this process."""

import os
import sys
from collections.abc import Callable
from contextlib import closing
from typing import Any, cast

import torch

from nas_attn.errors import StudyError, UserError
from nas_attn.guest import threads
from nas_attn.runners.interface import Job, Queue, Runner, is_final
from nas_attn.runners.lanes import side_by_side
from nas_attn.runners.worker import Worker
from nas_attn.study.folder import Store
from nas_attn.study.records import Outcome
from nas_attn.study.settings import ClusterSettings
from nas_attn.training.device import gpu_problem


def cluster_address(cluster: ClusterSettings) -> str | None:
    address = cluster.address or os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address


def joins_cluster(cluster: ClusterSettings) -> bool:
    """A Ray that the calling program has started counts as a cluster."""
    has_ray = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return cluster.runner == "ray" and bool(has_ray or cluster_address(cluster))


def local_device(cluster: ClusterSettings) -> str:
    """Without touching the GPU, which would make this process hold memory on it."""
    if cluster.gpus_per_trial == 0:
        return "cpu"
    if torch.cuda.is_available():
        return "cuda"
    # This count comes from the driver's management library, which also lists GPUs that torch cannot use.
    if torch.cuda.device_count():
        raise UserError(unusable_gpu("this machine", gpu_problem()))
    if cluster.gpus_per_trial != "auto":
        raise UserError("cluster.gpus_per_trial asks for a GPU, but torch finds none here; set it to auto or 0")
    return "cpu"


def unusable_gpu(machine: str, problem: str | None) -> str:
    return f"{machine} has a GPU, but {problem}. To train on CPUs instead, set cluster.gpus_per_trial to 0."


class LocalRunner(Runner):
    def __init__(self, worker: Worker, store: Store) -> None:
        self._worker, self._store = worker, store

    def slots(self) -> int:
        return 1

    def run(self, queue: Queue) -> None:
        try:
            with threads(self._worker.settings.cluster.cpus_per_trial):
                while job := queue.ask():
                    self._run_one(job, queue)
        except torch.AcceleratorError as error:
            raise StudyError(f"the GPU failed: {error}") from error

    def measure[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        return function(self._worker, *arguments)

    def _run_one(self, job: Job, queue: Queue) -> None:
        with closing(side_by_side(self._worker, [job], self._store)) as reports:
            for report in (each[job.run] for each in reports):
                if is_final(report) or not queue.keep(job.run, cast(Outcome, report)):
                    return queue.tell(job.run, report)
                if queue.out_of_time:
                    return
