"""What a trained network looks at, as data that a report can draw without the network."""

from typing import Any

from torch import nn

from nas_attn.training.feed import Data
from nas_attn.training.task import Task


def describe_classifier(model: nn.Module, task: Task, data: Data) -> dict[str, Any]:
    return {}
