"""What a study would do, found without training it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import torch

from nas_attn.analysis.difference import TYPICAL_DISAGREEMENT, smallest_effect
from nas_attn.analysis.wording import amount, duration
from nas_attn.data.split_table import check_replaceable, write_split_table
from nas_attn.driver.setup import Setup, set_up
from nas_attn.errors import UserError
from nas_attn.guest import as_guest, threads
from nas_attn.runners.measuring import rehearse
from nas_attn.strategy.confirmation import most_confirmation_runs
from nas_attn.strategy.exploration import baselines
from nas_attn.study.loading import StudySource, load_settings
from nas_attn.tasks import TASKS

_CLASSES_SHOWN = 12
_REHEARSAL_MACS = 1.7e10


@as_guest()
def plan(
    study: StudySource,
    overrides: Mapping[str, Any] | None = None,
    progress: bool = True,
    splits: str | Path | None = None,
) -> str:
    """The data, the sites, the size and cost range of the space, and the expected time, as text.

    `splits` names a CSV file that gets each image's file, label, group and split.
    """
    settings = load_settings(study, overrides)
    if splits is not None:
        check_replaceable(Path(splits), settings.data)
    with set_up(settings, study, progress) as setup:
        sections = {
            "Data": chain(_data(setup), _splits(setup, Path(splits)) if splits else ()),
            "Sites": _sites(setup),
            "Space": _space(setup),
            "Runs": _runs(setup),
            "Notes": iter(setup.notes),
        }
        texts = {title: [f"  {line}" for line in lines] for title, lines in sections.items()}
    return "\n\n".join("\n".join([title, *lines]) for title, lines in texts.items() if lines)


def _data(setup: Setup) -> Iterator[str]:
    dataset, confirm = setup.dataset, setup.settings.confirm
    sizes = ", ".join(f"{len(split):,} {name}" for name, split in dataset.splits.items())
    yield f"{setup.settings.data.source}: {sizes} images of {'×'.join(map(str, dataset.shape))}"
    more = ", ..." * (len(dataset.classes) > _CLASSES_SHOWN)
    yield f"{len(dataset.classes)} classes: {', '.join(dataset.classes[:_CLASSES_SHOWN])}{more}"
    folds = int(setup.settings.data.folds)
    if folds > 1:
        yield f"Confirmation takes turns over {folds} folds of the training and test images."
    yield from setup.worker("cpu").task.remarks()
    if not TASKS[setup.settings.task].load().counts_right_images:
        return
    images = len(dataset.splits["test"]) + len(dataset.splits["train"]) * (folds > 1)
    effect = smallest_effect(images, confirm.finalists + len(setup.settings.candidates), folds)
    yield (
        f"At best, {images:,} test images can reveal a gain of about {effect:.1f} points. That is with any number of "
        f"seeds, and for networks that always differ on only {TYPICAL_DISAGREEMENT:.0%} of images."
    )


def _splits(setup: Setup, file: Path) -> Iterator[str]:
    if write_split_table(setup.dataset, file):
        yield f"Wrote {file}. As data.source, it keeps every image in its split."
    else:
        yield f"Wrote {file}. These images are not files, so it names their positions and cannot be a data.source."


def _sites(setup: Setup) -> Iterator[str]:
    base = setup.space.catalog.base
    yield f"{setup.settings.model.name}: {amount(base.counts[0])} parameters, {amount(base.counts[1])} MACs"
    modules = setup.settings.space.where.modules
    sites = base.layout.at_modules(modules) if modules else base.layout.sites
    for (stage, block), members in groupby(sites, key=lambda site: (site.stage_name, site.block or site.name)):
        group = list(members)
        name = f"{stage}.block{block}" if isinstance(block, int) else block
        positions = ", ".join(f"{site.position} ({site.channels})" for site in group)
        part = f", in the {stage}" if isinstance(group[0].stage, str) and not name.startswith(stage) else ""
        yield f"{name:<16} {'×'.join(map(str, group[-1].output_size)):<8} {positions}{part}"


def _space(setup: Setup) -> Iterator[str]:
    space = setup.space
    size = space.size()
    counted = f"{size:,}" if size < 10**9 else f"about 10^{len(str(size)) - 1}"
    yield f"{counted} different networks, from {len(space.slots)} decisions"
    for name in ("params", "macs"):
        least, most = space.cost_range(name)
        limit = f", limited to {amount(space.constraints[name])}" if name in space.constraints else ""
        yield f"{name}: {amount(least)} to {amount(most)}{limit}"


def _runs(setup: Setup) -> Iterator[str]:
    settings, recipe = setup.settings, setup.settings.training
    trials, confirming = settings.search.most_trials, most_confirmation_runs(settings)
    references = len(baselines(setup.space, trials))
    searching = "as many trials as time allows" if trials is None else f"{trials} trial{'s' * (trials != 1)}"
    yield f"{references} baseline{'s' * (references != 1)}, {searching}, and up to about {confirming} runs to confirm"
    if settings.search.trials is None and trials is not None and settings.cluster.runner == "ray":
        yield "The number of trials is the default, which grows on a cluster with many slots."
    if recipe.function:
        yield "Their time depends on training.function."
        return
    yield f"Each: {recipe.epochs} epochs, batches of {recipe.batch_size}, {recipe.optimizer}"
    on_gpu = torch.cuda.is_available() and settings.cluster.gpus_per_trial != 0
    if not on_gpu:  # one whole batch of a large network would keep a core busy for many seconds
        images = max(int(_REHEARSAL_MACS / setup.space.catalog.base.counts[1]), 2)
        smaller = recipe.model_copy(update={"batch_size": min(recipe.batch_size, images), "accumulate": 1})
        setup = replace(setup, settings=settings.model_copy(update={"training": smaller}))
    worker = setup.worker("cuda" if on_gpu else "cpu")
    try:
        with threads(1):
            seconds = rehearse(worker, setup.space.catalog.base.architecture({}), steps=6, seconds=1)
    except Exception as error:
        raise UserError(f"training the plain backbone fails: {type(error).__name__}: {error}") from error
    count, unit = (torch.cuda.device_count(), "GPU") if on_gpu else (torch.get_num_threads(), "core")
    yield f"The plain backbone trains in about {duration(seconds)} on one {unit}; attention adds to that."
    total = float("inf") if trials is None else (references + trials + confirming) * seconds / count
    total = min(total, settings.search.time or total)
    yield f"Expected time with the {count} {unit}{'s' * (count > 1)} here: about {duration(total)}"
