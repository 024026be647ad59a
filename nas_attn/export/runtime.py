"""What an export's model.py needs to load the user's own files. It is copied there, and not used here."""

import sys
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from zlib import crc32


@cache
def run_file(path: Path) -> ModuleType:
    """Run one of the copied files. It may import those beside it, even one that is called model.py too."""
    spec = spec_from_file_location(f"own_{crc32(bytes(path))}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    namesake = sys.modules.pop("model", None)
    sys.path.insert(0, str(path.parent))
    try:
        spec.loader.exec_module(module)
    finally:
        sys.path.remove(str(path.parent))
        sys.path.append(str(path.parent))
        sys.modules.pop("model", None)
        if namesake:
            sys.modules["model"] = namesake
    return module
