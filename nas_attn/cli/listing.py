"""What `list` prints."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from nas_attn.study.loading import shipped, summary
from nas_attn.tasks import TASKS, named_datasets


def _attention() -> str:
    from nas_attn.attention import TYPES

    return _rows((name, f"{each.summary}. {_knobs(each.defaults)}") for name, each in TYPES.items())


def _models() -> str:
    sources = (source for info in TASKS.values() for source in info.load().factory_type.sources)
    listed = {name: about for source in sources for name, about in source.listing().items()}
    return _rows((name, about if isinstance(about, str) else _knobs(about)) for name, about in listed.items())


def _files(kind: Literal["studies", "search_spaces"]) -> str:
    return _rows((name, summary(file)) for name, file in shipped(kind).items())


def _knobs(defaults: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={json.dumps(value)}" for name, value in defaults.items())


def _rows(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"  {name:<22} {text}".rstrip() for name, text in rows)


LISTS: dict[str, Callable[[], str]] = {
    "attention": _attention,
    "models": _models,
    "datasets": lambda: _rows(named_datasets().items()),
    "spaces": lambda: _files("search_spaces"),
    "studies": lambda: _files("studies"),
}
