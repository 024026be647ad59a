"""The table of tasks. Each folder here holds all that is particular to one kind of problem."""

from nas_attn.tasks import classification, detection
from nas_attn.tasks.info import TaskInfo

TASKS: dict[str, TaskInfo] = {"classification": classification.INFO, "detection": detection.INFO}


def named_datasets() -> dict[str, str]:
    return {name: summary for info in TASKS.values() for name, summary in info.datasets.items()}
