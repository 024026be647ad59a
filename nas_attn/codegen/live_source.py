"""Writing a file that makes a live class, function or module again, from the source that Python still has of it."""

import ast
import builtins
import inspect
import linecache
import symtable
import sys
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nas_attn.codegen.live_objects import Digest, is_own, surroundings
from nas_attn.codegen.slicing import attribute, call, globals_of, literal

_MOST_VALUES = 100_000
_BLANK = vars(nn.Module())


class NoSource(Exception):
    """Says which part cannot be written."""


def source_of(value: Any) -> str:
    """A file that defines it as `given`; for a module, a function that returns one without its weights."""
    writer = _Writer()
    if not isinstance(value, nn.Module):
        return writer.text(f"given = {writer.expression(value)}")
    steps: list[str] = []
    weights = {id(each) for each in value.state_dict(keep_vars=True).values()}
    model = _Scope(writer, steps, weights).expression(value)
    steps += [f"for layer in {model}.modules():", '    getattr(layer, "reset_parameters", lambda: None)()']
    return writer.text("\n    ".join(["def given():", *steps, f"return {model}"]))


class _Writer:
    """The top level of the file: the user's definitions, each after what it needs."""

    def __init__(self) -> None:
        self._imports: dict[str, None] = {}
        self._statements: list[str] = []
        self._bound: dict[str, Any] = {}
        self.expression = _Scope(self, self._statements, set()).expression

    def text(self, last: str) -> str:
        return "\n\n\n".join(filter(None, ["\n".join(self._imports), *self._statements, last])) + "\n"

    def name(self, code: Any) -> str:
        """An expression for a class or function."""
        if is_own(code):
            if code.__name__ == "<lambda>":
                return self._definition(code)
            if self._claim(code.__name__, code):
                self._statements.append(self._definition(code))
            return code.__name__
        homes = (code.__module__, "torch", "torch.nn.functional")
        for home, name in ((home, name) for home in homes for name in (code.__qualname__, code.__name__)):
            if home and getattr(sys.modules.get(home), name, None) is code:
                if home == "builtins":
                    return name
                if self._claim(top := home.partition(".")[0], sys.modules[top]) or top != home:
                    self._imports[f"import {home}"] = None
                return f"{home}.{name}"
        raise NoSource(f"{code.__qualname__} cannot be imported from {code.__module__}")

    def _claim(self, name: str, value: Any) -> bool:
        """Whether the name still has to be bound to the value."""
        if name not in self._bound:
            self._bound[name] = value
            return True
        if self._bound[name] is value or Digest(self._bound[name]).text == Digest(value).text:
            return False
        raise NoSource(f"its code uses the name {name} for two different things")

    def _definition(self, code: Any) -> str:
        functions = list(_functions(code))
        node = _node(code, functions)
        text = ast.unparse(node)
        scope = dict(vars(sys.modules[code.__module__])) if code.__module__ in sys.modules else {}
        scope |= {each.__name__: each for each in getattr(code, "__bases__", ())}
        for function in functions:
            scope = function.__globals__ | scope | surroundings(function)
        for name in dict.fromkeys(globals_of(symtable.symtable(text, "source", "exec"))):
            if name in scope and name != code.__name__:
                self._bind(name, scope[name], node)
            elif name != code.__name__ and not hasattr(builtins, name):
                raise NoSource(f"{code.__name__} uses {name}, which no longer exists")
        return text if isinstance(node, ast.stmt) else f"({text})"

    def _bind(self, name: str, value: Any, user: ast.AST) -> None:
        if isinstance(value, ModuleType) and is_own(value):
            if self._claim(name, value):
                self._statements.append(f"{name} = {self.name(SimpleNamespace)}()")
            for node in ast.walk(user):
                if isinstance(node, ast.Attribute) and ast.unparse(node.value) == name:
                    self._bind(f"{name}.{node.attr}", getattr(value, node.attr), user)
        elif isinstance(value, ModuleType) and "." not in name:
            if self._claim(name, value):
                self._imports[f"import {value.__name__}" + f" as {name}" * (name != value.__name__)] = None
        elif _is_code(value) and is_own(value) and value.__name__ == name:
            self.name(value)
        elif self._claim(name, value):
            home = getattr(value, "__module__", None) or ""
            if _is_code(value) and not is_own(value) and getattr(sys.modules.get(home), name, None) is value:
                self._imports[f"from {home} import {name}"] = None
            else:
                self._statements.append(f"{name} = {self.expression(value)}")


