"""Finding the nodes that can hold a trial."""

import logging
import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import ray
from ray._common.utils import get_system_memory
from ray._private.utils import get_num_cpus
from ray.autoscaler.sdk import request_resources
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nas_attn.errors import StudyError, UserError
from nas_attn.study.identity import mismatch, versions
from nas_attn.study.settings import ClusterSettings

MOST_TRIALS_ON_LOCAL_CPUS = 8
"""With more in flight, the sampler would choose most trials of a usual study before seeing any."""
_WORKER_BYTES = 2**30
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    cpus: float
    gpus: float

    def __str__(self) -> str:
        return f"{self.cpus:g} CPUs and {self.gpus:g} GPUs"

    def fits(self, node: dict[str, Any]) -> int:
        """How many such trials the node holds. A trial's share of a GPU cannot straddle two."""
        resources = node["Resources"]
        by_gpu = resources.get("GPU", 0) * math.floor(1 / self.gpus + 1e-6) if self.gpus else math.inf
        return int(min(resources.get("CPU", 0) / self.cpus + 1e-6, by_gpu))

    def slots(self) -> int:
        return sum(self.fits(node) for node in ray.nodes() if node["Alive"])


def training_bytes(counts: Mapping[str, int], batch_size: int) -> int:
    """Roughly: weights, gradients and two moments in float32, and a saved activation for most element-wise steps."""
    return _WORKER_BYTES + 16 * counts["params"] + 3 * batch_size * counts["other_ops"]


def local_cpus(cluster: ClusterSettings, gpus: int, trial_bytes: int) -> tuple[int, float]:
    """The CPUs that a private Ray should declare, and those of one trial."""
    cores = int(get_num_cpus())
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    if (cluster.cpus_per_trial or 0) > cores:
        raise UserError(f"cluster.cpus_per_trial is {cluster.cpus_per_trial:g}, but this machine has {cores} CPUs")
    if gpus:
        return cores, cluster.cpus_per_trial or min(1, cores / (cluster.concurrency or 1))
    by_memory = get_system_memory() * 3 // (4 * trial_bytes)
    usual = (
        cores // cluster.cpus_per_trial if cluster.cpus_per_trial else min(cores, MOST_TRIALS_ON_LOCAL_CPUS, by_memory)
    )
    trials = cluster.concurrency or max(int(usual), 1)
    each = cluster.cpus_per_trial or max(cores // trials, 1)
    return math.ceil(trials * each), each


def await_node(request: Request, patience: float) -> None:
    """An autoscaler adds a node only for a task that is waiting, so wait with one."""
    if request.slots():
        return
    log.warning("No node can hold a trial of %s. Waiting up to %g s for one to join.", request, patience)
    waiting = ray.remote(lambda: None).options(num_cpus=request.cpus, num_gpus=request.gpus).remote()
    if not ray.wait([waiting], timeout=patience)[0]:
        ray.cancel(waiting)
        raise UserError(
            f"no node of the cluster can hold a trial of {request}, and none joined within {patience:g} s. "
            "Lower cluster.cpus_per_trial or cluster.gpus_per_trial, or raise cluster.patience."
        )


class Demand:
    """Tune shows an autoscaler one waiting trial, so nodes would come one at a time."""

    def __init__(self) -> None:
        self._is_stated = False

    def state(self, request: Request, trials: int) -> None:
        # A cluster keeps only one demand, which may be someone else's.
        if self._is_stated or trials > request.slots():
            # It holds whole numbers only.
            per_gpu = math.floor(1 / request.gpus + 1e-6) if request.gpus else 1
            bundle = {"CPU": math.ceil(per_gpu * request.cpus)} | ({"GPU": 1} if request.gpus else {})
            request_resources(bundles=[bundle] * math.ceil(trials / per_gpu))
            self._is_stated = True

    def close(self) -> None:
        if self._is_stated:
            request_resources(bundles=[])
            self._is_stated = False


def check_versions(request: Request, patience: float) -> None:
    for name, found in on_each_node(versions, patience, lambda node: bool(request.fits(node))):
        if isinstance(found, StudyError):
            raise StudyError(f"node {name} {found}")
        if problem := mismatch(versions(), found):
            raise StudyError(f"node {name} has {problem}")


def on_each_node[Result](
    function: Callable[[], Result],
    patience: float,
    wanted: Callable[[dict[str, Any]], bool] = bool,
    with_gpus: bool = False,
) -> Iterator[tuple[str, Result | StudyError]]:
    """Each node's name, and what the function returned there or why it did not."""
    nodes = [node for node in ray.nodes() if node["Alive"] and wanted(node)]
    # A lambda travels by value, so a missing package shows as its error.
    ask: Any = ray.remote(max_calls=int(with_gpus))(lambda: function())
    answers = [
        ask.options(
            num_cpus=0,
            num_gpus=with_gpus * node["Resources"].get("GPU", 0),
            scheduling_strategy=on_node(node["NodeID"]),
        ).remote()
        for node in nodes
    ]
    ray.wait(answers, num_returns=len(answers), timeout=patience)
    for node, answer in zip(nodes, answers, strict=True):
        try:
            found = ray.get(answer, timeout=1)
        except ray.exceptions.GetTimeoutError:
            ray.cancel(answer)
            found = StudyError(f"gave no answer within {patience:g} s; wait until its other jobs have ended")
        except ray.exceptions.RayError as error:
            reason = str(error).strip().splitlines()[-1]
            found = StudyError(f"cannot run nas_attn ({reason}); install it on every node")
        yield node["NodeManagerHostname"], found


def on_node(node_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)
