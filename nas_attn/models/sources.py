"""Where models come from. A source builds one, and knows its knobs, its weights and the code that rebuilds it."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor, nn

from nas_attn import usercode
from nas_attn.codegen.own_code import Script
from nas_attn.codegen.slicing import call, literal
from nas_attn.errors import UserError, unknown
from nas_attn.models import mobilenet, resnet, upanet
from nas_attn.models.fitting import Shape
from nas_attn.models.insertion import seeded
from nas_attn.models.instance import redraw
from nas_attn.section import as_number

Arguments = dict[str, Any]
Normalisation = tuple[list[float], list[float]]
"""The mean and deviation of each channel, on a scale of 0 to 1."""


class ModelSource(ABC):
    """The model that a study calls `name`. A library's models start with its `prefix`, and it gets all the knobs."""

    prefix: ClassVar[str] = ""
    example: ClassVar[dict[str, str]] = {}
    """How `nas-attn list models` shows it."""
    downloads: ClassVar[bool] = False
    """Whether pretrained weights are fetched, so that a built model is worth keeping."""
    needs_guard: ClassVar[bool] = True
    """Whether its code may be unfit for channels-last maps, or reach the faulty CPU convolutions."""
    is_own: ClassVar[bool] = False
    """Whether the user wrote it."""
    has_fixed_normalisation: ClassVar[bool] = False
    """Whether all its weights were trained with the same one."""

    def __init__(self, name: str) -> None:
        self.name, self.member = name, name.removeprefix(self.prefix)
        self.files: list[Path] = []
        """The user's own code behind it."""

    @classmethod
    def claims(cls, name: str) -> bool:
        return name.startswith(cls.prefix)

    @classmethod
    def listing(cls) -> Mapping[str, str | Arguments]:
        return cls.example

    def knob_defaults(self) -> Arguments:
        return {}

    def arguments(self, shape: Shape, classes: int, knobs: Arguments) -> Arguments:
        return knobs

    def build(self, arguments: Arguments, pretrained: bool = False) -> nn.Module:
        try:
            model = self._build(arguments, pretrained)
        except UserError:
            raise
        except Exception as error:
            given = f" with {arguments}" if arguments else ""
            raise UserError(f"{self.name} could not be built{given}: {type(error).__name__}: {error}") from error
        if not isinstance(model, nn.Module):
            raise UserError(f"{self.name} must return a torch.nn.Module, not {type(model).__name__}")
        return model

    @abstractmethod
    def _build(self, arguments: Arguments, pretrained: bool) -> Any: ...

    def weights(self, arguments: Arguments) -> Mapping[str, Tensor] | None:
        """Published weights that suit only a part of the model, and so cannot come with `build`."""
        return None

    def normalisation(self, model: nn.Module) -> Normalisation | None:
        """The one that the model's published weights were trained with."""
        published = getattr(model, "pretrained_cfg", {})
        return (list(published["mean"]), list(published["std"])) if "mean" in published else None

    def published_inputs(self, knobs: Arguments) -> Arguments:
        """The `data` keys that prepare images as the published weights expect them."""
        return {}

    @abstractmethod
    def code(self, arguments: Arguments, model: nn.Module, pretrained: bool, script: Script) -> str:
        """An expression that builds `model` again, without fetching any weights."""

    def packages(self, arguments: Arguments) -> list[str]:
        """What that expression needs installed."""
        return [self.prefix.removesuffix(":")] if self.prefix else []


class Torchvision(ModelSource):
    prefix, downloads = "torchvision:", True
    example: ClassVar = {"torchvision:NAME": "any torchvision classifier, such as torchvision:resnet18"}

    def arguments(self, shape: Shape, classes: int, knobs: Arguments) -> Arguments:
        # Its auxiliary head cannot run on smaller images, and plays no part in the scores.
        return ({"aux_logits": False} if self.member == "inception_v3" and min(shape[1:]) < 299 else {}) | knobs

    def _build(self, arguments: Arguments, pretrained: bool) -> Any:
        from torchvision import models

        weights = self._published if pretrained else None
        if not (weights and self.member == "inception_v3" and arguments.get("aux_logits") is False):
            return models.get_model(self._checked_member, weights=weights, **arguments)
        model = models.get_model(self.member, weights=weights, **arguments | {"aux_logits": True})  # as they were saved
        model.aux_logits, model.AuxLogits = False, None
        return model

    @property
    def _checked_member(self) -> str:
        from torchvision import models

        if self.member not in (names := models.list_models(models)):
            raise unknown("torchvision model", self.member, names)
        return self.member

    @property
    def _published(self) -> Any:
        from torchvision.models import get_model_weights

        return get_model_weights(self._checked_member).DEFAULT

    def normalisation(self, model: nn.Module) -> Normalisation | None:
        preset = self._published.transforms()
        return list(preset.mean), list(preset.std)

    def published_inputs(self, knobs: Arguments) -> Arguments:
        preset = self._published.transforms()
        side = preset.crop_size[0]
        return {"image_size": (side, side), "resize": "crop", "crop": min(side / preset.resize_size[0], 1.0)}

    def code(self, arguments: Arguments, model: nn.Module, pretrained: bool, script: Script) -> str:
        script.require("import torchvision")
        if hasattr(model, "transform_input"):  # GoogLeNet and Inception, which differ when they are pretrained
            arguments = arguments | {key: getattr(model, key) for key in ("transform_input", "aux_logits")}
            arguments["init_weights"] = False
        return call("torchvision.models.get_model", [literal(self.member)], arguments)


