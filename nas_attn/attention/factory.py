"""Building, checking, comparing and registering attention types."""

import inspect
import math
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import lru_cache
from itertools import chain, count
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import torch
from torch import nn

from nas_attn import usercode
from nas_attn.attention.plugins import PlugIn, calling_convention
from nas_attn.attention.table import TYPES, AttentionType, Limit
from nas_attn.errors import UserError, unknown

Size = tuple[int, int]
KnobItems = tuple[tuple[str, Any], ...]
LARGEST = 4096
# Knobs that multiply the cost of a layer, or the number of layers, stop much earlier.
LARGEST_BY_KNOB = {"kernel": 63, "kernels": 63, "mixer_kernel": 63, "depth": 8, "depths": 8, "passes": 8, "grid": 224}


def create(type: str, channels: int, *, size: Size | None = None, stride: int = 1, **knobs: Any) -> nn.Module:
    """A new module for maps of `channels` channels.

    Only types whose parameters depend on the map need its `size`, (H, W); only those that can replace a convolution
    take a `stride`.
    """
    arguments = constructor_arguments(type, channels, size=size, stride=stride, **knobs)
    entry = TYPES[type]
    try:
        return entry.build(channels, arguments) if isinstance(entry, PlugIn) else entry.module(channels, **arguments)
    except ValueError as error:
        raise UserError(f"{type}: {error}") from error


def constructor_arguments(
    type: str, channels: int, *, size: Size | None = None, stride: int = 1, **knobs: Any
) -> dict[str, Any]:
    """The keywords for `TYPES[type].module`, apart from the number of channels."""
    entry, arguments = _entry(type), check_knobs(type, knobs)
    for name, value in (("channels", channels), ("stride", stride)):
        if isinstance(value, bool) or not isinstance(value, int) or value < 1:
            raise UserError(f"{type}: {name} must be a whole number above 0, not {value!r}")
    if "size" in entry.parameters:
        if size is not None:
            arguments["size"] = _checked_size(type, size)
        elif entry.parameters["size"].default is inspect.Parameter.empty:
            raise UserError(f"{type} is built for one size of map; give size=(height, width)")
    if stride != 1:
        if not entry.replaces:
            able = ", ".join(name for name, each in TYPES.items() if each.replaces)
            raise UserError(f"{type} keeps the size of the map, so it takes no stride. Types that do: {able}.")
        arguments["stride"] = stride
    return arguments


def check_knobs(type: str, knobs: Mapping[str, Any]) -> dict[str, Any]:
    """The knobs, validated and hashable. Defaults are not filled in."""
    entry = _entry(type)
    normal = built_in_value if entry.built_in else plug_in_value
    checked = {}
    for name, value in knobs.items():
        if not entry.defaults:
            raise UserError(f"{type} has no knobs; remove {name!r}")
        if name not in entry.defaults:
            raise unknown(f"{type} knob", name, entry.defaults)
        checked[name] = normal(type, entry.parameters[name], value)
    if entry.built_in and checked:
        # Constructors refuse knobs that contradict each other, whatever the site.
        _structure(type, 64, (8, 8), tuple(sorted(checked.items())))
    return checked


def unfit(type: str, channels: int, size: Size, knobs: Mapping[str, Any]) -> str | None:
    """Why the type cannot serve a site with this input, or None if it can."""
    entry = _entry(type)
    settings = entry.defaults | check_knobs(type, knobs)
    reasons = (limit(channels, size[0] * size[1], settings) for limit in entry.limits)
    return next(filter(None, reasons), None)


def signature(type: str, channels: int, size: Size, knobs: Mapping[str, Any]) -> Hashable:
    """A value that is equal for two settings of the knobs exactly when they give the same network at this site."""
    entry, checked = _entry(type), check_knobs(type, knobs)
    if not entry.built_in:
        return type, tuple(sorted(item for item in checked.items() if item[1] != frozen(entry.defaults[item[0]])))
    return type, _structure(type, channels, (size[0], size[1]), tuple(sorted(checked.items())))


