"""An architecture's trained model: from the weights that the study kept, or by training it again."""

import logging
from contextlib import suppress
from dataclasses import dataclass

import safetensors.torch
import torch
from rich.console import Console
from rich.progress import Progress
from safetensors import SafetensorError
from torch import nn

from nas_attn.analysis.study import Study
from nas_attn.analysis.wording import duration
from nas_attn.errors import StudyError, UserError
from nas_attn.space.architecture import Architecture
from nas_attn.study.folder import FolderStore, weights_name
from nas_attn.study.job import Job, Outcome
from nas_attn.study.ledger import Record
from nas_attn.study.workbench import Workbench
from nas_attn.training.scoring import evaluate

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    architecture: Architecture
    model: nn.Module
    """On the CPU, in evaluation mode."""
    run: Record
    """The recorded run whose weights, or else whose seed, it has."""
    retrained: bool
    accuracy: float | None
    test_accuracy: float | None


def trained_model(study: Study, architecture_id: str, bench: Workbench, progress: bool) -> Trained:
    record = study.history.architectures[architecture_id]
    architecture = Architecture.of(record["backbone"], record["attention"])
    runs = [run for run in study.history.runs.values() if run["id"] == architecture_id]
    runs.sort(key=lambda run: (run["status"] != "complete", -(run.get("accuracy") or 0)))
    for run in (run for run in runs if run["status"] == "complete"):
        name, weights = weights_name(int(run["run"])), None
        with suppress(FileNotFoundError):  # a running search drops weights at any time
            weights = FolderStore(study.folder).get(name)
        if weights is not None:
            try:
                model = _loaded(bench, architecture, run["seed"], weights)
                _require_recorded_score(model, run, bench)
            except (SafetensorError, UserError) as error:
                raise UserError(
                    f"{study.folder / name} does not give the recorded network: {error}. "
                    "Restore the file, or remove it to have the network trained again."
                ) from error
            return Trained(architecture, model, run, False, run["accuracy"], run["test_accuracy"])
    run = runs[0]
    job = Job(
        run["run"],
        architecture,
        run["seed"],
        run.get("test_accuracy") is not None,
        train_on=study.history.study["train_on"],
    )
    took = f", which took {duration(run['seconds'])}" if run["status"] == "complete" else ""
    log.warning(
        "No weights were kept for %s. Training it again with the seed of run %s%s.", architecture.id, job.run, took
    )
    outcome, weights = _retrain(job, bench, progress)
    model = _loaded(bench, architecture, job.seed, weights)
    return Trained(architecture, model, run, True, outcome.accuracy, outcome.test_accuracy)


def _loaded(bench: Workbench, architecture: Architecture, seed: int, weights: bytes) -> nn.Module:
    model = bench.factory.build(architecture.backbone, architecture.attention, seed)
    try:
        model.load_state_dict(safetensors.torch.load(weights))
    except RuntimeError as error:
        raise UserError(" ".join(str(error).split())[:300]) from error
    return model.eval()


def _require_recorded_score(model: nn.Module, run: Record, bench: Workbench) -> None:
    if run["accuracy"] is None or bench.recipe.function:  # a user's own score may mean anything
        return
    model.to(bench.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    score = evaluate(model, bench.task, bench.data, "val", bench.recipe.batch_size).value
    model.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    # Another device rounds differently, which can tip an image or two.
    if not abs(score - run["accuracy"]) <= max(0.5, 200 / len(bench.data["val"])):
        raise UserError(f"it scores {score:.2f} on validation, not {run['accuracy']:.2f}")


class _MemoryStore(dict[str, bytes]):
    def put(self, name: str, content: bytes) -> None:
        self[name] = content


def _retrain(job: Job, bench: Workbench, progress: bool) -> tuple[Outcome, bytes]:
    store = _MemoryStore()
    with Progress(console=Console(stderr=True), disable=not progress, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Training", total=bench.recipe.epochs)
        for outcome in bench.run(job, store):
            bar.update(task, completed=len(outcome.curve))
    bench.release()
    if outcome.status != "complete":
        raise StudyError(f"training {job.architecture.id} again failed: {outcome.error}")
    return outcome, store[weights_name(job.run)]
