"""Checking one knob's value against the constructor parameter that receives it."""

import inspect
import math
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from nas_attn.errors import UserError

LARGEST = 4096
# Knobs that multiply the cost of a layer, or the number of layers, stop much earlier.
LARGEST_BY_KNOB = {"kernel": 63, "kernels": 63, "mixer_kernel": 63, "depth": 8, "depths": 8, "passes": 8, "grid": 224}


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
