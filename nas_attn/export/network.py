"""The lines of model.py that build the network."""

import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any

from torch import nn

from nas_attn import attention, usercode
from nas_attn.export.editing import call, literal
from nas_attn.export.own_code import OwnCode
from nas_attn.export.slicing import Slice
from nas_attn.models import origins
from nas_attn.models.factory import Factory
from nas_attn.models.insertion import in_attachment_order, resolve, seeded, slot_name, split
from nas_attn.models.surgery import AttentionSlot, attach, resize_layer
from nas_attn.space.architecture import Architecture


def backbone_lines(
    factory: Factory, architecture: Architecture, model: nn.Module, code: Slice, own: OwnCode
) -> Iterator[str]:
    """Assign `model` the backbone, fitted to the data, without fetching any weights."""
    name = factory.settings.name
    knobs = origins.arguments(name, factory.shape, factory.classes, factory.settings.knobs | architecture.backbone)
    library, _, member = name.partition(":")
    if library == "torchvision":
        code.require("import torchvision")
        if hasattr(model, "transform_input"):  # GoogLeNet and Inception, which differ when they are pretrained
            knobs = knobs | {key: getattr(model, key) for key in ("transform_input", "aux_logits")}
            knobs["init_weights"] = False
        made = call("torchvision.models.get_model", [literal(member)], knobs)
    elif library == "timm":
        code.require("import timm")
        made = call("timm.create_model", [literal(member)], knobs | _timm_epsilon(factory, knobs, model))
    elif usercode.is_reference(name):
        made = call(own.member(*usercode.split_reference(name)), [], knobs)
    else:
        made = built_in_call(origins.BUILT_IN[name], knobs, code)
    yield f"model = {made}"
    for path, (inputs, outputs) in factory.fit(architecture.backbone).resized.items():
        yield call(code.take(resize_layer), ["model", literal(path)], {"inputs": inputs, "outputs": outputs})


def built_in_call(constructor: Any, keywords: dict[str, Any], code: Slice) -> str:
    bound = partial(constructor, **keywords)
    arguments = [code.take(each) if inspect.isclass(each) else literal(each) for each in bound.args]
    return call(code.take(bound.func), arguments, bound.keywords)


def attention_lines(
    factory: Factory, architecture: Architecture, model: nn.Module, code: Slice, own: OwnCode
) -> Iterator[str]:
    """Insert the attention into `model`."""
    placed = resolve(factory.layout(architecture.backbone), architecture.attention) if architecture.attention else {}
    for site in in_attachment_order(placed):
        kind, knobs = split(placed[site])
        entry = attention.TYPES[kind]
        arguments = attention.constructor_arguments(kind, site.channels, size=site.size, stride=site.stride, **knobs)
        module = call(code.take(entry.module) if entry.built_in else own.plug_in(kind), [str(site.channels)], arguments)
        slot = model.get_submodule(site.module if site.side == "replace" else f"attention_slots.{slot_name(site)}")
        options = {"blend": slot.blend is not None, "channels_last": site.channels_last}
        yield f"slot = {call(code.take(AttentionSlot), [module], {key: True for key in options if options[key]})}"
        yield call(
            code.take(attach), ["model", literal(slot_name(site)), "slot", literal(site.module), literal(site.side)]
        )


def _timm_epsilon(factory: Factory, knobs: dict[str, Any], model: nn.Module) -> dict[str, float]:
    """A few timm models take TensorFlow's BatchNorm epsilon only when they are pretrained."""
    if not factory.settings.pretrained:
        return {}
    with seeded(0):
        bare = origins.instantiate(factory.settings.name, factory.shape, factory.classes, False, knobs)
    first = next((path for path, layer in bare.named_modules() if isinstance(layer, nn.BatchNorm2d)), None)
    if first is None:
        return {}
    trained: Any = model.get_submodule(first).eps
    return {} if trained == bare.get_submodule(first).eps else {"bn_eps": trained}
