"""Cutting definitions, with all that they need, out of this package's source."""

import ast
import inspect
import symtable
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from itertools import groupby
from typing import Any

from nas_attn.export.editing import line_span, replaced
from nas_attn.export.formulas import plain_formulas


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
            for used in _globals_of(symtable.symtable(definitions[name], module, "exec")):
                self._include(module, used)
            self._texts.append(definitions[name])


@cache
def _contents(module: str) -> tuple[dict[str, tuple[str | None, str]], dict[str, str]]:
    """A module's imports and the text of its definitions, by the names that they bind."""
    source = _without_class_hints(plain_formulas(inspect.getsource(import_module(module))))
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


def _without_class_hints(source: str) -> str:
    """A hint such as `type[BasicBlock | Bottleneck]` would bring along a class that the network does not use."""
    tree = ast.parse(source)
    classes = {node.name for node in tree.body if isinstance(node, ast.ClassDef)}
    hints = [node.annotation for node in ast.walk(tree) if isinstance(node, ast.arg) and node.annotation]
    for hint in sorted(hints, key=lambda each: (each.lineno, each.col_offset), reverse=True):
        match hint:
            case ast.Subscript(value=ast.Name(id="type")) if any(
                getattr(each, "id", "") in classes for each in ast.walk(hint)
            ):
                source = replaced(source, hint, "type")
    return source


def _bindings(node: ast.stmt) -> dict[str, tuple[str | None, str]]:
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return {}
    return {each.asname or each.name: (getattr(node, "module", None), ast.unparse(each)) for each in node.names}


def _globals_of(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (each.get_name() for each in scope.get_symbols() if each.is_global() and each.is_referenced())
    for inner in scope.get_children():
        yield from _globals_of(inner)


def _is_third_party(statement: str) -> bool:
    return statement.split()[1].partition(".")[0] not in sys.stdlib_module_names
