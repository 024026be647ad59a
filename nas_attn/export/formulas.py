"""Reducing the attention modules' source to their plain formulas, without the fast paths for eager training."""

import ast
import re
from collections.abc import Iterator

from nas_attn.export.editing import line_span, replaced, with_lines

_SWITCHES = ("is_eager", "is_eager_on_cpu")
_UNCHANGING = "dense"
"""The function that changes only the memory layout."""


def plain_formulas(source: str) -> str:
    """The source as it runs when the switches are off. What cannot be folded stays, and is still right."""
    called = _attributes(source)
    while (simpler := next(_steps(source, called), None)) is not None:
        source = simpler
    return re.sub(r"\n{3,}(?= )", "\n\n", source).replace("):\n\n    def ", "):\n    def ")


def _steps(source: str, once_called: set[str]) -> Iterator[str]:
    orphans = once_called - _attributes(source) - {"forward", "__init__"}
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.IfExp() if (truth := _truth(node.test)) is not None:
                yield replaced(source, node, _operand(source, node.body if truth else node.orelse))
            case ast.Call(func=ast.Name(id=name), args=[argument]) if name == _UNCHANGING:
                yield replaced(source, node, _operand(source, argument))
            case ast.ClassDef(body=[_, _, *_]):
                for method in node.body:
                    if isinstance(method, ast.FunctionDef) and method.name in orphans:
                        yield with_lines(source, line_span(source, method))
                    elif isinstance(method, ast.FunctionDef) and _only_delegates(method):
                        shorter = with_lines(source, line_span(source, method))
                        # The docstring describes the override that has just gone.
                        is_stale = ast.get_docstring(node) and len(node.body) > 2
                        yield with_lines(shorter, line_span(source, node.body[0])) if is_stale else shorter
        for block in (getattr(node, "body", None), getattr(node, "orelse", None)):
            if isinstance(block, list):
                yield from _folded_branches(source, block)


def _folded_branches(source: str, block: list[ast.stmt]) -> Iterator[str]:
    lines = source.split("\n")
    for node in block:
        if not isinstance(node, ast.If) or (truth := _truth(node.test)) is None:
            continue
        taken = node.body if truth else node.orelse
        is_elif = lines[node.lineno - 1].lstrip().startswith("elif")
        if is_elif or (not taken and len(block) == 1):
            continue
        kept = lines[line_span(source, taken[0], taken[-1])] if taken else []
        if taken and taken[0].col_offset == node.col_offset:  # an elif comes first now
            kept = [
                re.sub(rf"^( {{{node.col_offset}}})elif ", r"\1if ", line)
                if line is lines[taken[0].lineno - 1]
                else line
                for line in kept
            ]
        else:
            kept = [line.removeprefix("    ") for line in kept]
        leaves = taken and isinstance(taken[-1], ast.Return | ast.Raise)
        yield with_lines(source, line_span(source, node, block[-1] if leaves else node), kept)


def _truth(test: ast.expr) -> bool | None:
    """None if the switches do not decide it."""
    match test:
        case ast.Call(func=ast.Name(id=name)) if name in _SWITCHES:
            return False
        case ast.UnaryOp(op=ast.Not()) if (truth := _truth(test.operand)) is not None:
            return not truth
        case ast.BoolOp():
            deciding, truths = isinstance(test.op, ast.Or), [_truth(each) for each in test.values]
            return deciding if deciding in truths else None if None in truths else not deciding
    return None


def _operand(source: str, node: ast.expr) -> str:
    text = ast.get_source_segment(source, node) or ""
    is_atom = isinstance(node, ast.Name | ast.Call | ast.Attribute | ast.Subscript | ast.Constant)
    return text if is_atom and "\n" not in text else f"({text})"


def _only_delegates(method: ast.FunctionDef) -> bool:
    arguments = ", ".join(each.arg for each in method.args.args[1:])
    return [ast.unparse(each) for each in method.body] == [f"return super().{method.name}({arguments})"]


def _attributes(source: str) -> set[str]:
    return set(re.findall(r"\bself\.(\w+)\(", source))
