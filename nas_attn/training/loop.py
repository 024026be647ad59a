"""The training loop."""

import math
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nas_attn.models.trace import evaluating
from nas_attn.training.device import mixed_precision
from nas_attn.training.feed import Data
from nas_attn.training.frozen import FrozenFront, cache_front
from nas_attn.training.graph import GraphedStep
from nas_attn.training.guards import guard
from nas_attn.training.optimizer import make_optimizer, rate_factor, stepping
from nas_attn.training.recipe import OPTIMIZERS, Part, Recipe
from nas_attn.training.scoring import Supervision, evaluate
from nas_attn.training.statistics import batch_norms, recounting, stale_batch_norms

COMPILE_PAYS_AFTER_SECONDS = 1800
_RECOUNTED_BATCHES = 8


class Trainer:
    """Trains `model` in place. The seed fixes the order of the data and its augmentation, whatever the model.

    `new` are the modules without pretrained weights, of which `fitted` already suit the data. `static` promises that
    the model and the task run the same kernels at every step, and `built_in` that the model is all this package's
    code. `curve_images` bounds the validation images behind each point of the learning curve, and `without` names the
    parts of the fast path that are left out.
    """

    def __init__(
        self,
        model: nn.Module,
        task: Supervision,
        recipe: Recipe,
        data: Data,
        seed: int,
        *,
        new: Collection[nn.Module] = (),
        fitted: Collection[nn.Module] = (),
        static: bool = False,
        built_in: bool = False,
        curve_images: int | None = None,
        split: str = "train",
        without: Collection[Part] = (),
    ) -> None:
        self.model = model
        _lay_out(model, data, "channels-last" not in without, is_known_to_work=built_in)
        self.task, self.recipe, self.data, self.seed = task, recipe, data, seed
        self.feed = data[split]
        self.curve_images = curve_images
        self.learning = list(new) if recipe.freeze else [model]
        _set_modes(model, new, recipe)
        # Whole batches only: a last batch of one would break BatchNorm, and a CUDA graph needs one shape.
        self.batch_size = min(recipe.batch_size, len(self.feed))
        self.accumulate = min(recipe.accumulate, len(self.feed) // self.batch_size)
        self.steps_per_epoch = len(self.feed) // (self.batch_size * self.accumulate)
        self.steps = recipe.epochs * self.steps_per_epoch
        self.step = 0
        self._is_fused = recipe.optimizer in OPTIMIZERS and "the fused optimiser" not in without
        self.optimizer = make_optimizer(model, set(new).difference(fitted), recipe, self.steps, self._is_fused)
        self._stepping = stepping(model)
        self.peak_rates = [group["lr"] for group in self.optimizer.param_groups]
        self.curve: list[tuple[float, float | None]] = []
        """Each epoch's mean training loss and validation score. The last epoch's score is left to the caller."""

        self.native_precision = mixed_precision(data.device) if recipe.precision == "auto" else None
        self.precision = None if "mixed precision" in without else self.native_precision
        self._built_in = built_in
        self.scaler = torch.amp.GradScaler(data.device.type, enabled=self.precision == torch.float16)
        self.loss_sum = torch.zeros((), device=data.device)
        self.generator = torch.Generator(data.device).manual_seed(seed)
        self._weights = [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
        self.averages = [tensor.clone() for tensor in self._weights] if recipe.average else []
        self._front = self._frozen_front()
        self._network = model if self._front is None else self._front
        if recipe.compile is True:
            self._network = _compiled(self._network)
        self.graph: GraphedStep | None = None
        self._update_graph: GraphedStep | None = None
        if static and data.device.type == "cuda" and self._front is None and "the CUDA graph" not in without:
            self._start_graphs()
        torch.manual_seed(seed)  # for dropout and the user's transforms

    @property
    def diverged(self) -> bool:
        return bool(self.curve) and not math.isfinite(self.curve[-1][0])

    def run(self) -> Iterator[bool]:
        """Train from the current step. After each step, yield whether it ended an epoch."""
        second_epoch = len(self.curve) + 2  # the first also tunes kernels
        while self.step < self.steps and not self.diverged:
            start, first = time.monotonic(), self.step
            for _ in self._rest_of_epoch():
                if self.step % self.steps_per_epoch:
                    yield False
            self._end_epoch()
            remaining = (time.monotonic() - start) / (self.step - first) * (self.steps - self.step)
            pays = (
                self.recipe.compile == "auto"
                and len(self.curve) == second_epoch
                and remaining > COMPILE_PAYS_AFTER_SECONDS
            )
            if pays and self.graph:
                self._try_compiling()
            yield True
        if self.averages:
            torch._foreach_copy_(self._weights, self.averages)
        if not self.diverged and (stale := stale_batch_norms(self.model, self.steps * self.accumulate)):
            count = min(_RECOUNTED_BATCHES, len(self.feed) // self.batch_size) * self.batch_size
            with recounting(stale), self._autocast():
                for batch in self._batches(torch.arange(count)):
                    self.task.loss(self._network, *batch)

    def _rest_of_epoch(self) -> Iterator[None]:
        epoch, done = divmod(self.step, self.steps_per_epoch)
        self.task.begin_epoch(self.model, epoch)
        per_step = self.batch_size * self.accumulate
        order = torch.from_numpy(np.random.default_rng([self.seed, epoch]).permutation(len(self.feed)))
        order = order[done * per_step : self.steps_per_epoch * per_step]
        # A user's transform may draw its randomness in Python, which a graph would repeat.
        if self.graph and not self.recipe.transform:
            step, batches = self._augment_and_backward, self.feed.batches(order, self.batch_size)
        else:
            step, batches = self._backward, self._batches(order)
        for number, batch in enumerate(batches, 1):
            self.graph(step, *batch) if self.graph else step(*batch)
            if number % self.accumulate == 0:
                self._update()
                yield

    def _batches(self, order: Tensor) -> Iterator[tuple[Tensor, Any]]:
        if self._front is not None:
            for indices in order.to(self.data.device).split(self.batch_size):
                yield indices, self.feed.labels[indices]
        else:
            for images, labels in self.feed.batches(order, self.batch_size):
                yield self.task.training_batch(images, labels, self.generator)

    def _autocast(self) -> torch.autocast:
        # Autocast's cache of cast weights would go stale inside a CUDA graph.
        return torch.autocast(self.data.device.type, self.precision, self.precision is not None, cache_enabled=False)

    def _augment_and_backward(self, images: Tensor, labels: Tensor, /) -> None:
        self._backward(*self.task.training_batch(images, labels, self.generator))

    def _backward(self, inputs: Tensor, targets: Any, /) -> None:
        if self.accumulate == 1:  # so that a graph writes its gradients, and need not add them to zeros
            self.optimizer.zero_grad()
        loss = self._loss(self._network, inputs, targets) / self.accumulate
        self.scaler.scale(loss).backward()
        self.loss_sum += loss.detach()

    def _loss(self, network: nn.Module, inputs: Tensor, targets: Any) -> Tensor:
        with self._autocast(), guard(self.data.device, self._built_in):
            return self.task.loss(network, inputs, targets)

    def _update(self) -> None:
        factor = rate_factor(self.recipe, self.step, self.steps)
        for group, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            group["lr"] = group["lr"].fill_(peak * factor) if self._update_graph else peak * factor
        if self._update_graph and self.graph and self.graph.is_captured:  # only then do the gradients stay in place
            self._update_graph(self._descend)
        else:
            self._descend()
        self.step += 1
        if self.averages:
            # A short memory at first keeps the random initial weights out of the average.
            decay = min(self.recipe.average, self.step / (self.step + 9))
            torch._foreach_lerp_(self.averages, self._weights, 1 - decay)

    def _descend(self) -> None:
        if self.recipe.clip:
            self.scaler.unscale_(self.optimizer)
            weights = [each for group in self.optimizer.param_groups for each in group["params"]]
            nn.utils.clip_grad_norm_(weights, self.recipe.clip, foreach=True)
        with self._stepping:
            self.scaler.step(self.optimizer)
        self.scaler.update()
        if self.accumulate > 1:
            self.optimizer.zero_grad(set_to_none=self.graph is None)

    def _end_epoch(self) -> None:
        loss, score = self.loss_sum.item() / self.steps_per_epoch, None
        self.loss_sum.zero_()
        if math.isfinite(loss) and self.step < self.steps:
            with self._autocast(), guard(self.data.device, self._built_in):
                score = evaluate(self.model, self.task, self.data, "val", self.batch_size, self.curve_images).value
        self.curve.append((loss, score))

    def _start_graphs(self) -> None:
        self.graph = GraphedStep(self.generator)
        if self._is_fused:
            self._update_graph = GraphedStep(warm_up=0)
            for group in self.optimizer.param_groups:
                group.update(lr=torch.as_tensor(group["lr"], device=self.data.device), capturable=True)

    def _try_compiling(self) -> None:
        """Nobody asked for it, so it must neither fail the run nor change its course."""
        weights = [tensor.clone() for tensor in self._weights]
        images, labels = next(self.feed.batches(torch.arange(self.batch_size), self.batch_size))
        batch = self.task.training_batch(images, labels, torch.Generator(self.data.device))
        with suppress(torch._dynamo.exc.TorchDynamoException):
            self._loss(compiled := _compiled(self._network), *batch).backward()
            self._network = compiled
        torch._foreach_copy_(self._weights, weights)
        self.optimizer.zero_grad()
        self._start_graphs()

    def _frozen_front(self) -> FrozenFront | None:
        recipe = self.recipe
        if not recipe.freeze or recipe.epochs < 2 or recipe.augment.is_on or recipe.mixup or recipe.transform:
            return None
        batches = self.feed.batches(torch.arange(len(self.feed)), self.batch_size)
        with self._autocast():
            inputs = (self.data.normalise(images) for images, _ in batches)
            return cache_front(self.model, self.learning, inputs, len(self.feed))


def _compiled(network: Any) -> Any:
    # Left alone, each trial would start a compiler for every core of its node.
    return torch.compile(network, dynamic=False, options={"compile_threads": torch.get_num_threads()})


def _set_modes(model: nn.Module, new: Collection[nn.Module], recipe: Recipe) -> None:
    model.train(not recipe.freeze)
    if recipe.freeze:
        model.requires_grad_(False)
    for layer in batch_norms(model) if recipe.keep_statistics else ():
        layer.eval()
    for module in new:
        module.train()
        if recipe.freeze:
            module.requires_grad_(True)


def _lay_out(model: Any, data: Data, channels_last: bool, is_known_to_work: bool) -> None:
    """Channels-last is much faster, but code that flattens a map with `view` cannot take it."""
    has_volumes = any(each.dim() == 5 for each in model.state_dict().values())  # which torch cannot lay out so
    data.memory_format = torch.channels_last if channels_last and not has_volumes else torch.contiguous_format
    model.to(data.device, memory_format=data.memory_format)
    if not is_known_to_work:
        images, _ = next(data["train"].batches(torch.arange(2), 2))
        try:
            with evaluating(model):
                model(data.normalise(images))
        except RuntimeError as error:
            if "view size is not compatible" not in str(error):
                raise
            data.memory_format = torch.contiguous_format
            model.to(memory_format=data.memory_format)