def register[Target: Callable[..., Any]](
    name: str, *, summary: str = "", paper: str = "", unfit: Limit | None = None
) -> Callable[[Target], Target]:
    """Decorator that adds a type: a class, a function that returns a module, or a function of the feature map.

    It takes the number of channels if it needs them, and knobs with defaults.
    It may also take `size`, to be given the map's (H, W), and `stride`, to be able to replace a convolution.
    `unfit(channels, pixels, knobs)` returns the reason to leave the type out at a site, or None.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w-]*", name):
        raise UserError(f'name the type with letters, digits, _ and -, as in @register("my_gate"), not {name!r}')
    if name.lower() in TYPES and TYPES[name.lower()].built_in:
        raise UserError(f"{name!r} is a built-in attention type; register yours under another name")

    def add(module: Target) -> Target:
        is_other_class = inspect.isclass(module) and not issubclass(module, nn.Module)
        if is_other_class or isinstance(module, nn.Module) or not callable(module):
            raise UserError(
                f"{name}: give a subclass of torch.nn.Module or a function, not {str(module)[:60]!r}; "
                "each site needs a new module of its own"
            )
        entry = PlugIn(
            module,
            summary or (module.__doc__ or "A plug-in").strip().partition("\n")[0],
            paper,
            (unfit,) if unfit else (),
            is_from_file=usercode.is_running_a_file(),
            **calling_convention(name, module),
        )
        for knob, default in entry.defaults.items():
            if default is inspect.Parameter.empty:
                raise UserError(f"{name}: give the constructor's parameter {knob!r} a default value")
            if knob in ("type", "channels"):
                raise UserError(f"{name}: a knob cannot be called {knob!r}; rename it")
        TYPES[name] = entry
        return module

    return add


def names_of(types: Iterable[Any]) -> dict[Any, str]:
    """The name of each class or function among them. One that is no type yet is registered under its own."""
    names: dict[Any, str] = {}
    for target in dict.fromkeys(filter(callable, types)):
        name = next((name for name, entry in TYPES.items() if entry.module is target), None)
        if name is None:
            own = re.sub(r"[^A-Za-z0-9_]", "", getattr(getattr(target, "func", target), "__name__", "")).lstrip("_")
            built_in = [name for name, entry in TYPES.items() if entry.built_in]
            stem = f"own_{own}" if own.lower() in built_in else own or "own"
            numbered = chain([stem], (f"{stem}_{number}" for number in count(2)))
            register(name := next(each for each in numbered if each not in names.values()))(target)
        names[target] = name
    return names


def type_in(spec: Any) -> Any:
    """A placement gives a type alone, or in a dict with its knobs."""
    return spec.get("type") if isinstance(spec, Mapping) else spec


def _entry(type: str) -> AttentionType:
    if not isinstance(type, str) or type not in TYPES:
        raise unknown("attention type", type, TYPES)
    return TYPES[type]


def _checked_size(type: str, size: Any) -> Size:
    match size:
        case (int(height), int(width)) if height > 0 and width > 0:
            return height, width
    raise UserError(f"{type}: size must be (height, width), not {size!r}")


@lru_cache(maxsize=16384)
def _structure(type: str, channels: int, size: Size, knobs: KnobItems) -> str:
    """Every layer with its plain attributes and the shapes of its parameters, built without allocating them."""
    entry = TYPES[type]
    arguments = dict(knobs) | ({"size": size} if "size" in entry.parameters else {})
    try:
        with torch.device("meta"):
            module = entry.module(channels, **arguments)
    except ValueError as error:
        raise UserError(f"{type}: {error}") from error
    layers = [
        (name, layer.__class__.__name__, {key: value for key, value in vars(layer).items() if key[0] != "_"})
        for name, layer in module.named_modules()
    ]
    return repr((layers, [(name, *parameter.shape) for name, parameter in module.named_parameters()]))


def frozen(value: Any) -> Any:
    return tuple(frozen(item) for item in value) if isinstance(value, list | tuple) else value


def built_in_value(type: str, parameter: inspect.Parameter, value: Any) -> Any:
    """The value in its one normal form, by the parameter's annotation."""
    try:
        return _normal(parameter.name, parameter.annotation, frozen(value))
    except ValueError as expected:
        raise UserError(f"{type}: {parameter.name} must be {expected}, not {value!r}") from None


def plug_in_value(type: str, parameter: inspect.Parameter, value: Any) -> Any:
    """What a user's knob means is unknown; its constructor is the judge."""
    try:
        hash(frozen(value))
    except TypeError:
        raise UserError(
            f"{type}: {parameter.name} must be a number, a switch, a word or a list of these, not {value!r}"
        ) from None
    return frozen(value)


def _normal(name: str, annotation: Any, value: Any) -> Any:
    options = get_args(annotation)
    if NoneType in options:
        return None if value is None else _normal(name, options[0], value)
    if get_origin(annotation) is Literal:
        word = value.lower() if isinstance(value, str) else value
        if word not in options:
            raise ValueError(f"one of {', '.join(map(str, options))}")
        return options[options.index(word)]
    if get_origin(annotation) is tuple:
        if not isinstance(value, tuple) or len(value) != len(options):
            raise ValueError(f"a list of {len(options)} numbers, one per branch")
        try:
            return tuple(_normal(name, option, item) for option, item in zip(options, value, strict=True))
        except ValueError as expected:
            raise ValueError(f"a list in which each entry is {expected}") from None
    if annotation is bool:
        if not isinstance(value, bool):
            raise ValueError("true or false")
        return value
    number = _number(value)
    if annotation is float:
        if not 0 < number < math.inf:
            raise ValueError("a number above 0")
        return number
    largest, odd = LARGEST_BY_KNOB.get(name, LARGEST), "kernel" in name
    if not (number.is_integer() and 1 <= number <= largest) or (odd and number % 2 == 0):
        raise ValueError(f"{'an odd' if odd else 'a whole'} number from 1 to {largest}")
    return int(number)


def _number(value: Any) -> float:
    """Text counts, because YAML reads 1e-4 as text."""
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
