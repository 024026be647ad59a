"""Find out which attention module to add to a CNN, where, and whether it helped."""

from importlib import import_module
from typing import Any

from nas_attn.errors import StudyError, UserError

# Each name is imported on first use: reading results or printing help must not wait for torch.
_HOMES = {
    "find_sites": "models.sites",
    "insert": "models.insertion",
    "open_study": "analysis.study",
    "Study": "analysis.study",
    "plan": "driver.plan",
    "search": "driver.commands",
    "train": "driver.commands",
    "write_report": "report.page",
    "write_export": "export.writer",
    "write_figures": "figures.writer",
    "write_landscape": "driver.landscape",
}
# Python binds a package to its parent's attribute on its first import, which would hide the function `search`.
import_module("nas_attn.search")
del globals()["search"]

__all__ = ["StudyError", "UserError", "attention", "models", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in ("attention", "models"):
        return import_module(f"nas_attn.{name}")
    if name in _HOMES:
        return getattr(import_module(f"nas_attn.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'nas_attn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
