"""Training and scoring one run, on whichever machine it lands."""

import copy
import gc
import json
import math
import platform
import sys
import time
from collections.abc import Collection, Generator, Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import nn

from nas_attn import usercode
from nas_attn.data.dataset import Dataset
from nas_attn.errors import StudyError, UserError
from nas_attn.guest import keep_freed_memory
from nas_attn.models.factory import Factory
from nas_attn.models.insertion import AttentionSlot
from nas_attn.runners.full_disk import stop_if_disk_is_full
from nas_attn.runners.interface import Job
from nas_attn.runners.own_training import train_with
from nas_attn.space.architecture import Architecture
from nas_attn.space.catalog import COUNTS, Catalog
from nas_attn.space.space import Space
from nas_attn.study.folder import Store, checkpoint_name, insight_name, weights_name
from nas_attn.study.records import DeviceCheck, Outcome, Status
from nas_attn.study.settings import Settings
from nas_attn.tasks import TASKS
from nas_attn.tasks.gates import activity, gate_inputs, gate_variation
from nas_attn.training import check, checkpoint
from nas_attn.training.device import device_name, is_out_of_memory
from nas_attn.training.feed import Data
from nas_attn.training.loop import Trainer
from nas_attn.training.recipe import Part, Recipe
from nas_attn.training.scoring import RESAMPLES, evaluate

_REPORT_EVERY_SECONDS = 2


def make_factory(settings: Settings, dataset: Dataset) -> Factory:
    for plugin in settings.plugin_files:
        usercode.load_module(plugin)
    return TASKS[settings.task].load().factory_type(settings.model, dataset.shape, len(dataset.classes))


def make_space(settings: Settings, factory: Factory) -> Space:
    catalog = Catalog(factory)
    limits = settings.constraints.limits(dict(zip(COUNTS, catalog.base.counts.tolist(), strict=True)))
    return Space(settings.space, catalog, settings.costs, limits)


def normalisation(factory: Factory, dataset: Dataset) -> tuple[list[float], list[float]]:
    """Mean and deviation in the units that images are stored in: the model's own if it has them, else the data's."""
    own = factory.normalisation()
    is_8_bit = dataset.splits["train"].images.dtype == "uint8"
    if own is None or not (is_8_bit or factory.settings.mean):
        return list(dataset.mean), list(dataset.std)
    scale = 255 if is_8_bit else 1
    return [scale * each for each in own[0]], [scale * each for each in own[1]]


