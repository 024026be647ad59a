"""Training runs through Ray Tune, on this machine or a cluster."""

import io
import logging
import math
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
import torch
from ray import tune
from threadpoolctl import threadpool_limits

from nas_attn.errors import StudyError
from nas_attn.runners import bridge, cluster, connecting, measuring
from nas_attn.runners.cluster import Request
from nas_attn.runners.interface import Queue, Runner
from nas_attn.runners.local import cluster_address, joins_cluster, local_device
from nas_attn.runners.packing import Packing
from nas_attn.runners.shipping import FolderServer, RemoteStore, Shipment
from nas_attn.runners.worker import Worker
from nas_attn.scratch import scratch_folder
from nas_attn.space.architecture import Architecture
from nas_attn.study.folder import FolderStore, Store

_TUNE_ENVIRONMENT = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # a user's relative paths would lead into the trial's folder
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune would return from Ctrl-C as if the search had ended
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # its snapshots grow with the trials, and nothing reads them
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # the bridge sets the limit, as nodes come and go
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
}
_RECOUNT_AFTER_SECONDS = 2
log = logging.getLogger(__name__)


@contextmanager
def ray_runner(worker: Worker, folder: Path, largest: Architecture, counts: Mapping[str, int]) -> Iterator["RayRunner"]:
    """`worker` is the driver's own, on the CPU. Trials are packed by what `largest`, of these `counts`, needs."""
    settings, dataset = worker.settings, worker.data.dataset
    wishes = settings.cluster
    is_private = not joins_cluster(wishes)
    with ExitStack() as stack:
        store: Store = FolderStore(folder)
        if is_private:
            gpus = torch.cuda.device_count() if local_device(wishes) == "cuda" else 0
            trial_bytes = cluster.training_bytes(counts, settings.training.batch_size)
            declared, cpus = cluster.local_cpus(wishes, gpus, trial_bytes)
            stack.enter_context(connecting.private_ray(declared, gpus))
        else:
            if not ray.is_initialized():
                stack.enter_context(connecting.joined_ray(str(cluster_address(wishes))))
            gpus, cpus = int(ray.cluster_resources().get("GPU", 0)), wishes.cpus_per_trial or 1
            here = cluster.on_node(ray.get_runtime_context().get_node_id())
            options = {"num_cpus": 0, "max_concurrency": 8, "max_restarts": -1, "max_task_retries": 3}
            server: Any = (
                ray.remote(FolderServer).options(scheduling_strategy=here, **options).remote(folder, dataset.folder)
            )
            stack.callback(ray.kill, server)
            store = RemoteStore(server)
        request = Request(cpus, min(gpus, 1) if wishes.gpus_per_trial == "auto" else wishes.gpus_per_trial)
        if not is_private:
            cluster.await_node(request, wishes.patience)
            cluster.check_versions(request, wishes.patience)
        runner = RayRunner(worker, ray.put(Shipment.pack(worker, store)), request, is_private)
        if wishes.gpus_per_trial == "auto" and gpus and not settings.training.function:
            runner.pack_gpus(largest)
        yield runner


class RayRunner(Runner):
    def __init__(self, worker: Worker, shipment: Any, request: Request, is_private: bool) -> None:
        self._worker, self._shipment, self._request, self._is_private = worker, shipment, request, is_private
        self._cluster = worker.settings.cluster
        self._packing: Packing | None = None
        """The densest that a GPU holds. None where the study itself gives a trial's share."""
        self._demand = cluster.Demand()
        self._nodes: list[dict[str, Any]] = []
        self._listed_at = -float("inf")

    def slots(self) -> int:
        request, lanes = self._trial(None)
        runs = self.capacity(request) * lanes
        return max(min(runs, self._cluster.concurrency or runs), 1)

    def pack_gpus(self, largest: Architecture) -> None:
        settings = self._worker.settings
        # A user's transform draws from the process's random state, and Tune can stop only a whole trial early.
        is_alone = settings.training.transform or settings.training.freeze or settings.search.early_stopping
        peak, free = self._on_idle_gpu(measuring.gpu_memory, largest)
        self._packing = Packing.by_memory(peak, free, has_lanes=self._worker.is_static and not is_alone)

    def run(self, queue: Queue) -> None:
        link = bridge.Bridge(queue, self, self._cluster)
        with (
            closing(self._demand),
            scratch_folder(tempfile.gettempdir(), "nas-attn-") as scratch,
            patch.dict(os.environ, _TUNE_ENVIRONMENT),
            redirect_stdout(io.StringIO()),  # Tune prints a banner whatever its verbosity
            warnings.catch_warnings(action="ignore"),
            threadpool_limits(1),  # the sampler shares the cores with the trials
        ):
            tune.Tuner(
                type("Trainable", (bridge.Trainable,), {"shipment": self._shipment}),
                tune_config=tune.TuneConfig(
                    search_alg=bridge.Searcher(link),
                    scheduler=bridge.Scheduler(link),
                    num_samples=-1,
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    storage_path=str(scratch),
                    verbose=0,
                    stop=bridge.Stopper(link),
                    callbacks=[bridge.Watcher(link)],
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()
        if link.error:
            raise link.error

    def measure[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        if self._worker.settings.latency.device == "cuda" and ray.cluster_resources().get("GPU"):
            return self._on_idle_gpu(function, *arguments)
        return function(self._worker, *arguments)

    def plan(self, runs: int | None) -> tuple[Request, int]:
        runs = min(filter(None, (runs, self._cluster.concurrency)), default=None)
        request, lanes = self._trial(runs)
        if runs and not self._is_private:
            self._demand.state(request, math.ceil(runs / lanes))
        return request, lanes

    def _trial(self, runs: int | None) -> tuple[Request, int]:
        if self._packing is None:
            return self._request, 1
        packing = self._packing.spread(runs, self.capacity(Request(self._request.cpus, 1)))
        return Request(self._request.cpus, packing.share), packing.lanes

    def capacity(self, request: Request) -> int:
        if time.monotonic() - self._listed_at > _RECOUNT_AFTER_SECONDS:
            self._nodes, self._listed_at = [node for node in ray.nodes() if node["Alive"]], time.monotonic()
        return sum(map(request.fits, self._nodes))

    def _on_idle_gpu(self, measure: Callable[..., Any], *arguments: Any) -> Any:
        """Measure with a worker that has a GPU to itself."""
        reservation = ray.util.placement_group([{"CPU": self._request.cpus, "GPU": 1}])
        try:
            if not reservation.wait(self._cluster.patience):
                raise StudyError(
                    f"no GPU was free for {self._cluster.patience:g} s; free one, or raise cluster.patience"
                )
            # With one call the worker exits afterwards, and so gives its GPU memory back.
            task: Any = ray.remote(max_calls=1)(lambda shipment: measure(shipment.unpack(), *arguments))
            inside = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(reservation)
            return ray.get(
                task.options(num_cpus=self._request.cpus, num_gpus=1, scheduling_strategy=inside).remote(self._shipment)
            )
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            raise StudyError(
                str(cause) if isinstance(cause, StudyError) else f"measuring on a GPU failed: {cause}"
            ) from error
        finally:
            ray.util.remove_placement_group(reservation)
