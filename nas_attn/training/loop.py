"""The training loop, with its optimiser, its schedule and its care for BatchNorm's statistics."""

import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim import Optimizer

from nas_attn import usercode
from nas_attn.errors import UserError
from nas_attn.models.insertion import AttentionSlot
from nas_attn.models.trace import evaluating
from nas_attn.training.device import GraphedStep, GuardedConvolutions, mixed_precision
from nas_attn.training.feed import Data
from nas_attn.training.frozen import FrozenFront, cache_front
from nas_attn.training.recipe import OPTIMIZERS, Recipe
from nas_attn.training.scoring import Supervision, evaluate

COMPILE_PAYS_AFTER_SECONDS = 1800
_RECOUNTED_BATCHES = 8
_NEGLIGIBLE = 0.01
_MOST_HASTE = 30


class Trainer:
    """Trains `model` in place. The seed fixes the order of the data and its augmentation, whatever the model.

    `new` are the modules without pretrained weights, of which `fitted` already suit the data. `static` promises that
    the model and the task run the same kernels at every step, and `built_in` that the model is all this package's
    code. `curve_images` bounds the validation images behind each point of the learning curve.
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
    ) -> None:
        self.model = model
        _lay_out(model, data, is_known_to_work=built_in)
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
        self.optimizer = make_optimizer(model, set(new).difference(fitted), recipe, self.steps)
        self._peak_rates = [group["lr"] for group in self.optimizer.param_groups]
        self.curve: list[tuple[float, float | None]] = []
        """Each epoch's mean training loss and validation score. The last epoch's score is left to the caller."""

        self._precision = mixed_precision(data.device) if recipe.precision == "auto" else None
        self._guard: Callable[[], Any] = nullcontext if built_in or data.device.type != "cpu" else GuardedConvolutions
        self.scaler = torch.amp.GradScaler(data.device.type, enabled=self._precision == torch.float16)
        self.loss_sum = torch.zeros((), device=data.device)
        self.generator = torch.Generator(data.device).manual_seed(seed)
        self._weights = [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
        self.averages = [tensor.clone() for tensor in self._weights] if recipe.average else []
        self._front = self._frozen_front()
        self._network = model if self._front is None else self._front
        self._on_gpu_and_static = static and data.device.type == "cuda" and self._front is None
        self.graph: GraphedStep | None = None
        if recipe.compile is True:
            self._compile()
        elif self._on_gpu_and_static:
            self.graph = GraphedStep(self._backward)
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
            if pays and self._on_gpu_and_static:
                self._compile()
                # Nobody asked for it, so it must not fail the run.
                self._guard = lambda: torch._dynamo.config.patch(suppress_errors=True)
            yield True
        if self.averages:
            torch._foreach_copy_(self._weights, self.averages)
        if not self.diverged and (stale := _stale_batch_norms(self.model, self.steps * self.accumulate)):
            count = min(_RECOUNTED_BATCHES, len(self.feed) // self.batch_size) * self.batch_size
            with _recounting(stale), self._autocast():
                for batch in self._batches(torch.arange(count)):
                    self.task.loss(self._network, *batch)

    def _rest_of_epoch(self) -> Iterator[None]:
        epoch, done = divmod(self.step, self.steps_per_epoch)
        per_step = self.batch_size * self.accumulate
        order = torch.from_numpy(np.random.default_rng([self.seed, epoch]).permutation(len(self.feed)))
        for number, batch in enumerate(self._batches(order[done * per_step : self.steps_per_epoch * per_step]), 1):
            (self.graph or self._backward)(*batch)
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
        return torch.autocast(self.data.device.type, self._precision, self._precision is not None, cache_enabled=False)

    def _backward(self, inputs: Tensor, targets: Any) -> None:
        with self._autocast(), self._guard():
            loss = self.task.loss(self._network, inputs, targets) / self.accumulate
        self.scaler.scale(loss).backward()
        self.loss_sum += loss.detach()

    def _update(self) -> None:
        factor = rate_factor(self.recipe, self.step, self.steps)
        for group, peak in zip(self.optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * factor
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad(set_to_none=self.graph is None)
        self.step += 1
        if self.averages:
            # A short memory at first keeps the random initial weights out of the average.
            decay = min(self.recipe.average, self.step / (self.step + 9))
            torch._foreach_lerp_(self.averages, self._weights, 1 - decay)

    def _end_epoch(self) -> None:
        loss, score = self.loss_sum.item() / self.steps_per_epoch, None
        self.loss_sum.zero_()
        if math.isfinite(loss) and self.step < self.steps:
            with self._autocast():
                score = evaluate(self.model, self.task, self.data, "val", self.batch_size, self.curve_images).value
        self.curve.append((loss, score))

    def _compile(self) -> None:
        torch.compiler.reset()  # earlier architectures would use up the limit on recompilations
        # The compiler's own CUDA graphs overwrite gradients that are still being accumulated.
        mode = "reduce-overhead" if self._on_gpu_and_static and self.accumulate == 1 else None
        self._network = torch.compile(self._network, dynamic=False, mode=mode)  # type: ignore[assignment]
        self.optimizer.zero_grad()
        self.graph = None

    def _frozen_front(self) -> FrozenFront | None:
        recipe = self.recipe
        if not recipe.freeze or recipe.epochs < 2 or recipe.augment.is_on or recipe.mixup or recipe.transform:
            return None
        batches = self.feed.batches(torch.arange(len(self.feed)), self.batch_size)
        with self._autocast():
            inputs = (self.data.normalise(images) for images, _ in batches)
            return cache_front(self.model, self.learning, inputs, len(self.feed))


def _set_modes(model: nn.Module, new: Collection[nn.Module], recipe: Recipe) -> None:
    model.train(not recipe.freeze)
    if recipe.freeze:
        model.requires_grad_(False)
    for layer in _batch_norms(model) if recipe.keep_statistics else ():
        layer.eval()
    for module in new:
        module.train()
        if recipe.freeze:
            module.requires_grad_(True)


def _lay_out(model: Any, data: Data, is_known_to_work: bool) -> None:
    """Channels-last is much faster, but code that flattens a map with `view` cannot take it."""
    has_volumes = any(each.dim() == 5 for each in model.state_dict().values())  # which torch cannot lay out so
    data.memory_format = torch.contiguous_format if has_volumes else torch.channels_last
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


def make_optimizer(model: nn.Module, new: Collection[nn.Module], recipe: Recipe, steps: int) -> Optimizer:
    """`new` are the modules without pretrained weights, which may learn faster."""
    if recipe.optimizer not in OPTIMIZERS:
        optimizer = usercode.load(recipe.optimizer)(model)
        if not isinstance(optimizer, Optimizer):
            raise UserError(f"training.optimizer must return a torch optimiser, not {type(optimizer).__name__}")
        return optimizer
    assert recipe.learning_rate is not None and recipe.weight_decay is not None
    fresh = {parameter for module in new for parameter in module.parameters()}
    # Attention that starts switched off has a long way to go, which a short run must cover in longer steps.
    slots = (module for module in new if isinstance(module, AttentionSlot))
    hurried = {parameter for slot in slots for parameter in slot.parameters()}
    haste = min(max(recipe.attention_steps / steps, 1), _MOST_HASTE)
    members: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in model.parameters():
        if parameter.requires_grad:
            rate = recipe.learning_rate * (recipe.new_weights_factor if parameter in fresh else 1)
            rate *= haste if parameter in hurried else 1
            decay = recipe.weight_decay if recipe.decay_all or parameter.dim() > 1 else 0.0
            members.setdefault((rate, decay), []).append(parameter)
    groups: Any = [{"params": each, "lr": rate, "weight_decay": decay} for (rate, decay), each in members.items()]
    if recipe.optimizer == "sgd":
        sgd = torch.optim.SGD(groups, momentum=recipe.momentum, nesterov=recipe.nesterov, fused=True)
        # Fused SGD leaves these uninitialised if float16's loss scaling skips the first step.
        for parameter in (parameter for each in members.values() for parameter in each if recipe.momentum):
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    kind = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return kind(groups, betas=(recipe.momentum, 0.999), fused=True)


def rate_factor(recipe: Recipe, step: int, steps: int) -> float:
    """The share of the peak learning rate at a step, counted from 0."""
    warmup = round(recipe.warmup * steps)
    if step < warmup:
        return (step + 1) / (warmup + 1)
    progress = (step - warmup) / (steps - warmup)
    match recipe.schedule:
        case "cosine":
            return (1 + math.cos(math.pi * progress)) / 2
        case "linear":
            return 1 - progress
        case "step":
            return 0.1 ** sum(step >= milestone * steps for milestone in recipe.milestones)
    return 1.0


def _batch_norms(model: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]


def _stale_batch_norms(model: nn.Module, batches_seen: int) -> list[_BatchNorm]:
    """Those whose statistics still hold part of their initial values.

    That would count against any attention with a slow momentum, such as CBAM's 0.01, for hundreds of steps.
    """
    learning = (layer for layer in _batch_norms(model) if layer.training)
    return [layer for layer in learning if layer.momentum and (1 - layer.momentum) ** batches_seen > _NEGLIGIBLE]


@contextmanager
def _recounting(layers: list[_BatchNorm]) -> Iterator[None]:
    """The layers' statistics become the plain mean over the batches run in here."""
    momenta = [layer.momentum for layer in layers]
    for layer in layers:
        layer.reset_running_stats()
        layer.momentum = None
    with torch.no_grad():
        yield
    for layer, momentum in zip(layers, momenta, strict=True):
        layer.momentum = momentum
