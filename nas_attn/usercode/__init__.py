"""What a study names as `file.py:name`, or is given as a Python object."""

from nas_attn.usercode.imports import is_library, package_root, parse, with_neighbours
from nas_attn.usercode.loading import (
    forgetting_modules,
    is_running_a_file,
    load,
    load_module,
    pin,
    restoring_path,
)
from nas_attn.usercode.references import OBJECTS, Given, is_file, is_object, is_reference, object_name, split_reference

__all__ = [
    "OBJECTS",
    "Given",
    "forgetting_modules",
    "is_file",
    "is_library",
    "is_object",
    "is_reference",
    "is_running_a_file",
    "load",
    "load_module",
    "object_name",
    "package_root",
    "parse",
    "pin",
    "restoring_path",
    "split_reference",
    "with_neighbours",
]
