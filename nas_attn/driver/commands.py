"""Running a search, or training one architecture."""

import logging
import time
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

from nas_attn.analysis.confirmation import finished_rounds
from nas_attn.analysis.study import Study, open_study
from nas_attn.driver.progress import showing
from nas_attn.driver.setup import Setup, open_ledger, set_up
from nas_attn.errors import StudyError, UserError
from nas_attn.guest import as_guest
from nas_attn.report.destination import Destination
from nas_attn.report.page import write_report
from nas_attn.runners.interface import Runner
from nas_attn.runners.local import LocalRunner, joins_cluster, local_device, unusable_gpu
from nas_attn.space.architecture import Architecture
from nas_attn.space.spec import SpaceSpec
from nas_attn.strategy.confirmation import Retraining, candidate_architecture
from nas_attn.strategy.phases import Succession, phases, time_the_pick
from nas_attn.strategy.search import Phase, Search
from nas_attn.study.folder import FolderStore, Ownership, claim, read_history, recorded_settings
from nas_attn.study.loading import StudySource, load_settings
from nas_attn.study.records import Clock, Command, History
from nas_attn.study.settings import DEFAULT_TRIALS, Constraints, Settings
from nas_attn.training.device import gpu_problem

log = logging.getLogger(__name__)


@as_guest()
def search(
    study: StudySource, out: str | Path | None = None, overrides: Mapping[str, Any] | None = None, progress: bool = True
) -> Study:
    """Run, resume or extend a study, and write its report.

    `study` is a file, a shipped name or a dict, and `overrides` maps dotted keys such as "search.trials" to values.
    """
    started = time.monotonic()
    destination = Destination.of(load_settings(study, overrides).name, out)
    settings, past = _continuing(study, overrides, destination.folder)
    with set_up(settings, study, progress, past) as setup:
        return _conduct(setup, destination, "search", "train", phases, setup.space.largest(), started, progress)


@as_guest()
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
    overrides = {**(overrides or {}), "candidates": [chosen]}
    destination = Destination.of(f"{load_settings(study, overrides).name}-train", out)
    settings, past = _continuing(study, overrides, destination.folder)
    if with_validation and settings.training.function:
        raise UserError("training.function reads its own data, so it cannot be told to add the validation split")
    is_remote = joins_cluster(settings.cluster)
    # The space and its limits play no part, and a single run is faster with all of this machine's cores.
    settings = settings.model_copy(
        update={
            "space": SpaceSpec(attention={"none": {}}),
            "constraints": Constraints(),
            "data": settings.data.model_copy(update={"folds": 1}),
            "search": settings.search.model_copy(update={"time": None, "early_stopping": False}),
            "cluster": settings.cluster.model_copy(update={} if is_remote or seeds > 1 else {"runner": "local"}),
        }
    )
    with set_up(settings, study, progress, past) as setup:
        network = candidate_architecture(settings.candidates[0], setup.space)

        def training(sitting: Search) -> list[Phase]:
            name = sitting.register(network, "candidate")
            return [Retraining(sitting, "train", [(name, sitting.seed("train", number)) for number in range(seeds)])]

        train_on = "train+val" if with_validation else "train"
        return _conduct(setup, destination, "train", train_on, training, network, started, progress)


def _continuing(
    study: StudySource, overrides: Mapping[str, Any] | None, folder: Path
) -> tuple[Settings, History | None]:
    recorded = recorded_settings(folder)
    settings = load_settings(study, overrides, recorded)
    if not recorded and not joins_cluster(settings.cluster):
        local_device(settings.cluster)  # a missing GPU is refused before the data are prepared
    return settings, read_history(folder) if recorded else None


def _conduct(
    setup: Setup,
    destination: Destination,
    command: Command,
    train_on: str,
    phases_of: Callable[[Search], Iterable[Phase]],
    largest: Architecture,
    started: float,
    progress: bool,
) -> Study:
    folder = destination.folder.resolve()
    with claim(folder), ExitStack() as stack:
        ownership = Ownership(folder)
        # The runner starts when it is first needed, so that a finished study starts no Ray.
        runner = cache(lambda: stack.enter_context(open_runner(setup, folder, largest)))
        ledger = open_ledger(
            setup, folder, command, lambda: runner().slots(), train_on, largest.id if command == "train" else None
        )
        sitting = Search(setup.settings, setup.space, ledger, runner, folder)
        events = len(sitting.history.order)
        sitting.count_start_up(time.monotonic() - started)
        for note in setup.notes:
            log.warning("%s", note)
        with closing(_shown(phases_of(sitting), Study(folder, sitting.history), progress)) as shown:
            # Latency is measured between phases, on a device that no worker holds.
            queue = Succession(shown, pauses=setup.settings.needs_latency)
            while queue.advance():
                runner().run(queue)
        time_the_pick(sitting)
        _account_for_time(sitting)
        if len(sitting.history.order) == events:
            log.warning("%s", _nothing_left(sitting, command, destination.folder))
        ownership.check()
        study = open_study(destination.folder)
        write_report([study], destination.report)
        return study


def _shown(phases: Iterable[Phase], study: Study, progress: bool) -> Generator[Phase, None, None]:
    for phase in phases:
        if phase.runs_left != 0 and not phase.out_of_time:
            with showing(phase.search, study, phase, progress):
                yield phase


def _nothing_left(sitting: Search, command: Command, folder: Path) -> str:
    runs = sitting.history.runs.values()
    if command == "train":
        more = "To train it on more seeds, raise --seeds"
    elif sitting.time_left <= 0:
        more = "Its time is spent; to extend it, raise search.time"
    elif (trials := sum(run.phase == "search" for run in runs)) < (sitting.history.study.trials or 0):
        more = "Its space is exhausted; to extend it, add candidates or raise confirm.seeds"
    else:
        more = f"To extend it, raise search.trials, as in --set search.trials={max(2 * trials, DEFAULT_TRIALS)}"
    return (
        f"{folder} is already finished, so nothing was trained. {more}. To start again, name a new folder with --out."
    )


def _account_for_time(sitting: Search) -> None:
    if sitting.time_left <= 0:
        sitting.ledger.append(Clock(round(sitting.elapsed, 3)))
        if not sitting.has_complete_run:
            raise StudyError("search.time ran out before any run had completed; raise it and run the command again")
        if len(finished_rounds(sitting.history)) < len(sitting.history.rounds):
            log.warning("search.time ran out during confirmation. Raise it and run the command again to finish.")


def open_runner(setup: Setup, folder: Path, largest: Architecture) -> AbstractContextManager[Runner]:
    if setup.settings.cluster.runner == "local":
        device = local_device(setup.settings.cluster)
        if device == "cuda" and (problem := gpu_problem()):
            raise UserError(unusable_gpu("this machine", problem))
        return nullcontext(LocalRunner(setup.worker(device), FolderStore(folder)))
    from nas_attn.runners.ray_tune import ray_runner  # importing Ray takes seconds

    return ray_runner(setup.worker("cpu"), folder, largest, setup.space.catalog.counts(largest))
