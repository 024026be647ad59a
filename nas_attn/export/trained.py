"""From a ledger, which may be a stranger's, back to its data, its code and an architecture's trained model."""

import logging
import site
import sysconfig
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from rich.console import Console
from rich.progress import Progress
from safetensors import SafetensorError
from torch import nn

from nas_attn import usercode
from nas_attn.analysis.study import Study
from nas_attn.analysis.wording import duration
from nas_attn.data.cache import area
from nas_attn.data.dataset import Dataset
from nas_attn.errors import StudyError, UserError
from nas_attn.models.fitting import load_state
from nas_attn.runners.interface import Checks, Job
from nas_attn.runners.local import local_device
from nas_attn.runners.worker import Worker
from nas_attn.space.architecture import Architecture
from nas_attn.study import objects
from nas_attn.study.folder import FolderStore, weights_name
from nas_attn.study.identity import changes, files_named_by, identity, recorded_sites
from nas_attn.study.loading import StudySource, load_settings
from nas_attn.study.records import Outcome, Run, StudyRecord
from nas_attn.study.settings import Settings
from nas_attn.tasks import TASKS, model_file, named_datasets
from nas_attn.training.recipe import CODE_KEYS
from nas_attn.training.scoring import evaluate

_CODE = [("model", "name"), ("data", "source"), *(("training", key) for key in CODE_KEYS)]
_REMEDY = "Put back what the study used, or say where it is now with --study FILE."
_REMEDY_FOR_OBJECTS = "Give the study's dict, with the same objects, to nas_attn.write_export as study_file."
log = logging.getLogger(__name__)


def restore(study: Study, source: StudySource | None, progress: bool) -> Worker:
    """The recorded settings, with the locations of files and data taken from `source` if there is one."""
    record = study.history.study
    settings = record.settings
    vouched: list[Path] = []
    if source is not None:
        current = objects.with_own_types(load_settings(source))
        objects.keep(current)
        settings, vouched = Settings.model_validate(_relocated(settings, current)), _loaded_files(current)
    for file in _loaded_files(settings):
        if file not in vouched:
            _refuse_if_planted(file, study.folder)
    try:
        # Files are compared before any of them runs.
        _require_same(record, identity(settings, record.data.fingerprint))
        objects.revive(objects.copies(settings))
        dataset = _dataset(settings, record.data.fingerprint, progress)
        _require_same(record, identity(settings, dataset.fingerprint))
    except UserError as error:
        has_objects = objects.references(settings) or usercode.is_object(settings.data.source)
        remedy = _REMEDY_FOR_OBJECTS if has_objects else _REMEDY
        raise UserError(f"{study.folder} cannot be rebuilt: {str(error).rstrip('.')}. {remedy}") from error
    # A study from a GPU cluster may be exported on a laptop.
    cluster = settings.cluster.model_copy(update={"gpus_per_trial": settings.cluster.gpus_per_trial and "auto"})
    worker = Worker(settings, dataset, local_device(cluster))
    worker.factory.recorded_sites = recorded_sites(study.history)
    return worker


def _dataset(settings: Settings, fingerprint: str, progress: bool) -> Dataset:
    if not usercode.is_object(settings.data.source) or settings.data.source in usercode.OBJECTS:
        return TASKS[settings.task].load().prepare(settings.data, progress=progress)
    with suppress(OSError, ValueError, EOFError):
        if fingerprint.isalnum():  # and so no path
            return Dataset.open(area("datasets") / fingerprint)
    raise UserError("its data were given from Python, and this machine's cache has no copy of them")


def _relocated(recorded: Settings, current: Settings) -> dict[str, Any]:
    """Only locations are taken over: the file knows nothing of `--set`, and may have been edited since."""
    data, now = recorded.model_dump(mode="json"), current.model_dump(mode="json")
    keys = [(part, key) for part, key in _CODE if all(usercode.is_reference(each[part][key]) for each in (data, now))]
    keys += [
        (part, key) for part, key in [("model", "checkpoint"), ("data", "root")] if data[part][key] and now[part][key]
    ]
    if recorded.data.source not in named_datasets():
        keys.append(("data", "source"))
    if model_file(recorded.model.name) and model_file(current.model.name):
        keys.append(("model", "name"))
    for part, key in keys:
        data[part][key] = now[part][key]
    if recorded.plugin_files and current.plugin_files:
        data["plugins"] = [*current.plugin_files, *filter(usercode.is_object, recorded.plugins)]
    return data


def _loaded_files(settings: Settings) -> list[Path]:
    """The files that would be run or unpickled."""
    named = [getattr(getattr(settings, part), key) for part, key in _CODE]
    files = [usercode.split_reference(each)[0] for each in named if usercode.is_file(each)]
    files += [*settings.plugin_files, *filter(None, [settings.model.checkpoint])]
    files += [each[1] for each in filter(None, [model_file(settings.model.name)])]
    return files + [path.resolve() for path in files_named_by(settings.model.knobs)]


