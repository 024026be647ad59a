"""Find out which attention module to add to a CNN, where, and whether it helped."""

from importlib import import_module
from types import ModuleType
from typing import Any

from nas_attn.errors import StudyError, UserError

# Each name is imported on first use: reading results or printing help must not wait for torch.
_HOMES = {
    "find_sites": "models.sites",
    "insert": "models.insertion",
    "open_study": "analysis.study",
    "Study": "analysis.study",
    "plan": "driver.plan",
    "train": "driver.commands",
    "write_report": "report.page",
    "write_export": "export.writer",
}
__all__ = ["StudyError", "UserError", "attention", "models", "search", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in ("attention", "models"):
        return import_module(f"nas_attn.{name}")
    if name in _HOMES:
        return getattr(import_module(f"nas_attn.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'nas_attn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)


class _CallablePackage(ModuleType):
    """`nas_attn.search` names both a package and the main function, and importing the one would hide the other."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return import_module("nas_attn.driver.commands").search(*arguments, **keywords)


search: Any = import_module("nas_attn.search")
search.__class__ = _CallablePackage
