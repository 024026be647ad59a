"""The table of what differs between the exports of one kind of problem and another."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from torch import nn

from nas_attn.export import detection
from nas_attn.export.network import backbone_lines
from nas_attn.export.own_code import OwnCode
from nas_attn.export.slicing import Slice
from nas_attn.models.factory import Factory
from nas_attn.space.architecture import Architecture


@dataclass(frozen=True)
class ExportKind:
    backbone: Callable[[Factory, Architecture, nn.Module, Slice, OwnCode], Iterable[str]]
    """The lines that assign `model`, before attention is inserted."""
    output_name: str
    output: str
    """What the network gives, for the README."""
    describe: str
    """Code that defines `describe(output)`: one image's output as text."""
    difference: Callable[[np.ndarray, np.ndarray, float], float]
    """How far outputs are from the expected ones, given what is tolerated."""
    describes_with_file: bool = False
    """Whether `describe` takes the image's file as well."""
    packages: tuple[str, ...] = ()


_NAME_THE_CLASS = '''\
def describe(scores: Tensor) -> str:
    """One image's most likely class."""
    return CLASSES[int(scores.argmax())]'''

KINDS = {
    "classification": ExportKind(
        backbone_lines,
        "scores",
        "N × classes scores in the order of the classes below. The highest wins; softmax gives probabilities.",
        _NAME_THE_CLASS,
        lambda outputs, expected, _: float(np.abs(outputs - expected).max()),
    ),
    "detection": ExportKind(
        detection.detector_lines,
        "detections",
        detection.OUTPUT,
        detection.DESCRIBE,
        detection.box_difference,
        describes_with_file=True,
        packages=("torchvision",),
    ),
}
