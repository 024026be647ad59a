"""Loss and top-1 error around a network's trained weights, along two filter-normalised directions (Li et al. 2018)."""

import logging
import math
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor, nn

from nas_attn.analysis.landscapes import FOLDER, MOST_POINTS, Grid, Landscape, Surface
from nas_attn.analysis.study import Study, open_study
from nas_attn.analysis.wording import duration, one_line
from nas_attn.errors import StudyError, UserError
from nas_attn.export.choice import Limits, choose
from nas_attn.export.trained import Trained, restore, trained_model
from nas_attn.guest import as_guest, threads
from nas_attn.runners.worker import Worker
from nas_attn.study.folder import FolderStore
from nas_attn.study.loading import StudySource
from nas_attn.study.objects import keeping_types
from nas_attn.tasks import TASKS
from nas_attn.training.scoring import predict

_LINES_OF_PROGRESS = 5
log = logging.getLogger(__name__)


@as_guest()
@keeping_types()
def write_landscape(
    study: Study | str | Path,
    pick: str | None = None,
    *,
    points: int = 21,
    reach: float = 0.5,
    images: int = 256,
    study_file: StudySource | None = None,
    progress: bool = True,
) -> Path:
    """Compute the surfaces of a network and of its plain backbone, and keep them in the study folder.

    `pick` and `study_file` are as in `write_export`. Each direction gets `points` steps from -`reach` to `reach`.
    """
    study = study if isinstance(study, Study) else open_study(study)
    _check(study, points, reach, images)
    names, steps = _networks(study, pick), np.linspace(-reach, reach, points).round(8).tolist()
    with redirect_stdout(sys.stderr):
        worker = restore(study, study_file, progress)
        worker.data.memory_format = torch.contiguous_format  # code that calls `view` can take no other
        order = torch.randperm(len(worker.data["train"]), generator=torch.Generator().manual_seed(0))[:images]
        with threads(worker.settings.cluster.cpus_per_trial):
            networks = [trained_model(study, name, worker, progress) for name in names]
            surfaces = [_surface(each, worker, order, steps, progress) for each in networks]
    name = f"{FOLDER}/{networks[0].architecture.id}.json"
    landscape = Landscape(steps=steps, images=len(order), surfaces=surfaces)
    FolderStore(study.folder).put(name, landscape.model_dump_json().encode())
    return study.folder / name


def direction(model: nn.Module, seed: int) -> dict[str, Tensor]:
    """Gaussian noise in which each filter has the norm of the model's own. Biases and norms' scales stay put."""
    found = {}
    for name, weight in model.named_parameters():
        if weight.dim() > 1 and weight.is_floating_point():
            # Drawn by name, so that the layers which two networks share move the same way.
            generator = torch.Generator().manual_seed(zlib.crc32(f"{seed} {name}".encode()))
            noise = torch.randn(weight.shape, generator=generator).to(weight).flatten(1)
            norms = weight.detach().flatten(1).norm(dim=1, keepdim=True)
            found[name] = (noise * norms / noise.norm(dim=1, keepdim=True)).view(weight.shape)
    return found


def _check(study: Study, points: int, reach: float, images: int) -> None:
    if points % 2 == 0 or not 3 <= points <= MOST_POINTS:
        raise UserError(f"--points must be odd, so that the trained weights are on the grid, and 3 to {MOST_POINTS}")
    if not 1e-4 <= reach <= 100:
        raise UserError("--reach must be from 0.0001 to 100; at 1, a step is as long as the weights themselves")
    if images < 1:
        raise UserError("--images must be at least 1")
    task = study.history.study.settings.task
    if not TASKS[task].load().counts_right_images:
        raise UserError(f"a landscape shows a classifier's loss and top-1 error, and this study's task is {task}")
    place = study.folder / FOLDER
    if link := next((path for path in (place, *place.glob("*")) if path.is_symlink()), None):
        raise UserError(f"{link} is a link, which could lead out of the study folder; remove it")


def _networks(study: Study, pick: str | None) -> list[str]:
    """The ids of the picked network and of its plain backbone."""
    choices, results = choose(study, pick or "recommended", Limits()), study.results()
    if len(choices) > 1:
        raise UserError(f"--pick {pick} gives {len(choices)} networks; name one by its id")
    row, trained = choices[0].row, results[results["runs"] > 0]
    finalists = trained[trained["verdict"].notna()].sort_values("estimate", ascending=False)
    if pick is None and row["id"] == row["plain_id"] and len(finalists):
        row = finalists.iloc[0]
        log.warning("The recommended network has no attention, so the best finalist, %s, is drawn.", row["id"])
    if row["plain_id"] not in set(trained["id"]):
        log.warning("This folder has no complete run of the plain backbone, so %s is drawn alone.", row["id"])
        return [row["id"]]
    return list(dict.fromkeys([row["id"], row["plain_id"]]))


def _surface(network: Trained, worker: Worker, order: Tensor, steps: list[float], progress: bool) -> Surface:
    model, labels = network.model.to(worker.device), worker.data["train"].labels.cpu()[order]
    first, second = direction(model, 0), direction(model, 1)
    weights = {name: (weight, weight.detach().clone()) for name, weight in model.named_parameters() if name in first}
    loss: Grid = [[None] * len(steps) for _ in steps]
    error: Grid = [[None] * len(steps) for _ in steps]
    for row, column in _cells(len(steps), one_line(network.run.id), progress):
        with torch.no_grad():
            for name, (weight, trained) in weights.items():
                weight.copy_(trained + steps[column] * first[name] + steps[row] * second[name])
        scores = predict(model, worker.task, worker.data, "train", order, worker.recipe.batch_size)
        value = worker.task.log_loss(scores, labels)
        if value is not None and math.isfinite(value):
            loss[row][column] = value
            error[row][column] = round(100 * int((scores.argmax(1) != labels).sum()) / len(labels), 3)
    if loss[len(steps) // 2][len(steps) // 2] is None:
        raise StudyError(f"{network.run.id} has no finite loss at its trained weights, so it has no landscape")
    return Surface(id=network.run.id, run=network.run.run, loss=loss, error=error)


def _cells(size: int, name: str, progress: bool) -> Iterator[tuple[int, int]]:
    """Each row and column, with a bar on a terminal and a few lines elsewhere."""
    console, cells, start = Console(stderr=True), list(product(range(size), range(size))), time.monotonic()
    has_bar, between_lines = progress and console.is_terminal, math.ceil(len(cells) / _LINES_OF_PROGRESS)
    for done, cell in enumerate(track(cells, "Landscape", console=console, transient=True, disable=not has_bar), 1):
        yield cell
        if progress and not has_bar and (done % between_lines == 0 or done == len(cells)):
            left = duration((time.monotonic() - start) * (len(cells) / done - 1))
            console.print(f"Landscape of {name}: {done}/{len(cells)} points, about {left} left", markup=False)
