"""Everything that is settled, and can be refused, before the first run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from nas_attn import usercode
from nas_attn.data.dataset import Dataset
from nas_attn.errors import UserError
from nas_attn.guest import threads
from nas_attn.runners.worker import Worker, make_factory, make_space, normalisation
from nas_attn.space.space import Space
from nas_attn.strategy.confirmation import candidate_architecture
from nas_attn.strategy.exploration import rungs
from nas_attn.strategy.phases import check_satisfiable
from nas_attn.study.folder import Ledger, has_progress
from nas_attn.study.identity import differences, identity, recorded_identity, user_files, versions
from nas_attn.study.loading import StudySource, describe
from nas_attn.study.records import Command, DataSummary, StudyRecord
from nas_attn.study.settings import Settings
from nas_attn.tasks import TASKS

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    settings: Settings
    """With the recipe resolved."""
    dataset: Dataset
    space: Space

    def worker(self, device: str) -> Worker:
        return Worker(self.settings, self.dataset, device, self.space.catalog.factory)

    @property
    def notes(self) -> list[str]:
        """For the terminal. Those about the data may name files and groups."""
        return [*self.dataset.notes, *self.network_notes]

    @property
    def network_notes(self) -> list[str]:
        notes = [*self.space.exclusions()]
        if uncounted := sorted(self.space.catalog.uncounted):
            notes.append(f"Costs leave out these operations, which have no counting rule: {', '.join(uncounted)}")
        if self.settings.model.fine_tunes and self.space.catalog.factory.normalisation() is None:
            notes.append("Images are normalised by their own statistics; model.mean and model.std can give the model's")
        return notes


@contextmanager
def set_up(settings: Settings, study: StudySource, progress: bool) -> Iterator[Setup]:
    try:
        try:
            usercode.pin(user_files(settings))
            setup = _set_up(settings, progress)
        except UserError as error:
            raise UserError(f"{describe(study)}: {error}") from error
        yield setup
    finally:
        usercode.pin([])


def _set_up(settings: Settings, progress: bool) -> Setup:
    task, fine_tunes = TASKS[settings.task].load(), settings.model.fine_tunes
    dataset = task.prepare(settings.data, progress=progress)
    recipe = settings.training.resolved(
        fine_tunes, task.recipe_defaults(fine_tunes, dataset.mirror, min(dataset.shape[1:]))
    )
    if recipe.freeze and not fine_tunes:
        raise UserError("training.freeze would keep random weights; set model.pretrained or model.checkpoint")
    if len(dataset.splits["train"]) < 2:
        raise UserError("data: training needs at least 2 images")
    for code in filter(usercode.is_reference, (recipe.optimizer, recipe.function)):
        usercode.load(str(code))
    settings = settings.model_copy(update={"training": recipe})
    with threads(1):  # many tiny forward passes
        setup = Setup(settings, dataset, make_space(settings, make_factory(settings, dataset)))
    check_satisfiable(setup.space)
    for candidate in settings.candidates:
        candidate_architecture(candidate, setup.space)
    setup.worker("cpu")  # loads the user's loss, metric and transform
    return setup


def open_ledger(setup: Setup, folder: Path, command: Command, train_on: str = "train") -> Ledger:
    """The folder's ledger, with these settings recorded, unless they would make its runs incomparable."""
    settings, dataset = setup.settings, setup.dataset
    stops_early = settings.search.early_stopping and command == "search" and not settings.training.function
    same = identity(settings, dataset.fingerprint) | {
        "command": command,
        "trained on": train_on,
        "search.early_stopping": stops_early,
    }
    ledger = Ledger(folder)
    history = ledger.history
    if has_progress(history, folder):
        if changes := list(differences(recorded_identity(history.study), same)):
            raise UserError(
                f"{folder} holds runs that could not be compared with new ones: {'; '.join(changes[:5])}. "
                "Undo the change to continue that study, or name a new folder with --out."
            )
        for change in differences(history.study.versions, versions()):
            log.warning("Since this study began, %s.", change)
    else:
        ledger.restart()
    mean, std = normalisation(setup.space.catalog.factory, dataset)
    images = {name: len(split) for name, split in dataset.splits.items()}
    record = StudyRecord(
        settings,
        DataSummary(dataset.classes, dataset.shape, images, dataset.fingerprint, dataset.preprocessing, mean, std),
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        command=command,
        identity=same,
        versions=versions(),
        notes=[*dataset.shareable_notes, *setup.network_notes],
        rungs=rungs(settings.training.epochs) if stops_early else [],
        train_on=train_on,
        trials=settings.search.most_trials if command == "search" else None,
    )
    ledger.append(record)
    return ledger
