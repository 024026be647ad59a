"""Where backbones come from: this package, torchvision, timm or the user's file."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import nn

from nas_attn import usercode
from nas_attn.errors import UserError, unknown
from nas_attn.models import mobilenet, resnet, upanet
from nas_attn.models.detection.yolo import YOLOv4
from nas_attn.models.fitting import Shape

BUILT_IN: dict[str, Callable[..., nn.Module]] = {**resnet.BACKBONES, **mobilenet.BACKBONES, **upanet.BACKBONES}
DETECTORS: dict[str, Callable[..., nn.Module]] = {"yolov4": YOLOv4}


def constructor(name: str) -> Callable[..., nn.Module]:
    """The function that builds a built-in or a user's model."""
    if usercode.is_reference(name):
        return usercode.load(name)
    if name not in (ours := BUILT_IN | DETECTORS):
        raise UserError(f"{unknown('model', name, ours)} Or name torchvision:NAME, timm:NAME or file.py:function.")
    return ours[name]


def is_from_library(name: str) -> bool:
    return name.startswith(("torchvision:", "timm:"))


def knob_defaults(name: str) -> dict[str, Any]:
    if is_from_library(name):
        return {}
    parameters = inspect.signature(constructor(name)).parameters.values()
    facts = [*_facts((0, 0, 0), 0), "pretrained"]
    return {each.name: each.default for each in parameters if each.default is not each.empty and each.name not in facts}


def arguments(name: str, shape: Shape, classes: int, knobs: dict[str, Any]) -> dict[str, Any]:
    """The knobs, and those facts about the data that the constructor asks for by name."""
    if is_from_library(name):
        return knobs
    parameters = inspect.signature(constructor(name)).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for knob in knobs:
            if knob not in parameters:
                raise unknown(f"key or knob of {name}:", knob, [*knob_defaults(name), "pretrained", "checkpoint"])
    return {key: fact for key, fact in _facts(shape, classes).items() if key in parameters} | knobs


def instantiate(name: str, shape: Shape, classes: int, pretrained: bool, knobs: dict[str, Any]) -> nn.Module:
    library, _, member = name.partition(":")
    if pretrained and name in BUILT_IN:
        raise UserError(f"{name} has no pretrained weights; name a torchvision or timm model, or give a checkpoint")
    try:
        if library == "torchvision":
            model = _from_torchvision(member, pretrained, knobs)
        elif library == "timm":
            model = _from_timm(member, pretrained, knobs)
        else:
            build = constructor(name)
            wish = {"pretrained": True} if pretrained and "pretrained" in inspect.signature(build).parameters else {}
            model = build(**arguments(name, shape, classes, knobs), **wish)
    except UserError:
        raise
    except Exception as error:
        given = f" with {knobs}" if knobs else ""
        raise UserError(f"{name} could not be built{given}: {type(error).__name__}: {error}") from error
    if not isinstance(model, nn.Module):
        raise UserError(f"{name} must return a torch.nn.Module, not {type(model).__name__}")
    return model


def normalisation(name: str, model: nn.Module) -> tuple[list[float], list[float]] | None:
    """The mean and deviation, on a scale of 0 to 1, that the model's published weights were trained with."""
    if name.startswith("torchvision:"):
        from torchvision.models import get_model_weights

        preset = get_model_weights(name.partition(":")[2]).DEFAULT.transforms()
        return list(preset.mean), list(preset.std)
    published = getattr(model, "pretrained_cfg", {})
    return (list(published["mean"]), list(published["std"])) if "mean" in published else None


def _facts(shape: Shape, classes: int) -> dict[str, Any]:
    return {"classes": classes, "num_classes": classes, "channels": shape[0], "size": shape[1:]}


def _from_torchvision(name: str, pretrained: bool, knobs: dict[str, Any]) -> nn.Module:
    from torchvision import models

    if name not in (names := models.list_models(models)):
        raise unknown("torchvision model", name, names)
    return models.get_model(name, weights="DEFAULT" if pretrained else None, **knobs)


def _from_timm(name: str, pretrained: bool, knobs: dict[str, Any]) -> nn.Module:
    try:
        import timm
    except ImportError as error:
        raise UserError("timm models need the timm package: pip install timm") from error
    if not timm.is_model(name):
        raise unknown("timm model", name, timm.list_models())
    return timm.create_model(name, pretrained=pretrained, **knobs)
