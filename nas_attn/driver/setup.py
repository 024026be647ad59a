"""Everything that is settled, and can be refused, before the first run."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import numpy as np
from torch import nn

from nas_attn import usercode
from nas_attn.analysis.difference import smallest_effect
from nas_attn.data.dataset import Dataset
from nas_attn.data.folds import fold_numbers, usual_count
from nas_attn.data.split_table import names_in_test
from nas_attn.driver.weights import trained_normalisation, with_trained_inputs
from nas_attn.errors import UserError
from nas_attn.guest import threads
from nas_attn.models.settings import ModelSettings
from nas_attn.runners.worker import Worker, make_factory, make_space, normalisation
from nas_attn.space.space import Space
from nas_attn.strategy.confirmation import candidate_architecture
from nas_attn.strategy.exploration import default_trials, rungs
from nas_attn.strategy.phases import check_satisfiable
from nas_attn.study import objects
from nas_attn.study.folder import TEST_IMAGES, FolderStore, Ledger, has_progress
from nas_attn.study.identity import changes, differences, identity, recorded_sites, user_files, versions
from nas_attn.study.loading import StudySource, describe
from nas_attn.study.records import Command, DataSummary, History, StudyRecord
from nas_attn.study.settings import SearchSettings, Settings
from nas_attn.tasks import TASKS

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    settings: Settings
    """With the recipe resolved."""
    dataset: Dataset
    space: Space
    choices: list[str]
    """Notes on the settings that were taken from the model."""

    def worker(self, device: str) -> Worker:
        return Worker(self.settings, self.dataset, device, self.space.catalog.factory)

    @property
    def notes(self) -> list[str]:
        """For the terminal. Those about the data may name files and groups."""
        return [*self.dataset.notes, *self.network_notes]

    @cached_property
    def network_notes(self) -> list[str]:
        settings, factory = self.settings, self.space.catalog.factory
        networks = [candidate_architecture(each, self.space) for each in settings.candidates]
        notes = self.space.exclusions()
        notes += factory.notes([(each.backbone, each.attention) for each in networks] or [({}, {})])
        if uncounted := sorted(self.space.catalog.uncounted):
            notes.append(f"Costs leave out these operations, which have no counting rule: {', '.join(uncounted)}")
        if settings.model.fine_tunes and factory.normalisation() is None:
            notes.append("Images are normalised by their own statistics; model.mean and model.std can give the model's")
        elif settings.model.checkpoint and not settings.model.mean:
            notes.append(
                "The checkpoint does not show how its images were normalised, so the normalisation of "
                f"{settings.model.name} is assumed; model.mean and model.std can give another"
            )
        return [*self.choices, *notes]


@contextmanager
def set_up(settings: Settings, study: StudySource, progress: bool, past: History | None = None) -> Iterator[Setup]:
    """`past` is the history of the study that is continued."""
    try:
        try:
            usercode.pin(user_files(settings))
            for plugin in settings.plugin_files:
                usercode.load_module(plugin)
            objects.keep(settings := objects.with_own_types(settings))
            setup = _set_up(settings, progress, past)
        except UserError as error:
            raise UserError(f"{describe(study)}: {error}") from error
        yield setup
    finally:
        usercode.pin([])


def _set_up(settings: Settings, progress: bool, past: History | None) -> Setup:
    task, fine_tunes = TASKS[settings.task].load(), settings.model.fine_tunes
    choices = list(_about_a_given_module(settings.model))
    if past is None:
        data = with_trained_inputs(settings.data, task.factory_type.trained_inputs(settings.model))
        if data.size and not settings.data.size:
            choices.append(
                f"Images are prepared as the weights expect them, at {data.size[0]}×{data.size[1]} pixels with a crop "
                f"of {data.crop:.3g}. A smaller data.image_size trains faster."
            )
        settings = settings.model_copy(update={"model": settings.model.for_new_study(), "data": data})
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
    data = settings.data.model_copy(update={"folds": _folds(settings, dataset, past)})
    model = settings.model if past else settings.model.model_copy(update=task.model_defaults(settings.model, dataset))
    settings = settings.model_copy(update={"training": recipe, "data": data, "model": model})
    with threads(1):  # many tiny forward passes
        factory = make_factory(settings, dataset)
        if past:
            now = identity(settings, dataset.fingerprint)
            if not changes(past.study, {key: now[key] for key in ("task", "model", "data", "code")}):
                factory.recorded_sites = recorded_sites(past)
        elif fine_tunes and not settings.model.mean and (found := trained_normalisation(factory, dataset)):
            factory.settings = settings.model.model_copy(update={"mean": found[0], "std": found[1]})
            settings = settings.model_copy(update={"model": factory.settings})
            mean, std = ([round(each, 3) for each in values] for values in found)
            choices.append(f"Images are normalised to fit the weights, with the mean {mean} and the deviation {std}.")
        setup = Setup(settings, dataset, make_space(settings, factory), choices)
        check_satisfiable(setup.space)
        _ = setup.notes  # builds the candidates
    setup.worker("cpu")  # loads the user's loss, metric and transform
    return setup


def _folds(settings: Settings, dataset: Dataset, past: History | None) -> int:
    count, confirm = settings.data.folds, settings.confirm
    if count != "auto":
        if count > 1 and settings.training.function:
            raise UserError("data.folds: training.function reads its own data, so it cannot be given folds")
        if count > 1:
            fold_numbers(dataset, count)
        return count
    if past:
        return past.study.data.folds
    is_small = smallest_effect(len(np.unique(dataset.splits["test"].groups)), confirm.finalists) > confirm.tolerance
    return usual_count(dataset) if is_small and not (dataset.has_own_test or settings.training.function) else 1


def _about_a_given_module(model: ModelSettings) -> Iterator[str]:
    if usercode.is_object(model.name) and isinstance(usercode.load(model.name), nn.Module) and not model.checkpoint:
        yield (
            "The module counts as trained, so its weights are fine-tuned; model.pretrained: false draws new ones."
            if model.pretrained
            else "The module counts as untrained, so each seed draws new weights; model.pretrained: true keeps its own."
        )


def open_ledger(
    setup: Setup,
    folder: Path,
    command: Command,
    slots: Callable[[], int],
    train_on: str = "train",
    network: str | None = None,
) -> Ledger:
    """The folder's ledger, with these settings recorded, unless they would make its runs incomparable."""
    settings, dataset = setup.settings, setup.dataset
    stops_early = settings.search.early_stopping and command == "search" and not settings.training.function
    same = identity(settings, dataset.fingerprint) | {
        "command": command,
        "trained on": train_on,
        "search.early_stopping": stops_early,
    }
    ledger, folds = Ledger(folder), int(settings.data.folds)
    history = ledger.history
    if has_progress(history, folder):
        changed = [*changes(history.study, same), *differences(history.study.data.folds, folds, "data.folds")]
        if changed:
            raise UserError(
                f"{folder} holds runs that could not be compared with new ones: {'; '.join(changed[:5])}. "
                "Undo the change to continue that study, or name a new folder with --out."
            )
        for change in differences(history.study.versions, versions()):
            log.warning("Since this study began, %s.", change)
    else:
        ledger.restart()
    mean, std = normalisation(setup.space.catalog.factory, dataset)
    images = {name: len(split) for name, split in dataset.splits.items()}
    groups = {name: len(np.unique(split.groups)) for name, split in dataset.splits.items()}
    record = StudyRecord(
        settings,
        DataSummary(
            dataset.classes, dataset.shape, images, dataset.fingerprint, dataset.preprocessing, mean, std, groups, folds
        ),
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        command=command,
        identity=same,
        versions=versions(),
        notes=[*dataset.shareable_notes, *setup.network_notes],
        remarks=setup.worker("cpu").task.remarks(),
        rungs=rungs(settings.training.epochs) if stops_early else [],
        train_on=train_on,
        trials=_trials(settings.search, ledger.history, slots) if command == "search" else None,
        network=network,
        named={each.name: candidate_architecture(each, setup.space).id for each in settings.candidates if each.name},
    )
    ledger.append(record)
    FolderStore(folder).put(TEST_IMAGES, json.dumps(names_in_test(dataset)).encode())
    return ledger


def _trials(search: SearchSettings, history: History, slots: Callable[[], int]) -> int | None:
    """The default suits the cluster on which the study begins, and stays when the study moves."""
    if search.trials is not None or search.time is not None:
        return search.trials
    if not history.sittings:
        return default_trials(slots())
    by_default = (each.trials for each in history.sittings if each.settings.search.trials is None and each.trials)
    return next(by_default, search.most_trials)
