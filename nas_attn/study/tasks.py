"""The table of tasks: all that differs between one kind of problem and another."""

from collections.abc import Callable
from dataclasses import dataclass

from nas_attn.data.boxes.prepare import prepare_boxes
from nas_attn.data.dataset import Dataset
from nas_attn.data.prepare import prepare
from nas_attn.models.factory import Factory
from nas_attn.models.fitting import Shape
from nas_attn.models.settings import ModelSettings
from nas_attn.study.settings import Settings
from nas_attn.training.classification import Classification
from nas_attn.training.detection import Detection
from nas_attn.training.feed import Data
from nas_attn.training.recipe import Recipe
from nas_attn.training.task import Task


@dataclass(frozen=True)
class TaskKind:
    prepare: Callable[..., Dataset]
    factory: Callable[[ModelSettings, Shape, int], Factory]
    recipe: Callable[[Settings, Dataset], Recipe]
    """The study's recipe with all its defaults filled in."""
    task: Callable[[Recipe, Data], Task]
    is_static: bool
    """Whether its loss runs the same kernels at every step, without waiting for the device."""


def _recipe(settings: Settings, dataset: Dataset) -> Recipe:
    detects = settings.task == "detection"
    return settings.training.resolved(settings.model.fine_tunes, dataset.mirror, min(dataset.shape[1:]), detects)


def _detector_factory(settings: ModelSettings, shape: Shape, classes: int) -> Factory:
    from nas_attn.models.detection.factory import DetectorFactory  # importing torchvision takes a second

    return DetectorFactory(settings, shape, classes)


TASKS = {
    "classification": TaskKind(prepare, Factory, _recipe, Classification, is_static=True),
    "detection": TaskKind(prepare_boxes, _detector_factory, _recipe, Detection, is_static=False),
}
