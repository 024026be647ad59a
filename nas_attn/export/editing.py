"""Changing and writing Python as text, so that comments and layout survive."""

import ast
import keyword
from collections.abc import Iterable, Mapping
from typing import Any

Node = ast.stmt | ast.expr


def replaced(source: str, node: Node, text: str) -> str:
    lines = source.encode().splitlines(keepends=True)  # columns count bytes
    assert node.end_lineno
    before = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
    after = lines[node.end_lineno - 1][node.end_col_offset :] + b"".join(lines[node.end_lineno :])
    return before.decode() + text + after.decode()


def line_span(source: str, first: Node, last: Node | None = None) -> slice:
    """The lines from one node to another, with the decorators and comments above."""
    lines = source.split("\n")
    start = min(node.lineno for node in [first, *getattr(first, "decorator_list", [])]) - 1
    while start and lines[start - 1].lstrip().startswith("#"):
        start -= 1
    return slice(start, (last or first).end_lineno)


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
