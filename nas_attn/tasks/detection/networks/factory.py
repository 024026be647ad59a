"""Building a detection study's networks."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

from torch import Tensor, nn
from torchvision import models

from nas_attn import usercode
from nas_attn.codegen.own_code import Script
from nas_attn.codegen.slicing import call
from nas_attn.errors import UserError
from nas_attn.models.factory import Factory, Knobs
from nas_attn.models.fitting import Fit, Shape
from nas_attn.models.insertion import seeded
from nas_attn.models.settings import ModelSettings, knobs_key
from nas_attn.models.sites import Layout
from nas_attn.models.sources import Arguments, BuiltIn, Normalisation, OwnFile, OwnObject, Timm, Torchvision
from nas_attn.models.trace import evaluating
from nas_attn.tasks.detection.networks.detector import Detector
from nas_attn.tasks.detection.networks.layout import DetectorLayout, Part, part_of
from nas_attn.tasks.detection.networks.vision import Prepared, has_adapter, skip_transform, wrap
from nas_attn.tasks.detection.networks.yolov3 import YOLOv3
from nas_attn.tasks.detection.networks.yolov4 import YOLOv4, timm_backbone
from nas_attn.tasks.detection.networks.yolov5 import YOLOv5
from nas_attn.tasks.detection.networks.yolox import YOLOX
from nas_attn.tasks.detection.ultralytics.layout import UltralyticsLayout, part_of_layer
from nas_attn.tasks.detection.ultralytics.network import UltralyticsDetector
from nas_attn.tasks.detection.ultralytics.source import Ultralytics

TORCHVISION = [name for name in models.list_models(models.detection) if not name.startswith(("mask", "keypoint"))]
_CONVENTIONS = (
    "A detector either follows torchvision's convention, or has the methods loss(outputs, targets) and "
    "decode(outputs), which returns boxes (images, K, 4) and scores (images, K, classes)."
)
_DEEPEST_OWNER = 3


class BuiltInDetector(BuiltIn):
    """YOLOv4's `backbone` may be timm's, and then has published weights."""

    models: ClassVar = {"yolov3": YOLOv3, "yolov4": YOLOv4, "yolov5": YOLOv5, "yolox": YOLOX}
    needs_guard = True

    def weights(self, arguments: Arguments) -> Mapping[str, Tensor]:
        if "backbone" not in self.knob_defaults():
            raise UserError(f"model.pretrained: {self.name} has no published weights; give a checkpoint")
        if not self.packages(arguments):
            raise UserError(
                "model.pretrained: the built-in backbone has no published weights; add `backbone: "
                "timm:cspdarknet53.ra_in1k` or another timm model, or give a checkpoint"
            )
        return timm_backbone(arguments["backbone"], arguments["channels"], pretrained=True)[0].state_dict()

    def packages(self, arguments: Arguments) -> list[str]:
        return ["timm"] if Timm.claims(str(arguments.get("backbone")).lower()) else []


class TorchvisionDetector(Torchvision):
    example: ClassVar = {f"torchvision:{name}": "a detector" for name in TORCHVISION}

    @classmethod
    def claims(cls, name: str) -> bool:
        return name in cls.example

    def arguments(self, shape: Shape, classes: int, knobs: Arguments) -> Arguments:
        if shape[0] != 3:
            raise UserError(f"{self.name} takes three channels; remove data.channels, and grey images are given three")
        return {"weights": None, "weights_backbone": None, "num_classes": classes} | knobs

    def _build(self, arguments: Arguments, pretrained: bool) -> Any:
        return models.get_model(self.member, **arguments)

    def weights(self, arguments: Arguments) -> Mapping[str, Tensor]:
        return models.get_model_weights(self.member).DEFAULT.get_state_dict(check_hash=True)


class DetectorFactory(Factory):
    noun = "detector"
    layout_type: type[Layout] = DetectorLayout
    sources = (BuiltInDetector, TorchvisionDetector, Ultralytics, OwnFile, OwnObject)

    def __init__(self, settings: ModelSettings, shape: Shape, classes: int) -> None:
        super().__init__(settings, shape, classes)
        if isinstance(self.source, Ultralytics):
            self.layout_type = UltralyticsLayout
            if any(settings.mean or ()) or set(settings.std or ()) - {1}:
                raise UserError(
                    "Ultralytics gives its networks pixels from 0 to 1, so the model could not go back to it; "
                    "remove model.mean and model.std"
                )

    @classmethod
    def trained_inputs(cls, settings: ModelSettings) -> dict[str, Any]:
        """A library's detectors take any size, so only an export's weights and Ultralytics' have one."""
        return super().trained_inputs(settings) if settings.checkpoint or Ultralytics.claims(settings.name) else {}

    def backbone(self, knobs: Knobs, seed: int) -> nn.Module:
        self.fit(knobs)
        return self._started(knobs, seed)[0]

    def fit(self, knobs: Knobs) -> Fit:
        """Its `heads` are the modules that start without pretrained weights."""
        if (key := knobs_key(knobs)) not in self._fits:
            detector, fresh = self._started(knobs, seed=0)
            self._check(detector)
            owning = (path for path, module in detector.named_modules() if list(module.parameters(recurse=False)))
            self._fits[key] = Fit(tuple(fresh or (path for path in owning if _part(detector, path) == "head")), {})
        return self._fits[key]

    def kept_classes(self, knobs: Knobs, classes: Sequence[str]) -> dict[str, dict[str, Tensor]]:
        """By path, the weights of trained class layers that know these classes by name."""
        if self.checkpoint or not (self.settings.pretrained and isinstance(self.source, Ultralytics)):
            return {}
        layers = [path.removeprefix("network.") for path in self.fit(knobs).heads]
        return {f"network.{path}": state for path, state in self.source.kept_classes(layers, classes).items()}

    def normalisation(self) -> Normalisation | None:
        return super().normalisation() if self.settings.mean or self.settings.std else self._own_normalisation

    def arguments(self, knobs: Knobs) -> Arguments:
        given = super().arguments(knobs)
        is_ours_to_set = "num_classes" in given and "num_classes" not in {*self.settings.knobs, *knobs}
        if is_ours_to_set and not (self.source.is_own and self._has_adapter):
            given["num_classes"] += 1  # torchvision's convention counts the background
        return given

    def lines(self, knobs: Knobs, model: Any, script: Script) -> Iterator[str]:
        yield f"network = {self.source.code(self.arguments(knobs), model.network, False, script)}"
        if isinstance(getattr(model.network, "transform", None), Prepared):
            yield call(script.take(skip_transform), ["network"])
        yield f"model = {call(script.take(type(model)), ['network', 'len(CLASSES)'])}"
        yield f"model.keep_up_to({model.limit})"

    @cached_property
    def _has_adapter(self) -> bool:
        with seeded(0):
            return has_adapter(self.source.build(super().arguments({})))

    @cached_property
    def _own_normalisation(self) -> Normalisation | None:
        network, channels = self._started({}, seed=0)[0].network, self.shape[0]
        if isinstance(transform := getattr(network, "transform", None), Prepared):
            return list(transform.image_mean), list(transform.image_std)
        if not has_adapter(network):
            return [0.0] * channels, [1.0] * channels
        own = self.source.normalisation(getattr(network, "backbone", network)) if self.settings.fine_tunes else None
        return own if own and len(own[0]) == channels else None

    def _started(self, knobs: Knobs, seed: int) -> tuple[Detector, list[str]]:
        with seeded(seed):
            keeps_weights = self.settings.pretrained and usercode.is_object(self.settings.name)
            network = self.source.build(self.arguments(knobs), keeps_weights)
            detector = (UltralyticsDetector if isinstance(self.source, Ultralytics) else wrap)(network, self.classes)
        detector.keep_up_to(self.settings.max_detections)
        if self.settings.fine_tunes:
            detector.starts_pretrained = True  # type: ignore[assignment]
        if self.checkpoint:
            origin = f"model.checkpoint: {self.settings.checkpoint}"
            return detector, load_weights(detector, self._tensors(detector, knobs), origin, self._replaced(knobs))
        if self.settings.pretrained and (weights := self._published_weights(knobs)):
            return detector, load_weights(detector, weights, "model.pretrained")
        return detector, []

    def _published_weights(self, knobs: Knobs) -> Mapping[str, Tensor] | None:
        if (key := knobs_key(knobs)) not in self._downloads:
            try:
                with seeded(0):
                    self._downloads[key] = self.source.weights(self.arguments(knobs))
            except UserError:
                raise
            except Exception as error:
                raise UserError(
                    f"model.pretrained: the weights of {self.settings.name} could not be fetched ({error}); "
                    "download them elsewhere and name the file as model.checkpoint"
                ) from error
        return self._downloads[key]

    @cached_property
    def _downloads(self) -> dict[str, Mapping[str, Tensor] | None]:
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
                f"{_CONVENTIONS * self.source.is_own}"
            ) from error
        if scores.shape[2:] != (self.classes,) or boxes.shape != (*scores.shape[:2], 4):
            raise UserError(
                f"{name} decodes boxes {tuple(boxes.shape)} and scores {tuple(scores.shape)}, and the data has "
                f"{self.classes} classes. {_CONVENTIONS}"
            )


