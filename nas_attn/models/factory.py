"""Building a study's networks: one backbone, any knobs, any placement."""

import copy
import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nas_attn import usercode
from nas_attn.codegen.own_code import Script
from nas_attn.codegen.slicing import call, literal
from nas_attn.errors import UserError, counted, some, unknown
from nas_attn.models.checkpoints import Checkpoint, Weights, matching, recorded_facts
from nas_attn.models.evaluation import steady_evaluation
from nas_attn.models.fitting import (
    Fit,
    Shape,
    apply_fit,
    cannot_run,
    initialise_lazy,
    is_lazy,
    load_state,
    plan_fit,
    resize_layer,
)
from nas_attn.models.insertion import AttentionSlot, Spec, make_slot, place, resolve, seeded, slot_path
from nas_attn.models.settings import ModelSettings, knobs_key
from nas_attn.models.site import Site
from nas_attn.models.sites import Layout
from nas_attn.models.sources import SOURCES, Arguments, BuiltIn, ModelSource, Normalisation

log = logging.getLogger(__name__)
Knobs = Mapping[str, Any]


def create(
    name: str,
    classes: int = 10,
    *,
    channels: int = 3,
    size: int | tuple[int, int] | None = None,
    pretrained: bool = False,
    checkpoint: str | Path | None = None,
    **knobs: Any,
) -> nn.Module:
    """A backbone for `classes` classes and images of `channels` × `size`.

    The size defaults to that of the pretrained weights, or else to 32 for a built-in model and 224 for any other.
    """
    settings = ModelSettings.model_validate({"name": name, "pretrained": pretrained, "checkpoint": checkpoint, **knobs})
    with usercode.restoring_path():
        size = size or Factory.trained_inputs(settings).get("image_size") or (32 if BuiltIn.claims(name) else 224)
        height, width = (size, size) if isinstance(size, int) else size
        factory = Factory(settings.for_new_study(), (channels, height, width), classes)
        for note in factory.notes([({}, {})]):
            log.warning("%s", note)
        return factory.build({}, {}, seed=int(torch.randint(2**31, ())))