class _Scope:
    """Turns values into expressions. Objects get variables, made by `steps`, so that shared ones stay shared."""

    def __init__(self, writer: _Writer, steps: list[str], weights: set[int]) -> None:
        self._name, self._steps, self._weights = writer.name, steps, weights
        self._variables: dict[int, tuple[str, Any]] = {}

    def expression(self, value: Any) -> str:
        write = self.expression
        if id(value) in self._variables:
            return self._variables[id(value)][0]
        if type(value) is float and not np.isfinite(value):
            return f'float("{value}")'
        if value is None or type(value) in (bool, int, float, str, bytes):
            return literal(value)
        if type(value) in (list, tuple, set, frozenset, torch.Size):
            items = ", ".join(map(write, value))
            if type(value) is tuple:
                return f"({items}{',' * (len(value) == 1)})"
            return f"[{items}]" if type(value) is list else f"{self._name(type(value))}([{items}])"
        if type(value) in (dict, OrderedDict):
            items = ", ".join(f"{write(key)}: {write(each)}" for key, each in value.items())
            return f"{{{items}}}" if type(value) is dict else f"{self._name(OrderedDict)}({{{items}}})"
        if _is_code(value):
            return self._name(value)
        if isinstance(value, MethodType):
            return attribute(write(value.__self__), value.__name__)
        if isinstance(value, Enum):
            return f"{write(type(value))}[{literal(value.name)}]"
        if isinstance(value, partial):
            keywords = [f"**{write(value.keywords)}"] * bool(value.keywords)
            return call(write(partial), [*map(write, (value.func, *value.args)), *keywords])
        if isinstance(value, torch.device):
            return call(write(torch.device), ['"cpu"'])
        if isinstance(value, torch.dtype):
            return f"{self._name(torch.zeros).partition('.')[0]}.{str(value).partition('.')[2]}"
        if isinstance(value, Tensor):
            return self._assign(value, self._tensor(value))
        if isinstance(value, np.ndarray | np.generic) and value.size <= _MOST_VALUES:
            return call(write(np.array), [write(value.tolist()), literal(str(value.dtype))]) + "[()]"
        return self._object(value)

    def _assign(self, value: Any, expression: str) -> str:
        variable = f"_{type(value).__name__.lower().strip('_')}{len(self._variables)}"
        self._variables[id(value)] = variable, value
        self._steps.append(f"{variable} = {expression}")
        return variable

    def _tensor(self, tensor: Tensor) -> str:
        write = self.expression
        if id(tensor) in self._weights:
            code = call(write(torch.zeros), [literal(tuple(tensor.shape)), f"dtype={write(tensor.dtype)}"])
        elif tensor.numel() <= _MOST_VALUES:
            code = call(write(torch.tensor), [write(tensor.tolist()), f"dtype={write(tensor.dtype)}"])
        else:
            raise NoSource(f"it uses a tensor of {tensor.numel():,} values that is not in its state_dict")
        is_parameter = isinstance(tensor, nn.Parameter)
        return call(write(nn.Parameter), [code], {"requires_grad": tensor.requires_grad}) if is_parameter else code

    def _object(self, value: Any) -> str:
        kind, write = type(value), self.expression
        if isinstance(value, nn.Module):
            if (arguments := _constructor_arguments(value)) is not None:
                keywords = [f"{key}={write(each)}" for key, each in arguments.items()]
                return self._assign(value, call(write(kind), keywords))
            variable = self._assign(value, f"object.__new__({write(kind)})")
            self._steps.append(f"{write(nn.Module)}.__init__({variable})")
            state = {key: each for key, each in vars(value).items() if key not in _BLANK or each}
        elif hasattr(value, "__dict__") and kind.__new__ is object.__new__:
            variable, state = self._assign(value, f"object.__new__({write(kind)})"), vars(value)
        else:
            raise NoSource(f"it holds a {kind.__name__}, which cannot be written as code")
        self._steps.append(f"vars({variable}).update({write(state)})")
        return variable


def _constructor_arguments(layer: nn.Module) -> dict[str, Any] | None:
    """Of one of torch's own layers, if they give exactly this layer."""
    if is_own(type(layer)) or any(True for _ in layer.children()):
        return None
    with suppress(Exception), torch.random.fork_rng(devices=[]):
        parameters = inspect.signature(type(layer)).parameters
        values = {name: getattr(layer, name) for name in parameters if hasattr(layer, name)}
        values |= {"bias": values["bias"] is not None} if "bias" in values else {}
        arguments = {name: each for name, each in values.items() if each != parameters[name].default}
        both = (layer, type(layer)(**arguments))
        if len({Digest(each, list(each.state_dict(keep_vars=True).values())).text for each in both}) == 1:
            return arguments
    return None


def _is_code(value: Any) -> bool:
    return inspect.isclass(value) or inspect.isfunction(value) or inspect.isbuiltin(value)


def _functions(code: Any) -> Iterator[FunctionType]:
    for member in vars(code).values() if inspect.isclass(code) else [code]:
        member = getattr(member, "__func__", None) or getattr(member, "fget", None) or member
        if isinstance(member, FunctionType) and isinstance(function := inspect.unwrap(member), FunctionType):
            yield function


def _node(code: Any, functions: list[FunctionType]) -> ast.AST:
    """Through its functions, since `inspect` cannot find a class that a notebook defines."""
    places = [(each.__code__.co_filename, each.__code__.co_firstlineno) for each in functions]
    if inspect.isclass(code):
        places.append((getattr(sys.modules.get(code.__module__), "__file__", ""), 0))
    for file, line in places:
        with suppress(SyntaxError):
            nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
            if len(found := [node for node in nodes if _defines(node, code.__name__, line)]) == 1:
                return found[0]
    raise NoSource(f"Python no longer has the source of {code.__name__}")


def _defines(node: ast.AST, name: str, line: int) -> bool:
    if isinstance(node, ast.Lambda):
        return name == "<lambda>" and node.lineno == line
    if not (isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == name):
        return False
    return not line or min(each.lineno for each in (node, *node.decorator_list)) <= line <= (node.end_lineno or 0)
