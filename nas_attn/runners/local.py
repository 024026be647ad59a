"""Training one run after another in this process."""

from contextlib import closing
from typing import Any

import torch

from nas_attn.errors import StudyError, UserError
from nas_attn.models.threads import threads
from nas_attn.space.architecture import Architecture
from nas_attn.study import measuring
from nas_attn.study.folder import Store
from nas_attn.study.job import Job, Queue
from nas_attn.study.settings import ClusterSettings
from nas_attn.study.workbench import Workbench


def local_device(cluster: ClusterSettings) -> str:
    if cluster.gpus_per_trial not in (0, "auto") and not torch.cuda.is_available():
        raise UserError("cluster.gpus_per_trial asks for a GPU, but torch finds none here; set it to auto or 0")
    return "cuda" if cluster.gpus_per_trial != 0 and torch.cuda.is_available() else "cpu"


class LocalRunner:
    def __init__(self, workbench: Workbench, store: Store) -> None:
        self._workbench, self._store = workbench, store

    def slots(self) -> int:
        return 1

    def run(self, queue: Queue) -> None:
        try:
            with threads(self._workbench.settings.cluster.cpus_per_trial):
                while job := queue.ask():
                    self._run_one(job, queue)
                    self._workbench.release()
        except torch.AcceleratorError as error:
            raise StudyError(f"the GPU failed: {error}") from error

    def latency_parts(self) -> dict[str, Any]:
        return measuring.latency_parts(self._workbench)

    def latencies(self, architectures: list[Architecture]) -> list[float]:
        return measuring.latencies(self._workbench, architectures)

    def _run_one(self, job: Job, queue: Queue) -> None:
        with closing(self._workbench.run(job, self._store)) as reports:
            for report in reports:
                if report.status != "stopped" or not queue.keep(job.run, report):
                    return queue.tell(job.run, report)
                if queue.out_of_time:
                    return
