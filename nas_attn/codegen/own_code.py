"""Copies of the user's model and plug-in files that run without nas_attn."""

import ast
import inspect
import pkgutil
import sys
import tokenize
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any
from zlib import crc32

from nas_attn import attention, usercode
from nas_attn.codegen.live_source import NoSource
from nas_attn.codegen.slicing import Slice, attribute, call, literal, replaced, with_lines
from nas_attn.errors import UserError

_BORROWED = "borrowed_layers"
_GIVEN = "given"
_LENDERS = (
    "nas_attn.attention.",
    *(f"nas_attn.models.{name}" for name in ("resnet", "mobilenet", "upanet", "evaluation")),
)
_NOT_LAYERS = ("nas_attn.attention.factory", "nas_attn.attention.table", "nas_attn.attention.plugins")


class Script(Slice):
    """The slice that goes into model.py, and the user's files that it loads. `candidates` may define plug-ins."""

    def __init__(self, candidates: Sequence[Path] = ()) -> None:
        super().__init__()
        self._candidates = candidates
        self._folders: dict[Path, str] = {}
        self._files: dict[Path, None] = {}
        self._given: dict[str, str] = {}

    def member(self, file: Path, name: str) -> str:
        """Code for something in one of the user's files."""
        root = _root(file)
        folder = self._folders.setdefault(root, f"own{len(self._folders) + 1 if self._folders else ''}")
        self._files[file] = None
        inside = file.relative_to(root)
        package = [literal(".".join(inside.parent.parts))] if root != file.parent else []
        copy = f"HERE / {literal(f'{folder}/{inside.as_posix()}')}"
        return attribute(call(self.take(run_file), [copy, *package]), name)

    def given(self, reference: str) -> str:
        """Code for a Python object, through a file that is written from its source."""
        given, name = usercode.OBJECTS[reference], usercode.object_name(reference)
        if not given.source:
            raise NoSource(given.obstacle)
        file = f"given_{name}{len(self._given) + 1}.py"
        file = next((known for known, source in self._given.items() if source == given.source), file)
        self._given[file] = given.source
        return f"{self.take(run_file)}(HERE / {literal(f'{_GIVEN}/{file}')}).given"

    def plug_in(self, kind: str) -> str:
        """Code for the class or function of a registered type."""
        wanted = attention.TYPES[kind].module
        for reference, given in usercode.OBJECTS.items():
            if given.value is attention.TYPES[kind]:
                return self.given(reference)
        for file in self._candidates:
            for name, value in vars(usercode.load_module(file)).items():
                if value is wanted:
                    return self.member(file, name)
        home = inspect.getmodule(wanted)
        if home is None or getattr(home, wanted.__name__, None) is not wanted:
            raise UserError(f"to export the attention type {kind}, define its class at the top level of its file")
        self.require("from importlib import import_module")
        imported = attribute(f"import_module({literal(home.__name__)})", wanted.__name__)
        for file in self._candidates:
            if Path(home.__file__ or "") in usercode.with_neighbours(file):
                return f"({self.member(file, '__name__')} and {imported})"  # running it makes its neighbours importable
        return imported

    def write(self, out: Path) -> None:
        for origin, folder in self._folders.items():
            roots = (file for file in self._files if _root(file) == origin)
            files = dict.fromkeys(each for root in roots for each in usercode.with_neighbours(root))
            _write_detached(out / folder, {file.relative_to(origin): _read(file) for file in files})
        _write_detached(out / _GIVEN, {Path(name): (source, "utf-8") for name, source in self._given.items()})


def _root(file: Path) -> Path:
    return usercode.package_root(file) or file.parent


def _read(file: Path) -> tuple[str, str]:
    with tokenize.open(file) as text:
        return text.read(), text.encoding


def _write_detached(folder: Path, files: dict[Path, tuple[str, str]]) -> None:
    borrowed = Slice()
    for name, (source, encoding) in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(detached(source, borrowed), encoding)
    if borrowed.definitions():
        (folder / f"{_BORROWED}.py").write_text(f"{borrowed.imports()}\n\n\n{borrowed.definitions()}\n", "utf-8")


