"""Building a detection study's networks."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from torch import Tensor, nn
from torchvision import models

from nas_attn import usercode
from nas_attn.errors import UserError, unknown
from nas_attn.models import origins
from nas_attn.models.detection.detector import Detector
from nas_attn.models.detection.layout import DetectorLayout, part_of
from nas_attn.models.detection.vision import Prepared, has_adapter, wrap
from nas_attn.models.detection.weights import load_weights
from nas_attn.models.detection.yolo import timm_backbone
from nas_attn.models.factory import Factory, Knobs, knobs_key
from nas_attn.models.fitting import Fit
from nas_attn.models.insertion import seeded
from nas_attn.models.trace import evaluating

TORCHVISION = [name for name in models.list_models(models.detection) if not name.startswith(("mask", "keypoint"))]
_CONVENTIONS = (
    "A detector either follows torchvision's convention, or has the methods loss(outputs, targets) and "
    "decode(outputs), which returns boxes (images, K, 4) and scores (images, K, classes)."
)


class DetectorFactory(Factory):
    layout_type = DetectorLayout

    def backbone(self, knobs: Knobs, seed: int) -> nn.Module:
        self.fit(knobs)
        return self._started(knobs, seed)[0]

    def fit(self, knobs: Knobs) -> Fit:
        """Its `heads` are the modules that start without pretrained weights."""
        if (key := knobs_key(knobs)) not in self._fits:
            detector, fresh = self._started(knobs, seed=0)
            self._check(detector)
            owning = (path for path, module in detector.named_modules() if list(module.parameters(recurse=False)))
            self._fits[key] = Fit(tuple(fresh or (path for path in owning if part_of(path) == "head")), {})
        return self._fits[key]

    def normalisation(self) -> tuple[list[float], list[float]] | None:
        return super().normalisation() if self.settings.mean or self.settings.std else self._own_normalisation

    def arguments(self, knobs: Knobs) -> dict[str, Any]:
        """What the network's constructor is called with."""
        name, merged = self.settings.name, {**self.settings.knobs, **knobs}
        if name.startswith("torchvision:"):
            return {"weights": None, "weights_backbone": None, "num_classes": self.classes + 1} | merged
        given = origins.arguments(name, self.shape, self.classes, merged)
        if "num_classes" in given and "num_classes" not in merged and not self._has_adapter:
            given["num_classes"] += 1  # torchvision's convention counts the background
        return given

    @cached_property
    def _has_adapter(self) -> bool:
        with seeded(0):
            return has_adapter(
                origins.instantiate(self.settings.name, self.shape, self.classes, False, self.settings.knobs)
            )

    @cached_property
    def _own_normalisation(self) -> tuple[list[float], list[float]] | None:
        network, channels = self._started({}, seed=0)[0].network, self.shape[0]
        if isinstance(transform := getattr(network, "transform", None), Prepared):
            return list(transform.image_mean), list(transform.image_std)
        if not has_adapter(network):
            return [0.0] * channels, [1.0] * channels
        own = origins.normalisation("", getattr(network, "backbone", network)) if self.settings.fine_tunes else None
        return own if own and len(own[0]) == channels else None

    def _started(self, knobs: Knobs, seed: int) -> tuple[Detector, list[str]]:
        with seeded(seed):
            detector = wrap(self._network(knobs), self.classes)
        if self.settings.fine_tunes:
            detector.starts_pretrained = True  # type: ignore[assignment]
        if self._checkpoint:
            return detector, load_weights(detector, self._checkpoint, f"model.checkpoint: {self.settings.checkpoint}")
        if self.settings.pretrained and not usercode.is_reference(self.settings.name):
            return detector, load_weights(detector, self._published_weights(knobs), "model.pretrained")
        return detector, []

    def _network(self, knobs: Knobs) -> nn.Module:
        name = self.settings.name
        library, _, member = name.partition(":")
        if usercode.is_reference(name) or name in origins.DETECTORS:
            return origins.instantiate(name, self.shape, self.classes, False, self.arguments(knobs))
        if library != "torchvision" or member not in TORCHVISION:
            known = [*origins.DETECTORS, *(f"torchvision:{each}" for each in TORCHVISION), "my_file.py:build"]
            raise unknown("detector", name, known)
        if self.shape[0] != 3:
            raise UserError(f"{name} takes three channels; remove data.channels, and grey images are given three")
        try:
            return models.get_model(member, **self.arguments(knobs))
        except Exception as error:
            raise UserError(f"{name} could not be built: {type(error).__name__}: {error}") from error

    def _published_weights(self, knobs: Knobs) -> Mapping[str, Tensor]:
        """A torchvision detector's for COCO, or those of YOLO's timm backbone."""
        name = self.arguments(knobs).get("backbone", self.settings.name)
        if not origins.is_from_library(name):
            raise UserError(
                "model.pretrained: the built-in backbone has no published weights; add `backbone: "
                "timm:cspdarknet53.ra_in1k` or another timm model, or give a checkpoint"
            )
        if name not in self._downloads:
            try:
                with seeded(0):
                    self._downloads[name] = (
                        timm_backbone(name, self.shape[0], pretrained=True)[0].state_dict()
                        if name.startswith("timm:")
                        else models.get_model_weights(name.partition(":")[2]).DEFAULT.get_state_dict(check_hash=True)
                    )
            except Exception as error:
                raise UserError(
                    f"model.pretrained: the weights of {name} could not be fetched ({error}); "
                    "download them elsewhere and name the file as model.checkpoint"
                ) from error
        return self._downloads[name]

    @cached_property
    def _downloads(self) -> dict[str, Mapping[str, Tensor]]:
        return {}

    def _check(self, detector: Detector) -> None:
        name, example = self.settings.name, self.example
        try:
            with evaluating(detector):
                if not has_adapter(detector.network):
                    detector(example)
                    return
                boxes, scores = detector.candidates(example)
        except Exception as error:
            raise UserError(
                f"{name} cannot detect in images of {'×'.join(map(str, self.shape))} "
                f"({type(error).__name__}: {error}). Check data.image_size. "
                f"{_CONVENTIONS * usercode.is_reference(name)}"
            ) from error
        if scores.shape[2:] != (self.classes,) or boxes.shape != (*scores.shape[:2], 4):
            raise UserError(
                f"{name} decodes boxes {tuple(boxes.shape)} and scores {tuple(scores.shape)}, and the data has "
                f"{self.classes} classes. {_CONVENTIONS}"
            )
