"""How settings refer to the user's code: `file.py:name`, or `python:name:digest` for an object."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nas_attn.errors import UserError


@dataclass(frozen=True)
class Given:
    """A Python object in a study."""

    value: Any
    source: str = ""
    """A file that defines it as `given`. It is empty if there is an `obstacle` to writing one."""
    obstacle: str = ""


OBJECTS: dict[str, Given] = {}
"""By reference, those of the call that is running."""


def is_file(text: object) -> bool:
    return isinstance(text, str) and text.rpartition(":")[0].endswith(".py")


def is_object(text: object) -> bool:
    return isinstance(text, str | Path) and bool(re.fullmatch(r"python:[\w-]+:[0-9a-f]{16}", str(text), re.ASCII))


def is_reference(text: object) -> bool:
    return is_file(text) or is_object(text)


def object_name(reference: object) -> str:
    return str(reference).split(":")[1]


def split_reference(reference: str) -> tuple[Path, str]:
    if not is_file(reference):
        raise UserError(f"{reference!r} must name a file and something in it, as in my_file.py:build")
    file, _, name = reference.rpartition(":")
    return Path(file), name
