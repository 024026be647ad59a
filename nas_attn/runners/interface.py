"""What passes between a search and whatever trains its runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from nas_attn.space.architecture import Architecture
from nas_attn.study.records import DeviceCheck, Outcome


@dataclass(frozen=True)
class Checks:
    networks: tuple[Architecture, ...]
    """On these, a worker checks the fast path if its kind of device is not among those `done`."""
    done: Mapping[str, DeviceCheck]


@dataclass(frozen=True)
class Job:
    run: int
    architecture: Architecture
    seed: int
    test: bool = False
    """Read the test split too."""
    inspect: bool = False
    """Record what the trained network looks at."""
    train_on: str = "train"
    exclusive: bool = False
    """Needs a GPU to itself."""
    fold: int = 0
    """Fold 0 is the training and test splits as they are. The weights of any other are not kept."""
    checks: Checks | None = None


Reports = dict[int, Outcome | DeviceCheck]
"""By run."""


def is_final(report: Outcome | DeviceCheck) -> bool:
    return isinstance(report, DeviceCheck) or report.status != "stopped"


class Queue(Protocol):
    """The work of one phase, as a runner sees it."""

    def ask(self) -> Job | None:
        """None if there is nothing to start now. With no job in flight, that ends the phase."""

    def keep(self, run: int, progress: Outcome) -> bool:
        """Whether a run should go on after an epoch."""

    def tell(self, run: int, outcome: Outcome | DeviceCheck) -> None:
        """A job that met an unchecked device has not trained; the check is told in place of its outcome."""

    @property
    def width(self) -> int | None:
        """The most jobs that it will have in flight, if that is known."""

    @property
    def out_of_time(self) -> bool:
        """Runs in flight should be abandoned. A later search takes them up again."""


class Runner(Protocol):
    """Trains a queue's jobs, somewhere. tests/runners/test_guarantees.py holds every runner to these guarantees."""

    def slots(self) -> int:
        """How many runs can train at once now; at least 1."""

    def run(self, queue: Queue) -> None:
        """Ask for jobs until the queue has none and none is in flight. It may be called again with another queue.

        - Each job is told once: complete, with its weights in the study folder by then; stopped, if `keep` said so;
          or with the cause of its failure, which does not disturb the other jobs.
        - On one kind of CPU and as many threads, a job gives the same scores under every runner.
        - Once the queue is out of time, jobs in flight are abandoned and not told.
        - The queue is called from the caller's thread only. An error that it raises ends the call, and so does a
          study folder that cannot be written, with a `StudyError`.
        """

    def measure[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call `function(worker, *arguments)` on the study's `latency.device`, on which nothing trains meanwhile."""
