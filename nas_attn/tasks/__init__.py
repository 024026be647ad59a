"""The table of tasks. Each folder here holds all that is particular to one kind of problem."""

from pathlib import Path

from nas_attn.tasks import classification, detection
from nas_attn.tasks.info import Library, TaskInfo

TASKS: dict[str, TaskInfo] = {"classification": classification.INFO, "detection": detection.INFO}


def named_datasets() -> dict[str, str]:
    return {name: summary for info in TASKS.values() for name, summary in info.datasets.items()}


def library_of(model: object) -> tuple[str, Library] | None:
    """The task and the library of a model whose name starts with a library's prefix."""
    libraries = ((task, library) for task, info in TASKS.items() for library in info.libraries)
    return next(
        (each for each in libraries if isinstance(model, str) and model.lower().startswith(each[1].prefix)), None
    )


def model_file(model: str) -> tuple[str, Path] | None:
    """The prefix and the user's file in a library's model name. A loaded study has that file's absolute path."""
    prefix, _, rest = model.partition(":")
    return (f"{prefix}:", Path(rest)) if library_of(model) and Path(rest).is_absolute() else None
