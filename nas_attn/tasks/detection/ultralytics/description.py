"""A model's yaml as data: finding it, checking that building it runs no foreign code, and scaling it."""

import ast
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torchvision
import yaml
from torch import nn

from nas_attn.errors import UserError, unknown
from nas_attn.section import as_number

Description = dict[str, Any]
_KEYS = ("nc", "backbone", "head", "scales", "scale", "depth_multiple", "width_multiple")
_OPTIONS = ("activation", "end2end", "reg_max")
_HEADS = ("Detect", "v10Detect")
_SCALED_NAME = re.compile(r"(.*?yolov?\d+)([nsmlx])(.*)", re.IGNORECASE)
_MOST_BYTES = 1 << 20
_AREA_ATTENTION_CHANNELS = 64


def read_description(name: Path) -> Description:
    """A file, or one of the library's. As there, `yolo11n.yaml` may stand for the scale n of `yolo11.yaml`."""
    import ultralytics

    shipped = {file.name: file for file in Path(ultralytics.__file__).with_name("cfg").glob("models/*/*.yaml")}
    scaled = _SCALED_NAME.fullmatch(name.name)
    options = [name, *([name.with_name(scaled[1] + scaled[3])] if scaled else [])]
    if name.is_absolute():
        file = next(filter(Path.is_file, options), None)
    else:
        file = next((shipped[each.name] for each in options if each.name in shipped), None)
    if file is None and name.is_absolute():
        raise UserError(f"model.name: {name} does not exist")
    if file is None:
        raise UserError(f"model.name: there is no such file, and: {unknown('Ultralytics model', name.name, shipped)}")
    try:
        if file.stat().st_size > _MOST_BYTES:
            raise yaml.YAMLError(f"it is larger than {_MOST_BYTES:,} bytes")
        content = yaml.safe_load(file.read_bytes())
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{file} cannot be read as YAML: {error}") from error
    if scaled and isinstance(content, dict):
        content["scale"] = scaled[2].lower()
    return checked(content, name.name)


def checked(content: Any, origin: str) -> Description:
    """The library evaluates `activation`, and calls whichever of its own globals a row names."""
    try:
        description = json.loads(json.dumps({key: content[key] for key in (*_KEYS, *_OPTIONS) if key in content}))
        layers = [str(layer) for _, _, layer, _ in description["backbone"] + description["head"]]
        head = layers[-1]
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(
            f"{origin} does not describe an Ultralytics model: it needs `backbone` and `head`, with rows of "
            "[from, repeats, module, arguments]. A data set's yaml belongs in data.source."
        ) from error
    if head not in _HEADS:
        raise UserError(f"{origin} ends in {head}; only detectors that end in {' or '.join(_HEADS)} can be searched")
    for layer in (layer for layer in layers if not _is_layer(layer)):
        raise UserError(f"{origin} uses {layer!r}, which is no layer that the installed Ultralytics knows")
    if (activation := description.get("activation")) and not _is_plain_activation(str(activation)):
        raise UserError(f"{origin}: activation must be a layer of torch.nn, as in nn.ReLU(), not {activation!r}")
    return description


def _is_layer(name: str) -> bool:
    from ultralytics.nn import tasks

    home, _, member = name.rpartition(".")
    found = getattr({"": tasks, "nn": nn, "torchvision.ops": torchvision.ops}.get(home), member, None)
    is_module = isinstance(found, type) and issubclass(found, nn.Module) and not issubclass(found, tasks.BaseModel)
    return is_module or name == "Silence"  # the first YOLOv9 files' name for nn.Identity


def _is_plain_activation(text: str) -> bool:
    try:
        call = ast.parse(text.strip(), mode="eval").body
        if not isinstance(call, ast.Call):
            return False
        for argument in [*call.args, *(each.value for each in call.keywords)]:
            ast.literal_eval(argument)
    except (SyntaxError, ValueError):
        return False
    name = ast.unparse(call.func).removeprefix("torch.")
    return name.startswith("nn.") and _is_layer(name)


def scale_knobs(description: Description) -> dict[str, Any]:
    """`width` and `depth` multiply those of the scale."""
    scales = description.get("scales")
    return ({"scale": description.get("scale") or next(iter(scales))} if scales else {}) | {"width": 1.0, "depth": 1.0}


def at_scale(description: Description, knobs: Mapping[str, Any]) -> Description:
    knobs = scale_knobs(description) | dict(knobs)
    width, depth = (as_number(knobs[name]) for name in ("width", "depth"))
    if not all(isinstance(each, int | float) and each > 0 for each in (width, depth)):
        raise UserError(f"width and depth must be positive numbers, not {width!r} and {depth!r}")
    if scales := description.get("scales"):
        if (scale := str(knobs["scale"]).lower()) not in scales:
            raise unknown("scale", knobs["scale"], scales)
        own_depth, own_width, most = scales[scale]
        resized: Description = {"scale": scale, "scales": {scale: [own_depth * depth, own_width * width, most]}}
    else:
        own_depth, own_width = (description.get(key, 1.0) for key in ("depth_multiple", "width_multiple"))
        most = math.inf
        resized = {"depth_multiple": own_depth * depth, "width_multiple": own_width * width}
    for part in ("backbone", "head") if width != 1 else ():
        resized[part] = [_widened(row, own_width, width, most) for row in description[part]]
    return description | resized


def _widened(row: list[Any], own_width: float, width: float, most_channels: float) -> list[Any]:
    """Mends the two layers that the library cannot build at a width between its own."""
    source, repeats, layer, arguments = row
    if layer == "CBLinear":  # YOLOv9e's, which it leaves unscaled
        arguments = [[8 * math.ceil(each * width / 8) for each in arguments[0]], *arguments[1:]]
    elif layer == "A2C2f":  # YOLO12's, whose heads need whole steps
        step = _AREA_ATTENTION_CHANNELS / (own_width * width)
        steps = max(round(min(arguments[0], most_channels) / step), 1)
        steps -= steps > 1 and int(steps * step) > most_channels
        arguments = [int(steps * step), *arguments[1:]]
    return [source, repeats, layer, arguments]
