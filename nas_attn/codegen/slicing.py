"""Writing Python as text, and cutting definitions with all that they need out of this package's source."""

import ast
import inspect
import keyword
import symtable
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib import import_module
from itertools import groupby
from typing import Any

Node = ast.stmt | ast.expr


class Slice:
    """The text of one file that needs nothing of nas_attn."""

    def __init__(self) -> None:
        self._imports: dict[str, tuple[str | None, str]] = {}
        self._homes: dict[str, str] = {}
        self._texts: list[str] = []

    def take(self, definition: Any) -> str:
        """Include a class or function of the package, and return its name."""
        self._include(definition.__module__, definition.__name__)
        return definition.__name__

    def require(self, imports: str) -> None:
        for node in ast.parse(imports).body:
            self._imports |= _bindings(node)

    def imports(self) -> str:
        plain, members = set(), defaultdict(list)
        for module, name in self._imports.values():
            if module:
                members[module].append(name)
            else:
                plain.add(name)
        lines = [f"import {name}" for name in sorted(plain)]
        lines += [f"from {module} import {', '.join(sorted(names))}" for module, names in sorted(members.items())]
        groups = groupby(sorted(lines, key=_is_third_party), _is_third_party)
        return "\n\n".join("\n".join(group) for _, group in groups)

    def definitions(self) -> str:
        """Each after those that it uses."""
        return "\n\n\n".join(self._texts)

    def _include(self, module: str, name: str) -> None:
        imports, definitions = _contents(module)
        if name in imports:
            origin, member = imports[name]
            if origin and origin.startswith("nas_attn"):
                self._include(origin, member)
            else:
                self._imports[name] = imports[name]
        elif name in definitions and self._homes.get(name) != module:
            assert name not in self._homes, f"{name} is defined in both {module} and {self._homes[name]}"
            self._homes[name] = module
            for used in globals_of(symtable.symtable(definitions[name], module, "exec")):
                self._include(module, used)
            self._texts.append(definitions[name])


@cache
def _contents(module: str) -> tuple[dict[str, tuple[str | None, str]], dict[str, str]]:
    """A module's imports and the text of its definitions, by the names that they bind."""
    source = inspect.getsource(import_module(module))
    imports: dict[str, tuple[str | None, str]] = {}
    definitions = {}
    for node in ast.parse(source).body:
        imports |= _bindings(node)
        match node:
            case (
                ast.FunctionDef(name=name)
                | ast.ClassDef(name=name)
                | ast.Assign(targets=[ast.Name(id=name)])
                | ast.AnnAssign(target=ast.Name(id=name))
            ):
                definitions[name] = "\n".join(source.split("\n")[line_span(source, node)])
    return imports, definitions


def _bindings(node: ast.stmt) -> dict[str, tuple[str | None, str]]:
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return {}
    return {each.asname or each.name: (getattr(node, "module", None), ast.unparse(each)) for each in node.names}


def globals_of(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (each.get_name() for each in scope.get_symbols() if each.is_global() and each.is_referenced())
    for inner in scope.get_children():
        yield from globals_of(inner)


def _is_third_party(statement: str) -> bool:
    return statement.split()[1].partition(".")[0] not in sys.stdlib_module_names


def replaced(source: str, node: Node, text: str) -> str:
    lines = source.encode().splitlines(keepends=True)  # columns count bytes
    assert node.end_lineno
    before = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
    after = lines[node.end_lineno - 1][node.end_col_offset :] + b"".join(lines[node.end_lineno :])
    return before.decode() + text + after.decode()


def line_span(source: str, first: Node) -> slice:
    """The lines of a node, with the decorators and comments above."""
    lines = source.split("\n")
    start = min(node.lineno for node in [first, *getattr(first, "decorator_list", [])]) - 1
    while start and lines[start - 1].lstrip().startswith("#"):
        start -= 1
    return slice(start, first.end_lineno)


def with_lines(source: str, span: slice, new: Iterable[str] = ()) -> str:
    lines = source.split("\n")
    lines[span] = new
    return "\n".join(lines)


def literal(value: Any) -> str:
    """Python for a value made of text, numbers, lists and dicts. Whatever the text holds, it stays text."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, str) and not {'"', "'"}.intersection(value):
        return f'"{repr(value)[1:-1]}"'
    return repr(value)


def call(function: str, arguments: Iterable[str] = (), keywords: Mapping[str, Any] | None = None) -> str:
    """`arguments` are code already; `keywords` are values."""
    named = [
        f"{key}={literal(value)}" if _is_name(key) else f"**{literal({key: value})}"
        for key, value in (keywords or {}).items()
    ]
    return f"{function}({', '.join([*arguments, *named])})"


def attribute(owner: str, name: str) -> str:
    return f"{owner}.{name}" if _is_name(name) else call("getattr", [owner, literal(name)])


def _is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)