def load_weights(
    detector: nn.Module, state: Mapping[str, Tensor], origin: str, replaced: Collection[str] = ()
) -> list[str]:
    """Load them into the module whose names they have. Returns the paths of the modules left without weights."""
    shapes = {key: tensor.shape for key, tensor in detector.state_dict().items()}
    owners = [path for path, _ in detector.named_modules() if path.count(".") < _DEEPEST_OWNER]
    owner = max(owners, key=lambda path: sum(_joined(path, key) in shapes for key in state))
    named = {_joined(owner, key): tensor for key, tensor in state.items()}
    fitting = {key: tensor for key, tensor in named.items() if shapes.get(key, tensor.shape) == tensor.shape}
    # Names that the model lacks are passed on, because torchvision's modules translate those of older versions.
    missing = detector.load_state_dict(fitting, strict=False).missing_keys
    missing = [key for key in missing if not key.endswith("num_batches_tracked")]
    missing = [key for key in missing if key.rpartition(".")[0] not in replaced]

    fresh = dict.fromkeys(key.rpartition(".")[0] for key in missing)
    # Another number of classes changes only the length of the last layers, whatever they are called.
    unfit = [
        key
        for key in missing
        if _part(detector, key) == "backbone" and not (key in named and _gives_other_classes(detector, key, named[key]))
    ]
    if unfit:
        raise UserError(
            f"{origin} does not fit the model's backbone: {len(unfit)} tensors are missing or have another shape, "
            f"first {unfit[0].removeprefix('network.')!r}"
        )
    return list(fresh)


def _part(detector: nn.Module, path: str) -> Part:
    return part_of_layer(detector.network, path) if isinstance(detector, UltralyticsDetector) else part_of(path)


def _joined(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _gives_other_classes(detector: nn.Module, key: str, given: Tensor) -> bool:
    layer = detector.get_submodule(key.rpartition(".")[0])
    is_last = isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None
    return is_last and given.shape[1:] == detector.get_parameter(key).shape[1:]
