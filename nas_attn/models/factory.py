"""Building a study's networks: one backbone, any knobs, any placement."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nas_attn import usercode
from nas_attn.codegen.own_code import Script
from nas_attn.codegen.slicing import call, literal
from nas_attn.errors import UserError, unknown
from nas_attn.models.fitting import Fit, Shape, apply_fit, load_matching, plan_fit, read_checkpoint, resize_layer
from nas_attn.models.insertion import Spec, place, resolve, seeded
from nas_attn.models.settings import ModelSettings
from nas_attn.models.sites import Layout
from nas_attn.models.sources import SOURCES, Arguments, BuiltIn, ModelSource, Normalisation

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
    """A backbone for `classes` classes and images of `channels` × `size`: 32 if built in, otherwise 224."""
    size = size or (32 if BuiltIn.claims(name) else 224)
    height, width = (size, size) if isinstance(size, int) else size
    settings = ModelSettings.model_validate({"name": name, "pretrained": pretrained, "checkpoint": checkpoint, **knobs})
    with usercode.restoring_path():
        return Factory(settings, (channels, height, width), classes).backbone({}, seed=int(torch.randint(2**31, ())))


class Factory:
    """Remembers what it learns about each setting of the backbone's knobs."""

    noun = "model"
    layout_type: type[Layout] = Layout
    sources: Sequence[type[ModelSource]] = SOURCES

    def __init__(self, settings: ModelSettings, shape: Shape, classes: int) -> None:
        self.settings, self.shape, self.classes = settings, shape, classes
        source = next((each for each in self.sources if each.claims(settings.name)), None)
        if source is None:
            raise unknown(self.noun, settings.name, (name for each in self.sources for name in each.listing()))
        self.source = source(settings.name)
        self._fits: dict[str, Fit] = {}
        self._layouts: dict[str, Layout] = {}
        self._published: dict[str, nn.Module] = {}

    @property
    def example(self) -> Tensor:
        return torch.randn(1, *self.shape, generator=torch.Generator().manual_seed(0))

    def build(self, knobs: Knobs, placement: Mapping[str, Spec], seed: int) -> nn.Module:
        """The seed gives the same backbone weights whatever the placement."""
        model = self.backbone(knobs, seed)
        if placement:
            place(model, resolve(self.layout(knobs), placement), self.settings.starts_as_identity, seed)
        return model

    def backbone(self, knobs: Knobs, seed: int) -> nn.Module:
        fit = self.fit(knobs)
        with seeded(seed):
            model = self._unfitted(knobs)
            # A checkpoint may predate the change of channels and classes, or follow it.
            loaded = load_matching(model, self._checkpoint) if self._checkpoint else set()
            apply_fit(model, fit)
        if self._checkpoint:
            self._require_all_but_heads(model, loaded | load_matching(model, self._checkpoint), fit)
        if self.settings.fine_tunes:
            model.starts_pretrained = True  # type: ignore[assignment]
        return model

    def fit(self, knobs: Knobs) -> Fit:
        if (key := knobs_key(knobs)) not in self._fits:
            with seeded(0):
                self._fits[key] = plan_fit(self._unfitted(knobs), self.shape, self.classes)
        return self._fits[key]

    def layout(self, knobs: Knobs) -> Layout:
        if (key := knobs_key(knobs)) not in self._layouts:
            self._layouts[key] = self.layout_type(self.backbone(knobs, seed=0), self.example)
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
        for path, (inputs, outputs) in self.fit(knobs).resized.items():
            yield call(script.take(resize_layer), ["model", literal(path)], {"inputs": inputs, "outputs": outputs})

    def _unfitted(self, knobs: Knobs) -> nn.Module:
        if not (self.settings.pretrained and self.source.downloads):
            return self.source.build(self.arguments(knobs), self.settings.pretrained)
        if (key := knobs_key(knobs)) not in self._published:
            with seeded(0):
                self._published[key] = self.source.build(self.arguments(knobs), pretrained=True)
        return copy.deepcopy(self._published[key])

    @cached_property
    def _checkpoint(self) -> dict[str, Tensor] | None:
        return read_checkpoint(self.settings.checkpoint) if self.settings.checkpoint else None

    def _require_all_but_heads(self, model: nn.Module, loaded: set[str], fit: Fit) -> None:
        optional = tuple(f"{head}." for head in fit.heads)
        absent = [key for key in model.state_dict() if key not in loaded and not key.startswith(optional)]
        if absent := [key for key in absent if not key.endswith("num_batches_tracked")]:
            raise UserError(
                f"model.checkpoint: {self.settings.checkpoint} does not fit {self.settings.name}: "
                f"{len(absent)} tensors are missing or have another shape, first {absent[0]!r}"
            )


def knobs_key(knobs: Knobs) -> str:
    return json.dumps(knobs, sort_keys=True)