def _refuse_if_planted(file: Path, folder: Path) -> None:
    libraries = [
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(Path(__file__).parents[1]),
    ]
    reached = usercode.with_neighbours(file) if file.suffix == ".py" and file.is_file() else [file]
    if inside := [each for each in reached if each.resolve().is_relative_to(folder.resolve())]:
        cause = f"{inside[0]}, which lies inside the study folder"
    elif file != file.resolve():  # a search records only resolved paths
        cause = f"{file}, which is a relative path or a link"
    elif any(file.is_relative_to(Path(library).resolve()) for library in libraries):
        # As a model, a library's function would be called with arguments of the ledger's choosing.
        cause = f"{file}, which belongs to an installed library"
    else:
        return
    raise UserError(
        f"the ledger of {folder} asks to load {cause}. A study folder may come from anyone, so this is refused. "
        "If you trust the file, give a study file that names it with --study FILE."
    )


def _require_same(record: StudyRecord, now: dict[str, Any]) -> None:
    if changed := changes(record, now):
        raise UserError("; ".join(changed))


@dataclass(frozen=True)
class Trained:
    architecture: Architecture
    model: nn.Module
    """On the CPU, in evaluation mode."""
    run: Run
    """The recorded run whose weights, or else whose seed, it has."""
    retrained: bool
    accuracy: float | None
    test_accuracy: float | None


def trained_model(study: Study, architecture_id: str, worker: Worker, progress: bool) -> Trained:
    architecture = study.history.architectures[architecture_id].architecture
    runs = [run for run in study.history.runs.values() if run.id == architecture_id and not run.fold]
    runs.sort(key=lambda run: (run.status != "complete", -(run.accuracy or 0)))
    for run in (run for run in runs if run.status == "complete"):
        name, weights = weights_name(run.run), None
        with suppress(FileNotFoundError):  # a running search drops weights at any time
            weights = FolderStore(study.folder).get(name)
        if weights is not None:
            try:
                model = _loaded(worker, architecture, run.seed, weights)
                _require_recorded_score(model, run, worker)
            except (SafetensorError, UserError) as error:
                raise UserError(
                    f"{study.folder / name} does not give the recorded network: {error}. "
                    "Restore the file, or remove it to have the network trained again."
                ) from error
            return Trained(architecture, model, run, False, run.accuracy, run.test_accuracy)
    run = runs[0]
    job = Job(run.run, architecture, run.seed, run.test_accuracy is not None, train_on=study.history.study.train_on)
    if worker.kind in study.history.checks:  # without the parts of the fast path that the study left out
        job = replace(job, checks=Checks((), study.history.checks))
    took = f", which took {duration(run.seconds)}" if run.status == "complete" else ""
    log.warning(
        "No weights were kept for %s. Training it again with the seed of run %s%s.", architecture.id, job.run, took
    )
    outcome, weights = _retrain(job, worker, progress)
    model = _loaded(worker, architecture, job.seed, weights)
    return Trained(architecture, model, run, True, outcome.accuracy, outcome.test_accuracy)


def _loaded(worker: Worker, architecture: Architecture, seed: int, weights: bytes) -> nn.Module:
    model = worker.factory.build(architecture.backbone, architecture.attention, seed)
    try:
        load_state(model, safetensors.torch.load(weights))
    except RuntimeError as error:
        raise UserError(" ".join(str(error).split())[:300]) from error
    return model.eval()


def _require_recorded_score(model: nn.Module, run: Run, worker: Worker) -> None:
    if run.accuracy is None or worker.recipe.function:  # a user's own score may mean anything
        return
    worker.data.memory_format = torch.contiguous_format  # code that calls `view` can take no other
    model.to(worker.device)
    score = evaluate(model, worker.task, worker.data, "val", worker.recipe.batch_size).value
    model.to("cpu")
    # Another device rounds differently, which can tip an image or two.
    if not abs(score - run.accuracy) <= max(0.5, 200 / len(worker.data["val"])):
        raise UserError(f"it scores {score:.2f} on validation, not {run.accuracy:.2f}")


class _MemoryStore(dict[str, bytes]):
    def put(self, name: str, content: bytes) -> None:
        self[name] = content


def _retrain(job: Job, worker: Worker, progress: bool) -> tuple[Outcome, bytes]:
    store = _MemoryStore()
    with Progress(console=Console(stderr=True), disable=not progress, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Training", total=worker.recipe.epochs)
        for report in worker.run(job, store):
            if isinstance(report, Outcome):
                bar.update(task, completed=len((outcome := report).curve))
    worker.release()
    if outcome.status != "complete":
        raise StudyError(f"training {job.architecture.id} again failed: {outcome.error}")
    return outcome, store[weights_name(job.run)]