class Factory:
    """Remembers what it learns about each setting of the backbone's knobs."""

    noun = "model"
    layout_type: type[Layout] = Layout
    sources: Sequence[type[ModelSource]] = SOURCES

    def __init__(self, settings: ModelSettings, shape: Shape, classes: int) -> None:
        self.settings, self.shape, self.classes = settings, shape, classes
        self.source = self._source(settings.name)
        self._fits: dict[str, Fit] = {}
        self._layouts: dict[str, Layout] = {}
        self._published: dict[str, nn.Module] = {}
        self._weights: dict[str, Weights] = {}
        self._is_lazy = False
        self.recorded_sites: dict[str, list[Site]] = {}
        """By `knobs_key`, those of the study that is continued or exported."""

    @classmethod
    def _source(cls, name: str) -> ModelSource:
        source = next((each for each in cls.sources if each.claims(name)), None)
        if source is None:
            raise unknown(cls.noun, name, (known for each in cls.sources for known in each.listing()))
        return source(name)

    @classmethod
    def trained_inputs(cls, settings: ModelSettings) -> dict[str, Any]:
        """The `image_size`, `resize` and `crop` of the images that the weights were trained for, where known."""
        if settings.checkpoint:
            return recorded_facts(settings.checkpoint).get("data", {})
        return cls._source(settings.name).published_inputs(settings.knobs) if settings.pretrained else {}

    @property
    def example(self) -> Tensor:
        return torch.randn(1, *self.shape, generator=torch.Generator().manual_seed(0))

    def build(self, knobs: Knobs, placement: Mapping[str, Spec], seed: int) -> nn.Module:
        """The seed gives the same backbone weights whatever the placement."""
        model = self.backbone(knobs, seed)
        placed = resolve(self.layout(knobs), placement) if placement else {}
        for path in self._replaced(knobs) - {site.module for site in placed if site.side == "replace"}:
            raise UserError(
                f"model.checkpoint: {self.settings.checkpoint} has attention in place of the convolution {path}, so it "
                "fits only a network that replaces it too; train it with its architecture.json"
            )
        if placed:
            place(model, placed, partial(self.slot, knobs), seed)
        return model

    def slot(self, knobs: Knobs, site: Site, spec: Spec) -> AttentionSlot:
        """New attention for the site, or the checkpoint's if it has the same there."""
        if self.checkpoint and self.settings.load_attention:
            self.fit(knobs)
            tensors = self._weights[knobs_key(knobs)].under(slot_path(site))
            kind = self.checkpoint.facts.get("attention", {}).get(slot_path(site))
            if kind == spec["type"] or (tensors and not kind):
                slot = make_slot(site, spec, identity=False)
                slot.blend = nn.Parameter(torch.zeros(1)) if "blend" in tensors else None
                if slot.state_dict().keys() == tensors.keys() == matching(slot, tensors).keys():
                    slot.load_state_dict(tensors)
                    return slot
        return make_slot(site, spec, self.settings.starts_as_identity)

    def backbone(self, knobs: Knobs, seed: int) -> nn.Module:
        fit = self.fit(knobs)
        with seeded(seed):
            model = self._unfitted(knobs)
            # A checkpoint may predate the change of channels and classes, or follow it.
            loaded = self._load(model, knobs)
            apply_fit(model, fit)
        if self.checkpoint:
            self._require_all_but(model, loaded | self._load(model, knobs), {*fit.heads, *fit.auxiliary}, knobs)
        if self._needs_steadying(fit):
            steady_evaluation(model, self.settings.dropout_in_evaluation)
        model.scores_at = fit.scores_at  # type: ignore[assignment]
        if self.settings.fine_tunes:
            model.starts_pretrained = True  # type: ignore[assignment]
        return model

    def fit(self, knobs: Knobs) -> Fit:
        if (key := knobs_key(knobs)) not in self._fits:
            with seeded(0):
                model = self._unfitted(knobs)
                self._tensors(model, knobs)
                self._fits[key] = plan_fit(model, self.shape, self.classes, self.settings.scores)
        return self._fits[key]

    def notes(self, networks: Sequence[tuple[Knobs, Mapping[str, Spec]]]) -> Iterator[str]:
        """What the user should know of how these networks, each of knobs and a placement, differ from the model."""
        fit = self.fit(networks[0][0])
        if fit.likelier_scores:
            yield (
                f"model.scores takes the output {self.settings.scores} for the class scores, but they seem to be the "
                f"output {fit.likelier_scores}. A new study without that key would take those."
            )
        if fit.drops and not self.settings.dropout_in_evaluation:
            yield "The model's dropout stays on in evaluation mode. It is switched off there, for scores and exports."
        if self.checkpoint:
            first, *rest = (self._unused(*network) for network in networks)
            if unused := [name for name in first if all(name in each for each in rest)]:
                has_attention = any(".attention." in name for name in unused)
                yield (
                    f"The model makes no use of these parts of the checkpoint: {some(unused, 200)}."
                    + " Trained attention is loaded by a network with the same attention at that site." * has_attention
                )

    def layout(self, knobs: Knobs) -> Layout:
        if (key := knobs_key(knobs)) not in self._layouts:
            self._layouts[key] = self.layout_type(self.backbone(knobs, seed=0), self.example)
            if key in self.recorded_sites:
                self._layouts[key].adopt(self.recorded_sites[key])
        return self._layouts[key]

    def normalisation(self) -> Normalisation | None:
        """The mean and deviation per channel, on a scale of 0 to 1, where the model has its own."""
        settings, channels = self.settings, self.shape[0]
        if settings.mean or settings.std:
            if not (settings.mean and settings.std and len(settings.mean) == len(settings.std) == channels):
                raise UserError(f"model.mean and model.std must both list {channels} values, one for each channel")
            return settings.mean, settings.std
        own = self.source.normalisation(self._unfitted({})) if settings.fine_tunes else None
        if own is None or len(own[0]) == channels:
            return own
        return [sum(own[0]) / len(own[0])] * channels, [sum(own[1]) / len(own[1])] * channels

    def arguments(self, knobs: Knobs) -> Arguments:
        """What the source builds the network from."""
        return self.source.arguments(self.shape, self.classes, {**self.settings.knobs, **knobs})

    def lines(self, knobs: Knobs, model: nn.Module, script: Script) -> Iterator[str]:
        """Code that assigns `model` this backbone, fitted to the data."""
        yield f"model = {self.source.code(self.arguments(knobs), model, self.settings.pretrained, script)}"
        fit = self.fit(knobs)
        if self._is_lazy:
            yield call(script.take(initialise_lazy), ["model", "SHAPE"])
        for path, (inputs, outputs) in fit.resized.items():
            yield call(script.take(resize_layer), ["model", literal(path)], {"inputs": inputs, "outputs": outputs})
        if self._needs_steadying(fit):
            yield call(script.take(steady_evaluation), ["model"], {"dropout": self.settings.dropout_in_evaluation})

    @cached_property
    def checkpoint(self) -> Checkpoint | None:
        return Checkpoint.read(self.settings.checkpoint) if self.settings.checkpoint else None

    def _needs_steadying(self, fit: Fit) -> bool:
        return fit.squeezes or (fit.drops and not self.settings.dropout_in_evaluation)

    def _unfitted(self, knobs: Knobs) -> nn.Module:
        if self.settings.pretrained and self.source.downloads:
            if (key := knobs_key(knobs)) not in self._published:
                with seeded(0):
                    self._published[key] = self.source.build(self.arguments(knobs), pretrained=True)
            return copy.deepcopy(self._published[key])
        model = self.source.build(self.arguments(knobs), self.settings.pretrained)
        self._is_lazy |= is_lazy(model)
        try:
            initialise_lazy(model, self.shape)
        except Exception as error:
            raise cannot_run(model, self.shape, error) from error
        return model

    def _tensors(self, model: nn.Module, knobs: Knobs) -> dict[str, Tensor]:
        """The checkpoint's, under the names that they have in `model`."""
        if self.checkpoint and knobs_key(knobs) not in self._weights:
            self._weights[knobs_key(knobs)] = self.checkpoint.aligned(model)
        return self._weights[knobs_key(knobs)].tensors if self.checkpoint else {}

    def _load(self, model: nn.Module, knobs: Knobs) -> set[str]:
        if tensors := self._tensors(model, knobs):
            load_state(model, tensors := matching(model, tensors), strict=False)
        return set(tensors)

    def _replaced(self, knobs: Knobs) -> set[str]:
        return self._weights[knobs_key(knobs)].replaced if self.checkpoint else set()

    def _unused(self, knobs: Knobs, placement: Mapping[str, Spec]) -> list[str]:
        model, fit, weights = self.build(knobs, placement, seed=0), self.fit(knobs), self._weights[knobs_key(knobs)]
        own = model.state_dict()
        used = {key for key, each in matching(model, weights.tensors).items() if own[key].equal(each.to(own[key]))}
        used |= {f"{path}.weight" for path in fit.resized if path not in fit.heads}
        return [*(key for key in weights.tensors if key not in used), *dict.fromkeys(weights.others)]

    def _require_all_but(self, model: nn.Module, loaded: set[str], optional: set[str], knobs: Knobs) -> None:
        prefixes = tuple(f"{path}." for path in optional | self._replaced(knobs))
        absent = [key for key in model.state_dict() if key not in loaded and not key.startswith(prefixes)]
        if absent := [key for key in absent if not key.endswith("num_batches_tracked")]:
            raise UserError(
                f"model.checkpoint: {self.settings.checkpoint} does not fit {self.settings.name}: it lacks "
                f"{counted(len(absent), 'tensor')} of that name and shape, first {absent[0]!r}"
            )