class Timm(ModelSource):
    prefix, downloads = "timm:", True
    example: ClassVar = {"timm:NAME": "any timm CNN, such as timm:resnet18.a1_in1k"}

    @property
    def _timm(self) -> Any:
        try:
            import timm
        except ImportError as error:
            raise UserError("timm models need the timm package: pip install timm") from error
        if not timm.is_model(self.member):
            raise unknown("timm model", self.member, timm.list_models())
        return timm

    def _build(self, arguments: Arguments, pretrained: bool) -> Any:
        return self._timm.create_model(self.member, pretrained=pretrained, **arguments)

    def published_inputs(self, knobs: Arguments) -> Arguments:
        with seeded(0):  # knobs can choose other weights, or describe them otherwise
            return _timm_inputs(self.build(knobs))

    def code(self, arguments: Arguments, model: nn.Module, pretrained: bool, script: Script) -> str:
        script.require("import timm")
        if pretrained:  # a few models then take TensorFlow's BatchNorm epsilon
            with seeded(0):
                bare = self.build(arguments)
            for path, layer in [each for each in bare.named_modules() if isinstance(each[1], nn.BatchNorm2d)][:1]:
                if (trained := model.get_submodule(path).eps) != layer.eps:
                    arguments = arguments | {"bn_eps": trained}
        return call("timm.create_model", [literal(self.member)], arguments)


class Function(ModelSource):
    """A function whose keyword arguments are its knobs, and those facts about the data that it asks for by name."""

    @property
    @abstractmethod
    def function(self) -> Callable[..., nn.Module]: ...

    @property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    def knob_defaults(self) -> Arguments:
        facts, parameters = [*_facts((0, 0, 0), 0), "pretrained"], self._parameters.items()
        return {name: each.default for name, each in parameters if each.default is not each.empty and name not in facts}

    def arguments(self, shape: Shape, classes: int, knobs: Arguments) -> Arguments:
        parameters = self._parameters
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            for knob in (knob for knob in knobs if knob not in parameters):
                raise unknown(f"key or knob of {self.name}:", knob, [*self.knob_defaults(), "pretrained", "checkpoint"])
        numeric = {name for name, each in parameters.items() if {type(each.default), each.annotation} & {int, float}}
        knobs = {name: as_number(value) if name in numeric else value for name, value in knobs.items()}
        return {key: fact for key, fact in _facts(shape, classes).items() if key in parameters} | knobs

    def _build(self, arguments: Arguments, pretrained: bool) -> Any:
        wish = {"pretrained": True} if pretrained and "pretrained" in self._parameters else {}
        return self.function(**arguments, **wish)

    def published_inputs(self, knobs: Arguments) -> Arguments:
        """Those of a timm model that it returns."""
        with suppress(UserError), seeded(0):  # the data's own channels and size may suit it better
            return _timm_inputs(self.build(self.arguments((3, 224, 224), 1000, knobs), pretrained=True))
        return {}


class OwnFile(Function):
    example: ClassVar = {"FILE.py:FUNCTION": "your own; its keyword arguments are knobs"}
    is_own = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        file, self.member = usercode.split_reference(name)
        self.files = [file]

    @classmethod
    def claims(cls, name: str) -> bool:
        return usercode.is_file(name)

    @property
    def function(self) -> Callable[..., nn.Module]:
        return usercode.load(self.name)

    def code(self, arguments: Arguments, model: nn.Module, pretrained: bool, script: Script) -> str:
        return call(script.member(self.files[0], self.member), [], arguments)


class OwnObject(Function):
    """A function, a class or a finished module, given from Python."""

    is_own = True

    @classmethod
    def claims(cls, name: str) -> bool:
        return usercode.is_object(name)

    @property
    def function(self) -> Callable[..., nn.Module]:
        given = usercode.load(self.name)
        if not isinstance(given, nn.Module):
            return given

        def copied(pretrained: bool = False) -> nn.Module:
            model = copy.deepcopy(given)
            if not pretrained:
                redraw(model)
            return model

        return copied

    def code(self, arguments: Arguments, model: nn.Module, pretrained: bool, script: Script) -> str:
        return call(script.given(self.name), [], arguments)


class BuiltIn(Function):
    models: ClassVar[Mapping[str, Any]] = {**resnet.BACKBONES, **mobilenet.BACKBONES, **upanet.BACKBONES}
    needs_guard = False

    @classmethod
    def claims(cls, name: str) -> bool:
        return name in cls.models

    @classmethod
    def listing(cls) -> Mapping[str, str | Arguments]:
        return {name: cls(name).knob_defaults() for name in cls.models}

    @property
    def function(self) -> Callable[..., nn.Module]:
        return self.models[self.name]

    def _build(self, arguments: Arguments, pretrained: bool) -> Any:
        if pretrained:
            raise UserError(
                f"{self.name} has no pretrained weights; name a torchvision or timm model, or give a checkpoint"
            )
        return self.function(**arguments)

    def code(self, arguments: Arguments, model: nn.Module, pretrained: bool, script: Script) -> str:
        bound = partial(self.function, **arguments)
        given = [script.take(each) if inspect.isclass(each) else literal(each) for each in bound.args]
        return call(script.take(bound.func), given, bound.keywords)


SOURCES: list[type[ModelSource]] = [BuiltIn, Torchvision, Timm, OwnFile, OwnObject]


def _timm_inputs(model: nn.Module) -> Arguments:
    if "input_size" not in (published := getattr(model, "pretrained_cfg", {})):
        return {}
    resize = {"squash": "stretch", "border": "pad"}.get(published.get("crop_mode", ""), "crop")
    crop = min(published.get("crop_pct") or 1.0, 1.0)
    return {"image_size": tuple(published["input_size"][1:]), "resize": resize, "crop": crop}


def _facts(shape: Shape, classes: int) -> Arguments:
    return {"classes": classes, "num_classes": classes, "channels": shape[0], "size": shape[1:]}
