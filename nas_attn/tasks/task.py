"""The interface behind which a kind of problem keeps its data, networks, recipe, scores and export."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from nas_attn.codegen.own_code import Script
from nas_attn.data.dataset import Dataset
from nas_attn.data.settings import DataSettings
from nas_attn.models.factory import Factory, Knobs
from nas_attn.models.settings import ModelSettings
from nas_attn.training.feed import Data
from nas_attn.training.recipe import Recipe
from nas_attn.training.scoring import Supervision


class Task(Supervision):
    """The class answers before there are data. An instance serves one worker, and adds what the loop asks for."""

    factory_type: ClassVar[type[Factory]] = Factory
    is_static: ClassVar[bool] = False
    """Whether its loss runs the same kernels at every step, without waiting for the device."""
    counts_right_images: ClassVar[bool] = False
    """Whether a score is a share of the images, so that `plan` can say how small a gain they can reveal."""
    least_curve_images: ClassVar[int] = 200
    """The validation images that a point of a learning curve needs."""

    output_name: ClassVar[str]
    output: ClassVar[str]
    """What the network gives, for an export's README."""
    describe_code: ClassVar[str]
    """The part of an export's model.py that defines `describe(output)`: one image's output as text."""
    describes_with_file: ClassVar[bool] = False
    """Whether that takes the image's file as well."""
    packages: ClassVar[tuple[str, ...]] = ()
    """What an export needs beside torch."""

    def __init__(self, recipe: Recipe, data: Data) -> None:
        self.recipe, self.data = recipe, data

    @staticmethod
    @abstractmethod
    def prepare(settings: DataSettings, *, progress: bool = True) -> Dataset: ...

    @staticmethod
    @abstractmethod
    def recipe_defaults(fine_tunes: bool, mirror: bool, side: int) -> dict[str, Any]:
        """The keys of `training` whose defaults are its own, given the images' side and if they may be mirrored."""

    @staticmethod
    def model_defaults(model: ModelSettings, dataset: Dataset) -> dict[str, Any]:
        """The keys of `model` that a new study takes from its data."""
        return {}

    def remarks(self) -> list[str]:
        """What a reader must know of the data to judge a score."""
        return []

    def fitted_layers(self, factory: Factory, knobs: Knobs) -> dict[str, dict[str, Tensor]]:
        """By path, the `state_dict` of each new layer that can start from weights fitted to the data."""
        return {}

    def export_code(self, factory: Factory, data: DataSettings, script: Script) -> str:
        """What an export's model.py has after all its definitions."""
        return ""

    def export_readme(self, factory: Factory) -> str:
        """The section of an export's README about that code."""
        return ""

    def insight(self, model: nn.Module) -> dict[str, Any]:
        """The fields that its `TaskInfo.insight` adds."""
        return {}

    @staticmethod
    def difference(outputs: np.ndarray, expected: np.ndarray, tolerance: float) -> float:
        """How far an export's outputs are from the trained model's, given what is tolerated."""
        return float(np.abs(outputs - expected).max())