class Worker:
    """One worker's data and models, kept from run to run. The recipe in `settings` must be resolved."""

    def __init__(self, settings: Settings, dataset: Dataset, device: str, factory: Factory | None = None) -> None:
        keep_freed_memory()
        self.settings, self.recipe, self.device = settings, settings.training, torch.device(device)
        self.factory = factory or make_factory(settings, dataset)
        self.data = Data(dataset, *normalisation(self.factory, dataset), self.device)
        self.task = TASKS[settings.task].load()(self.recipe, self.data)
        self._where: dict[str, Any] = {"device": device_name(self.device), "node": platform.node()}
        self.kind = f"{self._where['device']} with torch {torch.__version__}"
        self._check: DeviceCheck | None = None
        self._fold: tuple[int, Worker] | None = None
        if self.device.type == "cuda":
            torch.backends.cudnn.benchmark = True

    def run(self, job: Job, store: Store) -> Generator[Outcome | DeviceCheck | None, None, None]:
        """Yield after each step: now and then the run's progress, with the status `stopped`. Last, its outcome."""
        if job.checks and self.kind not in job.checks.done:
            self._check = self._check or self.check(job.checks.networks)
            yield self._check
            return
        start = time.monotonic()
        work = self._delegate(job, store) if self.recipe.function else self._of_fold(job.fold)._train(job, store)
        try:
            for facts in work:
                yield Outcome(**facts, seconds=round(time.monotonic() - start, 3), **self._where) if facts else None
        except (StudyError, torch.AcceleratorError):  # the disk is full, or this process can no longer use its GPU
            raise
        except Exception as error:
            stop_if_disk_is_full(error)
            status: Status = "out_of_memory" if is_out_of_memory(error) else "failed"
            cause = f"{type(error).__name__}: {error}"[:2000]
            yield Outcome(status, error=cause, seconds=round(time.monotonic() - start, 3), **self._where)
        finally:
            work.close()

    def build(self, architecture: Architecture, seed: int) -> nn.Module:
        model = self.factory.build(architecture.backbone, architecture.attention, seed)
        for path, state in self.task.fitted_layers(self.factory, architecture.backbone).items():
            model.get_submodule(path).load_state_dict(state)
        return model

    def check(self, networks: Iterable[Architecture]) -> DeviceCheck:
        recipe = check.brief(self.recipe, self.device, len(self.data["train"]))
        faults: dict[Part, str] = {}
        for network in networks:
            faults |= check.faulty_parts(partial(self.trainer, Job(0, network, seed=0), recipe))
        return DeviceCheck(self.kind, faults)

    @property
    def is_static(self) -> bool:
        """A user's code may branch in Python, which a replayed graph would silently stop doing."""
        has_user_code = self.factory.source.is_own or self.settings.plugins or self.recipe.loss or self.recipe.function
        return self.task.is_static and not has_user_code

    def trainer(self, job: Job, recipe: Recipe | None = None, without: Collection[Part] = ()) -> Trainer:
        settings, model = self.settings, self.build(job.architecture, job.seed)
        new: list[nn.Module] = [module for module in model.modules() if isinstance(module, AttentionSlot)]
        heads = [model.get_submodule(path) for path in self.factory.fit(job.architecture.backbone).heads]
        fitted = list(map(model.get_submodule, self.task.fitted_layers(self.factory, job.architecture.backbone)))
        built_in = not (self.factory.source.needs_guard or settings.plugins)
        # A tenth of the training set keeps learning curves to a few percent of a run's time.
        curve_images = max(len(self.data["train"]) // 10, self.task.least_curve_images)
        return Trainer(
            model,
            self.task,
            recipe or self.recipe,
            self.data,
            job.seed,
            new=new + heads,
            fitted=fitted,
            static=self.is_static,
            built_in=built_in,
            curve_images=None if settings.search.early_stopping else curve_images,
            split=job.train_on,
            without=without,
        )

    def release(self) -> None:
        """Forget the last runs, and give their GPU memory back to the trials that share the GPU."""
        if "torch._inductor.compile_fx" in sys.modules and self.recipe.compile:
            torch.compiler.reset()  # earlier architectures would use up the limit on recompilations
        if self.device.type == "cuda":
            gc.collect()  # a failed run's traceback holds its trainer
            torch.cuda.empty_cache()

    def _of_fold(self, fold: int) -> "Worker":
        """It has a task of its own, since what a task has fitted to one fold has seen another's test images."""
        if not fold:
            return self
        if self._fold is None or self._fold[0] != fold:
            worker = copy.copy(self)
            worker.data, worker._fold = self.data.of_fold(fold, int(self.settings.data.folds)), None
            worker.task = type(self.task)(self.recipe, worker.data)
            self._fold = fold, worker
        return self._fold[1]

    def _train(self, job: Job, store: Store) -> Generator[dict[str, Any], None, None]:
        trainer = self.trainer(job, without=job.checks.done[self.kind].without if job.checks else ())
        if saved := store.get(checkpoint_name(job.run)):
            checkpoint.restore(trainer, saved)
        saved_at = reported_at = time.monotonic()
        for ended_epoch in trainer.run():
            now = time.monotonic()
            if trainer.step == trainer.steps or trainer.diverged:
                continue
            if now - saved_at > self.settings.cluster.checkpoint_every:
                store.put(checkpoint_name(job.run), checkpoint.save(trainer))
                saved_at = now
            if (ended_epoch and self.settings.search.early_stopping) or now - reported_at > _REPORT_EVERY_SECONDS:
                yield {"status": "stopped", "curve": _finite(trainer.curve)}
                reported_at = now
            else:
                yield {}
        if trainer.diverged:
            error = f"the loss is not finite in epoch {len(trainer.curve)}; try a lower training.learning_rate"
            yield {"status": "diverged", "curve": _finite(trainer.curve), "error": error}
            return
        facts = self._score(job, trainer.model, store)
        curve = [*trainer.curve[:-1], (trainer.curve[-1][0], facts.get("accuracy"))]
        yield facts | {"curve": _finite(curve)}

    def _score(self, job: Job, model: nn.Module, store: Store) -> dict[str, Any]:
        """In float32, so that an export gives the same figures."""
        facts: dict[str, Any] = {"status": "complete"}
        for split, prefix, wanted in (("val", "", job.train_on == "train"), ("test", "test_", job.test)):
            if wanted:
                score = evaluate(
                    model, self.task, self.data, split, self.recipe.batch_size, resamples=RESAMPLES * job.test
                )
                if not math.isfinite(score.value):
                    return {"status": "diverged", "error": "the trained network's output or score is not finite"}
                facts |= {f"{prefix}accuracy": score.value, f"{prefix}resampled": score.resampled}
                facts |= {"log_loss": score.log_loss} if split == "val" else {}
        facts["activity"] = activity(model, self.data) if job.test else None
        if not job.fold:  # an export must never have trained on the test split
            store.put(weights_name(job.run), checkpoint.pack(model.state_dict()))
        if job.inspect:
            store.put(insight_name(job.architecture.id), json.dumps(self._insight(model)).encode())
        return facts

    def _insight(self, model: nn.Module) -> dict[str, Any]:
        try:
            return self.task.insight(model) | {"gates": gate_variation(model, gate_inputs(self.data))}
        except Exception as error:  # a missing picture must not cost a finished run
            return {"error": f"{type(error).__name__}: {error}"[:500]}

    def _delegate(self, job: Job, store: Store) -> Generator[dict[str, Any], None, None]:
        """The user's own function trains the model. If it returns no scores, the study's data gives them."""
        assert self.recipe.function
        model = self.build(job.architecture, job.seed).to(self.device)
        torch.manual_seed(job.seed)
        function = usercode.load(self.recipe.function)
        scores = train_with(function, model, job.seed, self.data, normalisation(self.factory, self.data.dataset))
        if scores is None:
            yield self._score(job, model.to(self.device), store)
            return
        names = ["accuracy", "test_accuracy"] if job.test else ["accuracy"]
        if not isinstance(scores, Mapping) or not set(names) <= set(scores):
            raise UserError(f"training.function must return None or a dict with {' and '.join(names)}, in percent")
        facts = {name: float(scores[name]) for name in names}
        if not all(map(math.isfinite, facts.values())):
            yield {"status": "diverged", "error": "training.function returned a score that is not finite"}
            return
        store.put(weights_name(job.run), checkpoint.pack(model.state_dict()))
        yield {"status": "complete", **facts}


def _finite(curve: list[tuple[float, float | None]]) -> list[tuple[float | None, ...]]:
    return [
        tuple(round(each, 4) if each is not None and math.isfinite(each) else None for each in point) for point in curve
    ]
