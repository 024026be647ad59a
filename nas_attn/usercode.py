"""Loading what a study names as `file.py:name`."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from nas_attn.errors import UserError, unknown

_PREFIX = "nas_attn_user_"
_folders: set[Path] = set()
_pinned: dict[Path, ModuleType | None] = {}


def pin(paths: Iterable[Path]) -> None:
    """Until the next call, read these files only once, so that editing them does not change a running study."""
    _pinned.clear()
    _pinned.update(dict.fromkeys(paths))


@contextmanager
def restoring_path() -> Iterator[None]:
    before = list(sys.path)
    try:
        yield
    finally:
        sys.path[:] = before


@contextmanager
def forgetting_modules() -> Iterator[None]:
    """Unload the user's files that were run in here, and those that they imported from beside them."""
    before = set(sys.modules)
    _folders.clear()
    try:
        yield
    finally:
        for name in sys.modules.keys() - before:
            # By where its top package lies, which spares the libraries of an environment inside the folder.
            places = (folder / name.partition(".")[0] for folder in _folders)
            is_neighbour = any(place.is_dir() or place.with_suffix(".py").is_file() for place in places)
            if name.startswith(_PREFIX) or (is_neighbour and _is_in_folders(sys.modules[name])):
                del sys.modules[name]


def _is_in_folders(module: ModuleType) -> bool:
    place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")
    return not module.__name__.startswith(__package__) and any(map(Path(place).is_relative_to, _folders))


def is_reference(text: object) -> bool:
    return isinstance(text, str) and text.rpartition(":")[0].endswith(".py")


def split_reference(reference: str) -> tuple[Path, str]:
    if not is_reference(reference):
        raise UserError(f"{reference!r} must name a file and something in it, as in my_file.py:build")
    file, _, name = reference.rpartition(":")
    return Path(file), name


def load_module(path: Path) -> ModuleType:
    """Run the file once per process and content. It may import the files beside it."""
    if pinned := _pinned.get(path):
        return pinned
    if not path.is_file():
        raise UserError(f"{path} does not exist")
    name = f"{_PREFIX}{hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:12]}"
    _folders.add(path.parent)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except Exception as error:
            del sys.modules[name]
            raise UserError(f"{path} could not be run: {type(error).__name__}: {error}") from error
    if path in _pinned:
        _pinned[path] = sys.modules[name]
    return sys.modules[name]


def load(reference: str) -> Any:
    path, name = split_reference(reference)
    module = load_module(path)
    if not hasattr(module, name):
        raise unknown(f"name in {path}:", name, [key for key, value in vars(module).items() if callable(value)])
    return getattr(module, name)


def with_neighbours(path: Path) -> list[Path]:
    """The file, and those in and below its folder that it imports, directly or not."""
    found = [path]
    for file in found:
        for node in ast.walk(parse(file)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level, package = getattr(node, "level", 0), getattr(node, "module", None)
                for name in node.names:
                    place = file.parents[level - 1] if level else path.parent
                    for part in f"{package or ''}.{name.name}".strip(".").split("."):
                        if part == __package__:
                            break
                        place /= part
                        candidates = (place.with_suffix(".py"), place / "__init__.py")
                        found += [each for each in candidates if each.is_file() and each not in found]
    return found


def parse(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except (OSError, SyntaxError) as error:
        raise UserError(f"{path} could not be read: {error}") from error
