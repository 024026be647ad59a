"""The table of what differs between the exports of one kind of problem and another."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from torch import nn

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
    )
}
