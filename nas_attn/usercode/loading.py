"""Running the user's files as they are on disk now, and leaving no trace of them afterwards."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import psutil

from nas_attn.errors import UserError, unknown
from nas_attn.usercode.imports import is_library, package_root, with_neighbours
from nas_attn.usercode.references import OBJECTS, is_object, split_reference

_PREFIX = "nas_attn_user_"
_CLOCK_SLACK_SECONDS = 2
_folders: set[Path] = set()
_pinned: dict[Path, ModuleType | None] = {}
_evicted: set[str] = set()
_running: list[Path] = []


class _Loader(SourceFileLoader):
    """Ignores cached bytecode, which misses an edit within the same second that keeps the file's length."""

    source: bytes | None = None

    def get_code(self, fullname: str) -> CodeType:
        self.source = self.get_data(self.path)
        return self.source_to_code(self.source, self.path)


class _Finder:
    """Finds a file's neighbours before their namesakes in the caller's folder."""

    def __init__(self) -> None:
        self.homes: dict[str, Path] = {}

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        home = self.homes.get(name.partition(".")[0])
        spec = PathFinder.find_spec(name, path or [str(home)]) if home else None
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.origin)
        return spec


_finder = _Finder()


def pin(paths: Iterable[Path]) -> None:
    """Until the next call, read these files only once, so that editing them does not change a running study."""
    _pinned.clear()
    _pinned.update(dict.fromkeys(paths))


def is_running_a_file() -> bool:
    return bool(_running)


@contextmanager
def restoring_path() -> Iterator[None]:
    before, homes = list(sys.path), dict(_finder.homes)
    try:
        yield
    finally:
        sys.path[:], _finder.homes = before, homes
        if not homes and _finder in sys.meta_path:
            sys.meta_path.remove(_finder)


@contextmanager
def forgetting_modules() -> Iterator[None]:
    """Drop the objects given and the files run in here, and give the caller's own imports of those files back."""
    before, given = dict(sys.modules), set(OBJECTS)
    _folders.clear()
    _evicted.clear()
    try:
        yield
    finally:
        # All are listed first, because a package without __init__.py asks its parent for its place.
        for name in [name for name in sys.modules.keys() - before.keys() if _is_users(name)]:
            del sys.modules[name]
        sys.modules.update({name: before[name] for name in _evicted & before.keys()})
        for reference in OBJECTS.keys() - given:
            del OBJECTS[reference]


def _is_users(name: str) -> bool:
    # By where its top package lies, which spares the libraries of an environment inside the folder.
    top, module = name.partition(".")[0], sys.modules[name]
    if top == "nas_attn" or not any((each / top).is_dir() or (each / f"{top}.py").is_file() for each in _folders):
        return name.startswith(_PREFIX)
    place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")
    return any(map(Path(place).is_relative_to, _folders))


def load_module(path: Path) -> ModuleType:
    """Run the file once for each content of it and of the neighbours that it imports."""
    if pinned := _pinned.get(path):
        return pinned
    if not path.is_file():
        raise UserError(f"{path} does not exist")
    file = path.absolute()
    root, files = package_root(file), with_neighbours(file)
    _make_importable(files if root else files[1:], [*filter(None, [root]), file.parent])
    _running.append(file)
    try:
        if root:
            module = importlib.import_module(".".join(file.relative_to(root).with_suffix("").parts))
        else:
            digest = hashlib.sha256(b"".join(bytes(each) + each.read_bytes() for each in files))
            module = _run(f"{_PREFIX}{digest.hexdigest()[:12]}", file)
    except Exception as error:
        raise UserError(f"{path} could not be run: {type(error).__name__}: {error}") from error
    finally:
        _running.pop()
    if not file.samefile(module.__file__ or ""):
        raise UserError(f"{path} is hidden by the installed {module.__file__}; rename your package")
    if path in _pinned:
        _pinned[path] = module
    return module


def _run(name: str, file: Path) -> ModuleType:
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file, loader=_Loader(name, str(file)))
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except Exception:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _make_importable(files: list[Path], folders: list[Path]) -> None:
    """A file is imported from the first of the folders that has its name."""
    homes = {
        file.relative_to(folder).parts[0].removesuffix(".py"): folder
        for folder in reversed(folders)
        for file in files
        if file.is_relative_to(folder)
    }
    homes = {name: folder for name, folder in homes.items() if name != "__main__" and not is_library(name)}
    loaded = {name: module for name, module in list(sys.modules.items()) if name.partition(".")[0] in homes}
    # All go if one is stale, because the others may hold its classes.
    if not all(_is_current(module, homes[name.partition(".")[0]]) for name, module in loaded.items()):
        _evicted.update(loaded)
        for name in loaded:
            del sys.modules[name]
    _folders.update(folders)
    _finder.homes |= homes
    sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]
    if homes and _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    PathFinder.invalidate_caches()


def _is_current(module: ModuleType, home: Path) -> bool:
    top = home / module.__name__.partition(".")[0]
    if not getattr(module, "__file__", None):
        return any(Path(place).is_relative_to(top) for place in getattr(module, "__path__", ()))
    file = Path(str(module.__file__)).absolute()
    if not (file.is_file() and (file.is_relative_to(top) or file == top.with_suffix(".py"))):
        return False
    if isinstance(module.__loader__, _Loader):
        return module.__loader__.source == file.read_bytes()
    # The caller imported it, at some time since the process began.
    return file.stat().st_ctime < psutil.Process().create_time() - _CLOCK_SLACK_SECONDS


def load(reference: str) -> Any:
    if is_object(reference):
        if reference not in OBJECTS:
            raise UserError(f"{reference} stands for a Python object; give the object itself, from Python")
        return OBJECTS[reference].value
    path, name = split_reference(reference)
    module = load_module(path)
    if not hasattr(module, name):
        raise unknown(f"name in {path}:", name, [key for key, value in vars(module).items() if callable(value)])
    return getattr(module, name)