def detached(source: str, borrowed: Slice) -> str:
    """Without registrations and imports of nas_attn. The built-in layers that it uses go into `borrowed`."""
    aliases = dict(alias for node in ast.walk(ast.parse(source)) for alias in _aliases(node))
    while aliases and (edited := next(_edits(source, aliases, borrowed), None)) is not None:
        source = edited
    return source


def _edits(source: str, aliases: dict[str, str], borrowed: Slice) -> Iterator[str]:
    def meaning(node: ast.AST) -> Any:
        if not isinstance(node, ast.Name | ast.Attribute):
            return None
        root, dot, rest = ast.unparse(node).partition(".")
        try:
            return pkgutil.resolve_name(aliases[root] + dot + rest)
        except (LookupError, ImportError, AttributeError, ValueError):
            return None

    def registers(node: ast.AST) -> bool:
        return isinstance(node, ast.Call) and meaning(node.func) is attention.register

    nodes = list(ast.walk(ast.parse(source)))
    for node in nodes:
        match node:
            case ast.ClassDef() | ast.FunctionDef():
                for decorator in filter(registers, node.decorator_list):
                    yield with_lines(source, slice(decorator.lineno - 1, decorator.end_lineno))
            case ast.Call(args=[registered]) if registers(node.func):
                yield replaced(source, node, ast.unparse(registered))
            case ast.Call(args=[ast.Constant(value=str(kind)), *rest]) if meaning(node.func) is attention.create:
                if (entry := attention.TYPES.get(kind)) and entry.built_in:
                    keywords = [each for each in node.keywords if each.arg != "size" or "size" in entry.parameters]
                    direct = ast.Call(ast.Name(f"{_BORROWED}.{borrowed.take(entry.module)}"), rest, keywords)
                    yield replaced(source, node, ast.unparse(direct))
            case ast.Name(ctx=ast.Load()) | ast.Attribute(ctx=ast.Load()) if _is_lent(lent := meaning(node)):
                yield replaced(source, node, f"{_BORROWED}.{borrowed.take(lent)}")
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom) and any(_aliases(node)):
            others = [
                ast.unparse(each) for each in node.names if isinstance(node, ast.Import) and not _is_ours(each.name)
            ]
            others += [_BORROWED] * (f"{_BORROWED}." in source)
            if not others and source.split("\n")[node.lineno - 1] == ast.get_source_segment(source, node):
                yield with_lines(source, slice(node.lineno - 1, node.lineno))
            yield replaced(source, node, f"import {', '.join(others)}" if others else "pass")


def _aliases(node: ast.AST) -> Iterator[tuple[str, str]]:
    if isinstance(node, ast.Import):
        for each in node.names:
            if _is_ours(each.name):
                yield (each.asname, each.name) if each.asname else ("nas_attn", "nas_attn")
    elif isinstance(node, ast.ImportFrom) and not node.level and _is_ours(node.module or ""):
        names = [(each.asname or each.name, each.name) for each in node.names]
        if names == [("*", "*")]:
            names = [(name, name) for name in dir(pkgutil.resolve_name(str(node.module))) if name[0] != "_"]
        yield from ((alias, f"{node.module}.{name}") for alias, name in names)


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "nas_attn"


def _is_lent(value: Any) -> bool:
    is_definition = (inspect.isclass(value) or inspect.isfunction(value)) and value.__qualname__ == value.__name__
    return is_definition and value.__module__.startswith(_LENDERS) and value.__module__ not in _NOT_LAYERS


@cache
def run_file(path: Path, package: str = "") -> ModuleType:
    """Run one of the copied files. It may import those beside it or in its package, even one called model.py too."""
    folders = [str(folder) for folder in (path.parents[len(package.split(".")) if package else 0], path.parent)]
    namesake = sys.modules.pop("model", None)
    sys.path.insert(0, folders[0])
    sys.path += folders
    try:
        if package:
            return import_module(f"{package}.{path.stem}")
        spec = spec_from_file_location(f"own_{crc32(bytes(path))}", path)
        assert spec and spec.loader
        module = sys.modules[spec.name] = module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    finally:
        sys.path.remove(folders[0])
        sys.modules.pop("model", None)
        if namesake:
            sys.modules["model"] = namesake
