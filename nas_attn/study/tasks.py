"""The table of tasks: all that differs between one kind of problem and another."""

from collections.abc import Callable
from dataclasses import dataclass

from nas_attn.data.dataset import Dataset
from nas_attn.data.prepare import prepare
from nas_attn.models.factory import Factory
from nas_attn.study.settings import Settings
from nas_attn.training.classification import Classification
from nas_attn.training.feed import Data
from nas_attn.training.recipe import Recipe
from nas_attn.training.task import Task


@dataclass(frozen=True)
class TaskKind:
    prepare: Callable[..., Dataset]
    factory: type[Factory]
    recipe: Callable[[Settings, Dataset], Recipe]
    """The study's recipe with all its defaults filled in."""
    task: Callable[[Recipe, Data], Task]
    is_static: bool
    """Whether its loss runs the same kernels at every step, without waiting for the device."""


def _classification_recipe(settings: Settings, dataset: Dataset) -> Recipe:
    return settings.training.resolved(settings.model.fine_tunes, dataset.mirror, min(dataset.shape[1:]))


TASKS = {"classification": TaskKind(prepare, Factory, _classification_recipe, Classification, is_static=True)}
