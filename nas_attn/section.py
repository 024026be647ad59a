"""The base class of every section of a settings file."""

import re
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from nas_attn.errors import UserError, unknown


class Section(BaseModel):
    """Immutable settings. Letter case does not matter, an empty value is the default, and a misspelt key is refused."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        tidied = {}
        for key, value in values.items():
            name = str(key).lower().replace("-", "_")
            if name not in cls.model_fields:
                if cls.model_config.get("extra") != "allow":
                    raise unknown("key", key, cls.model_fields)
                tidied[key] = value
            elif name in tidied:
                raise UserError(f"{name} is given twice")
            elif value is not None:
                words = {word.lower(): word for word in _words(cls.model_fields[name].annotation)}
                tidied[name] = _spelt(value, words)
        return tidied


def _words(annotation: Any) -> Iterator[str]:
    for part in get_args(annotation):
        if get_origin(annotation) is not Literal:
            yield from _words(part)
        elif isinstance(part, str):
            yield part


def _spelt(value: Any, words: dict[str, str]) -> Any:
    if isinstance(value, list) and words:
        return [_spelt(item, words) for item in value]
    return words.get(value.lower().replace("-", "_"), value) if isinstance(value, str) else value


def as_list(value: Any) -> Any:
    """People write one value without brackets."""
    return value if isinstance(value, list | tuple) else [value]


def as_number(value: Any) -> Any:
    """People put quotes around numbers. Any other value is returned as it is."""
    if isinstance(value, list):
        return list(map(as_number, value))
    if not isinstance(value, str) or not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value.strip()):
        return value
    return int(value) if value.strip().lstrip("+-").isdecimal() else float(value)


def explain(error: ValidationError) -> str:
    problems: dict[str, list[str]] = {}
    for problem in error.errors():
        # Pydantic adds the branch of a union to the location.
        keys = [str(part) for part in problem["loc"] if str(part).isidentifier() and part not in ("int", "str", "bool")]
        if problem["type"] == "value_error":
            message = str(problem["ctx"]["error"])
        elif problem["type"] == "missing":
            message = "this key is required"
        else:
            wanted = "should hold keys and values" if problem["type"] in ("model_type", "dict_type") else problem["msg"]
            message = f"{str(problem['input'])[:60]!r} {wanted.removeprefix('Input ')}"
        problems.setdefault(".".join(keys), []).append(message)
    return "\n".join(f"{key}{': ' * bool(key)}{', or '.join(messages)}" for key, messages in problems.items())


def as_multiple(value: Any) -> float | None:
    """The number in a text like `1.1x`, which means that many times the model as given."""
    found = re.fullmatch(r"\s*(\d{1,9}\.?\d{0,9}|\.\d{1,9})\s*[xX×]\s*", value) if isinstance(value, str) else None
    return float(found[1]) if found else None
