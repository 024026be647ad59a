"""What passes between a search and its workers."""

from dataclasses import dataclass, field
from typing import Protocol

from nas_attn.space.architecture import Architecture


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


@dataclass(frozen=True)
class Outcome:
    """`status` is complete, diverged, stopped or failed; or lost or out_of_memory, which earn another try."""

    status: str
    accuracy: float | None = None
    test_accuracy: float | None = None
    resampled: list[float] = field(default_factory=list)
    test_resampled: list[float] = field(default_factory=list)
    curve: list[tuple[float | None, float | None]] = field(default_factory=list)
    seconds: float = 0.0
    device: str | None = None
    node: str | None = None
    error: str | None = None


Progress = Outcome
"""A run so far, as it would be recorded if it were stopped now."""


class Queue(Protocol):
    """The work of one phase, as a runner sees it."""

    def ask(self) -> Job | None:
        """None if there is nothing to start now. With no job in flight, that ends the phase."""

    def keep(self, run: int, progress: Progress) -> bool:
        """Whether a run should go on after an epoch."""

    def tell(self, run: int, outcome: Outcome) -> None: ...

    @property
    def out_of_time(self) -> bool:
        """Runs in flight should be abandoned. A later search takes them up again."""
