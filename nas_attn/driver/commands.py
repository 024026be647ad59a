"""Running a search, or training one architecture."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

from nas_attn.analysis.confirmation import finished_rounds
from nas_attn.analysis.study import Study, open_study
from nas_attn.driver.destination import Destination
from nas_attn.driver.progress import showing
from nas_attn.driver.setup import Setup, open_ledger, set_up
from nas_attn.errors import StudyError, UserError
from nas_attn.report.page import write_report
from nas_attn.runners.local import LocalRunner, local_device
from nas_attn.search.books import Books
from nas_attn.search.course import Stopwatch, phases
from nas_attn.search.finalists import candidate_architecture
from nas_attn.search.phase import Phase
from nas_attn.search.retraining import Retraining
from nas_attn.space.architecture import Architecture
from nas_attn.space.spec import SpaceSpec
from nas_attn.study.folder import FolderStore, claim
from nas_attn.study.job import Queue
from nas_attn.study.loading import StudySource, load_settings
from nas_attn.study.settings import Constraints

log = logging.getLogger(__name__)


def search(
    study: StudySource, out: str | Path | None = None, overrides: Mapping[str, Any] | None = None, progress: bool = True
) -> Study:
    """Run, resume or extend a study, and write its report.

    `study` is a file, a shipped name or a dict, and `overrides` maps dotted keys such as "search.trials" to values.
    """
    started = time.monotonic()
    settings = load_settings(study, overrides)
    destination = Destination.of(settings.name, out)
    with set_up(settings, study, progress) as setup:
        return _conduct(setup, destination, "search", "train", phases, setup.space.largest(), started, progress)


def train(
    study: StudySource,
    architecture: str | Path | Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    seeds: int = 1,
    with_validation: bool = False,
    progress: bool = True,
) -> Study:
    """Train one architecture, by default the plain backbone, and score it on the test split too."""
    started = time.monotonic()
    if seeds < 1:
        raise UserError("seeds must be at least 1")
    chosen = dict(architecture) if isinstance(architecture, Mapping) else architecture or {}
    settings = load_settings(study, {**(overrides or {}), "candidates": [chosen]})
    if with_validation and settings.training.function:
        raise UserError("training.function reads its own data, so it cannot be told to add the validation split")
    is_remote = settings.cluster.address or os.environ.get("RAY_ADDRESS")
    # The space and its limits play no part, and a single run is faster with all of this machine's cores.
    settings = settings.model_copy(
        update={
            "space": SpaceSpec(attention={"none": {}}),
            "constraints": Constraints(),
            "search": settings.search.model_copy(update={"time": None, "early_stopping": False}),
            "cluster": settings.cluster.model_copy(update={} if is_remote or seeds > 1 else {"runner": "local"}),
        }
    )
    destination = Destination.of(f"{settings.name}-train", out)
    with set_up(settings, study, progress) as setup:
        network = candidate_architecture(settings.candidates[0], setup.space)

        def course(books: Books, _: Stopwatch) -> list[Phase]:
            drawn = [books.seed("train", number) for number in range(seeds)]
            return [Retraining(books, "train", [books.register(network, "candidate")], drawn)]

        train_on = "train+val" if with_validation else "train"
        return _conduct(setup, destination, "train", train_on, course, network, started, progress)


def _conduct(
    setup: Setup,
    destination: Destination,
    command: str,
    train_on: str,
    course: Callable[[Books, Stopwatch], Iterable[Phase]],
    largest: Architecture,
    started: float,
    progress: bool,
) -> Study:
    folder = destination.folder.resolve()
    with claim(folder), ExitStack() as stack:
        books = Books(setup.settings, setup.space, open_ledger(setup, folder, command, train_on), folder)
        books.count_start_up(time.monotonic() - started)
        for note in setup.notes:
            log.warning("%s", note)
        runner = _OnDemand(lambda: stack.enter_context(_runner(setup, folder, largest)))
        books.slots = runner.slots
        for phase in course(books, runner):
            if phase.runs_left != 0 and not phase.out_of_time:
                with showing(books, Study(folder, books.history), phase, progress):
                    runner.run(phase)
        _account_for_time(books)
        study = open_study(destination.folder)
        write_report([study], destination.report)
        return study


def _account_for_time(books: Books) -> None:
    if books.time_left <= 0:
        books.ledger.append("clock", elapsed=round(books.elapsed, 3))
        if not books.has_complete_run:
            raise StudyError("search.time ran out before any run had completed; raise it and run the command again")
        if len(finished_rounds(books.history)) < len(books.history.rounds):
            log.warning("search.time ran out during confirmation. Raise it and run the command again to finish.")


def _runner(setup: Setup, folder: Path, largest: Architecture) -> AbstractContextManager[Any]:
    if setup.settings.cluster.runner == "local":
        return nullcontext(LocalRunner(setup.workbench(local_device(setup.settings.cluster)), FolderStore(folder)))
    from nas_attn.runners.ray_tune import ray_runner  # importing Ray takes seconds

    return ray_runner(setup.workbench("cpu"), folder, largest, setup.space.catalog.counts(largest))


class _OnDemand:
    """A runner that starts when it is first needed, so that a finished study starts no Ray."""

    def __init__(self, start: Callable[[], Any]) -> None:
        self._started = cache(start)

    def slots(self) -> int:
        return self._started().slots()

    def run(self, queue: Queue) -> None:
        self._started().run(queue)

    def latency_parts(self) -> dict[str, Any]:
        return self._started().latency_parts()

    def latencies(self, architectures: list[Architecture]) -> list[float]:
        return self._started().latencies(architectures)
