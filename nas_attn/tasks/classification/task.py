"""Image classification: its recipe, augmentation, loss and scores, and what its exports say."""

import copy
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from nas_attn import usercode
from nas_attn.errors import UserError
from nas_attn.models.factory import Factory, Knobs
from nas_attn.models.outputs import class_scores
from nas_attn.models.settings import knobs_key
from nas_attn.models.trace import evaluating
from nas_attn.tasks.classification.insight import describe_classifier, predictions_on_test
from nas_attn.tasks.classification.metric import Ranking, score
from nas_attn.tasks.classification.readers.prepare import prepare
from nas_attn.tasks.task import Task
from nas_attn.training.feed import Data
from nas_attn.training.recipe import Recipe
from nas_attn.training.scoring import Scorer

_FITTED_IMAGES = 2048
_PENALTY = 0.01
_DOMINANT_SHARE = 0.3
_NAME_THE_CLASS = '''\
def describe(scores: Tensor) -> str:
    """One image's most likely class."""
    return CLASSES[int(scores.argmax())]'''


class Classification(Task):
    is_static = counts_right_images = True
    output_name = "scores"
    output = "N × classes scores in the order of the classes below. The highest wins; softmax gives probabilities."
    describe_code = _NAME_THE_CLASS
    prepare = staticmethod(prepare)

    def __init__(self, recipe: Recipe, data: Data) -> None:
        super().__init__(recipe, data)
        self._classifiers: dict[str, dict[str, Tensor] | None] = {}
        self.classes = len(data.dataset.classes)
        self._weights = self._class_weights()
        self._loss = usercode.load(recipe.loss) if recipe.loss else self._cross_entropy
        if isinstance(self._loss, nn.Module):  # it may hold class weights
            self._loss = copy.deepcopy(self._loss).to(data.device)
        self._transform = usercode.load(recipe.transform) if recipe.transform else None
        self._metric = usercode.load(recipe.metric) if usercode.is_reference(recipe.metric) else None

    @staticmethod
    def recipe_defaults(fine_tunes: bool, mirror: bool, side: int) -> dict[str, Any]:
        if not fine_tunes:
            return {"augment": {"shift": side // 8, "flip": mirror}}
        augment = {"shift": 0, "flip": mirror, "zoom": 0.15}  # black borders are new to a pretrained network
        brief = {"epochs": 4, "batch_size": 16, "attention_steps": 1000}
        return brief | {"label_smoothing": 0.1, "keep_statistics": True, "augment": augment}

    def fitted_layers(self, factory: Factory, knobs: Knobs) -> dict[str, dict[str, Tensor]]:
        fit, model = factory.fit(knobs), factory.settings
        if not model.pretrained or model.checkpoint or len(fit.heads) != 1 or fit.heads[0] not in fit.resized:
            return {}
        if (key := knobs_key(knobs)) not in self._classifiers:
            plain = factory.backbone(knobs, seed=0).to(self.data.device)
            self._classifiers[key] = fit_classifier(plain, fit.heads[0], self.data, self.recipe.batch_size)
        return {fit.heads[0]: state} if (state := self._classifiers[key]) else {}

    def training_batch(self, images: Tensor, labels: Tensor, generator: Generator) -> tuple[Tensor, Any]:
        augment = self.recipe.augment
        images = shift_and_flip(images, augment.shift or 0, bool(augment.flip), generator)
        if self._transform:
            images = self._transform(images.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        inputs = self.data.normalise(images)
        if augment.zoom:
            inputs = zoom(inputs, augment.zoom, generator)
        if self.recipe.mixup:
            return mixup(inputs, labels, self.classes, self.recipe.mixup, generator)
        return inputs, labels

    def loss(self, model: nn.Module, inputs: Tensor, targets: Any) -> Tensor:
        return self._loss(self.predict(model, inputs), targets)

    def predict(self, model: nn.Module, inputs: Tensor) -> Tensor:
        return class_scores(model, model(inputs)).float()

    def scorer(self, predictions: Tensor, labels: Tensor) -> Scorer:
        if metric := self._metric:
            return lambda images: float(metric(predictions[images], labels[images]))
        if self.recipe.metric == "auroc":
            return Ranking(predictions.double().log_softmax(1).numpy(), labels.numpy()).score
        guesses, truth = predictions.argmax(1).numpy(), labels.numpy()
        return lambda images: score(self.recipe.metric, guesses[images], truth[images], self.classes)

    def log_loss(self, predictions: Tensor, labels: Tensor) -> float:
        return round(float(F.cross_entropy(predictions.double(), labels)), 5)

    def insight(self, model: nn.Module) -> dict[str, Any]:
        found: dict[str, Any] = {"predictions": predictions_on_test(model, self, self.data, self.recipe.batch_size)}
        try:
            return found | describe_classifier(model, self, self.data)
        except Exception as error:  # Grad-CAM cannot follow every model, and the scores do not need it
            return found | {"error": f"{type(error).__name__}: {error}"[:500]}

    def remarks(self) -> list[str]:
        splits = self.data.dataset.splits
        counts = np.bincount(splits["train"].labels, minlength=self.classes)
        commonest, share = int(counts.argmax()), counts.max() / counts.sum()
        if share < max(_DOMINANT_SHARE, 1.2 / self.classes) or self._metric:
            return []
        labels = torch.tensor(splits["test"].labels)
        guess = F.one_hot(torch.full_like(labels, commonest), self.classes).float()
        trivial, name = self.scorer(guess, labels)(np.arange(len(labels))), self.data.dataset.classes[commonest]
        return [f"The class {name!r} has {share:.0%} of the images: always guessing it scores {trivial:.2f}% on test."]

    def _cross_entropy(self, scores: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(scores, targets, self._weights, label_smoothing=self.recipe.label_smoothing)

    def _class_weights(self) -> Tensor | None:
        weights = self.recipe.class_weights
        if weights == "balanced":
            counts = np.bincount(self.data.dataset.splits["train"].labels, minlength=self.classes)
            weights = (counts.mean() / np.maximum(counts, 1)).tolist()
        if weights is not None and len(weights) != self.classes:
            raise UserError(f"training.class_weights lists {len(weights)} weights for {self.classes} classes")
        return None if weights is None else torch.tensor(weights, device=self.data.device)


def shift_and_flip(images: Tensor, shift: int, flip: bool, generator: Generator) -> Tensor:
    """Pad N×H×W×C images with `shift` black pixels, crop each at random, and mirror half of them if `flip`."""
    if not shift and not flip:
        return images
    count, height, width, channels = images.shape
    device = images.device
    offsets = torch.randint(2 * shift + 1, (2, count, 1), generator=generator, device=device)
    rows = offsets[0] + torch.arange(height, device=device)
    columns = offsets[1] + torch.arange(width, device=device)
    if flip:
        columns = torch.where(torch.rand(count, 1, generator=generator, device=device) < 0.5, columns.flip(1), columns)
    padded = F.pad(images, (0, 0, shift, shift, shift, shift))
    rows = rows + torch.arange(count, device=device)[:, None] * padded.shape[1]
    pixels = rows[:, :, None] * padded.shape[2] + columns[:, None, :]
    return padded.view(-1, channels).index_select(0, pixels.flatten()).view(images.shape)


def zoom(inputs: Tensor, most: float, generator: Generator) -> Tensor:
    """Enlarge a random window of each N×C×H×W image, whose sides are shorter by up to the share `most`."""
    draws = torch.rand(len(inputs), 3, generator=generator, device=inputs.device)
    scale = 1 - most * draws[:, :1]
    centre = (2 * draws[:, 1:] - 1) * (1 - scale)
    theta = torch.cat([torch.diag_embed(scale.expand(-1, 2)), centre[:, :, None]], dim=2)
    grid = F.affine_grid(theta, list(inputs.shape), align_corners=False)
    zoomed = F.grid_sample(inputs, grid, padding_mode="border", align_corners=False)
    return torch.empty_like(inputs).copy_(zoomed)  # in the same memory layout


def mixup(inputs: Tensor, labels: Tensor, classes: int, alpha: float, generator: Generator) -> tuple[Tensor, Tensor]:
    """Blend each image with its neighbour in the shuffled batch. The targets become class probabilities."""
    concentration = torch.full((len(inputs), 2), alpha, device=inputs.device)
    share = torch._sample_dirichlet(concentration, generator=generator)[:, :1]  # Beta takes no generator
    targets = torch.zeros(len(labels), classes, device=inputs.device).scatter_(1, labels[:, None], 1.0)
    return inputs.lerp(inputs.roll(1, 0), share[:, :, None, None]), targets.lerp(targets.roll(1, 0), share)


def fit_classifier(model: nn.Module, path: str, data: Data, batch_size: int) -> dict[str, Tensor] | None:
    """A `state_dict` for the layer at `path`, by logistic regression on its inputs for some training images.

    A random classifier sends large, meaningless gradients through the backbone, and short runs never recover.
    """
    head = model.get_submodule(path)
    feed, classes = data["train"], len(data.dataset.classes)
    order = torch.arange(min(len(feed), _FITTED_IMAGES))
    seen: list[Tensor] = []
    with evaluating(model), head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].flatten(1))):
        for images, _ in feed.batches(order, batch_size):
            model(data.normalise(images))
    features, labels, state = torch.cat(seen), feed.labels[: len(order)], head.state_dict()
    if "bias" not in state or features.shape != (len(order), state["weight"][0].numel()):
        return None
    # A feature that hardly varies in these images must not get a huge weight.
    centre, scale = features.mean(0), features.std(0) + 0.1 * features.std(0).mean() + 1e-6
    features = (features - centre) / scale
    weight = features.new_zeros(classes, features.shape[1], requires_grad=True)
    bias = features.new_zeros(classes, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=50, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(F.linear(features, weight, bias), labels, label_smoothing=0.1)
        loss = loss + _PENALTY * weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(objective)
    unscaled = weight.detach() / scale
    return {"weight": unscaled.view(state["weight"].shape), "bias": bias.detach() - unscaled @ centre}
