"""What settings and reports know of a task. Unlike the `Task` itself, this loads no torch."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, Field

from nas_attn.models.settings import ModelSettings
from nas_attn.training.recipe import Recipe

if TYPE_CHECKING:
    import pandas as pd

    from nas_attn.tasks.task import Task

Share = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Gate(BaseModel):
    slot: str
    output: Share | None
    gate: Share | None


class Insight(BaseModel):
    """What a report shows of a finalist. The file may come from a stranger, so only what fits reaches the page."""

    gates: list[Gate] = []
    error: str | None = None

    def tables(self, classes: list[str]) -> dict[str, "pd.DataFrame"]:
        """By name, for `nas-attn scores`. A column `image` holds positions in the test split."""
        return {}


@dataclass(frozen=True)
class Library:
    """One whose models are named by its `prefix` and a name or a file, and bring defaults for a new study."""

    prefix: str
    space: str
    defaults: Callable[[ModelSettings, Recipe], dict[str, Any]]


@dataclass(frozen=True)
class TaskInfo:
    task: str
    """Where its `Task` is, as `module:Class`."""
    metrics: Mapping[str, str]
    """The values of `training.metric`, each with its name in prose."""
    datasets: Mapping[str, str] = field(default_factory=dict)
    """The names that `data.source` can take, each with its summary."""
    libraries: tuple[Library, ...] = ()
    takes_own_metric: bool = False
    refused_keys: tuple[str, ...] = ()
    """Those of `training` that mean nothing to it."""
    insight: type[Insight] = Insight
    panels: tuple[Path, ...] = ()
    """Templates for the report. A script and a style sheet of the same name may lie beside each."""
    figures: tuple[str, ...] = ()
    """Where the functions are that draw its figures for a paper, as `module:function`."""

    def load(self) -> "type[Task]":
        return pkgutil.resolve_name(self.task)
