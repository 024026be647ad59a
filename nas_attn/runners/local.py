"""Training one run after another in this process."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import torch

from nas_attn.errors import StudyError, UserError
from nas_attn.guest import threads
from nas_attn.runners.interface import Job, Queue, Result, Runner
from nas_attn.runners.worker import Worker
from nas_attn.study.folder import Store
from nas_attn.study.settings import ClusterSettings


def local_device(cluster: ClusterSettings) -> str:
    if cluster.gpus_per_trial not in (0, "auto") and not torch.cuda.is_available():
        raise UserError("cluster.gpus_per_trial asks for a GPU, but torch finds none here; set it to auto or 0")
    return "cuda" if cluster.gpus_per_trial != 0 and torch.cuda.is_available() else "cpu"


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
                    self._worker.release()
        except torch.AcceleratorError as error:
            raise StudyError(f"the GPU failed: {error}") from error

    def measure(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return function(self._worker, *arguments)

    def _run_one(self, job: Job, queue: Queue) -> None:
        with closing(self._worker.run(job, self._store)) as reports:
            for report in reports:
                if report.status != "stopped" or not queue.keep(job.run, report):
                    return queue.tell(job.run, report)
                if queue.out_of_time:
                    return
