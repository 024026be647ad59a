"""What `list` prints."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from nas_attn.study.shipped import shipped, summary


def _attention() -> str:
    from nas_attn.attention import TYPES

    return _rows((name, f"{each.summary}. {_knobs(each.defaults)}") for name, each in TYPES.items())


def _models() -> str:
    from nas_attn.models.origins import BUILT_IN, DETECTORS, knob_defaults

    others = {
        "torchvision:NAME": "any torchvision classifier, such as torchvision:resnet18",
        "timm:NAME": "any timm CNN, such as timm:resnet18.a1_in1k",
        "FILE.py:FUNCTION": "your own; its keyword arguments are knobs",
    }
    return _rows([*((name, _knobs(knob_defaults(name))) for name in BUILT_IN | DETECTORS), *others.items()])


def _datasets() -> str:
    from nas_attn.data.settings import BUILT_IN

    return _rows(BUILT_IN.items())


def _files(kind: Literal["studies", "search_spaces"]) -> str:
    return _rows((name, summary(file)) for name, file in shipped(kind).items())


def _knobs(defaults: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={json.dumps(value)}" for name, value in defaults.items())


def _rows(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"  {name:<22} {text}".rstrip() for name, text in rows)


LISTS: dict[str, Callable[[], str]] = {
    "attention": _attention,
    "models": _models,
    "datasets": _datasets,
    "spaces": lambda: _files("search_spaces"),
    "studies": lambda: _files("studies"),
}
