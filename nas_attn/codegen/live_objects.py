"""What a live Python object is made of: which of its code is the user's, and a digest of all that it does."""

import hashlib
import inspect
import sys
from collections.abc import Collection, Iterator
from dis import get_instructions
from functools import cache
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nas_attn import usercode

_NOT_BEHAVIOUR = {"__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "__slotnames__", "_abc_impl"}
_is_library = cache(usercode.is_library)


def is_own(code: Any) -> bool:
    """Whether a module, class or function is the user's, as opposed to one that any machine can import."""
    name = code.__name__ if isinstance(code, ModuleType) else getattr(code, "__module__", None) or "__main__"
    if name == "__main__":
        return True
    return not _is_library(name) and str(getattr(sys.modules.get(name), "__file__", ".py")).endswith(".py")


def surroundings(function: FunctionType) -> dict[str, Any]:
    """The variables of enclosing functions and the globals that it reads."""
    found = {name: function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    return found


def _names(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
        yield from _names(inner)


class Digest:
    """Equal for objects with the same code and values, in whichever process, file or notebook cell they were made.

    The tensors in `unread` count by their shape alone.
    """

    def __init__(self, value: Any, unread: Collection[Tensor] = ()) -> None:
        self.own_modules: set[ModuleType] = set()
        self._unread = set(map(id, unread))
        self.text = hashlib.sha256(ascii(list(self._atoms(value))).encode()).hexdigest()[:16]

    def _atoms(self, root: Any) -> Iterator[Any]:
        seen: dict[int, tuple[int, Any]] = {}
        pending = [root]
        while pending:
            value = pending.pop()
            if value is None or value is ... or type(value) in (bool, int, float, complex, str, bytes):
                yield value
            elif type(value) in (tuple, list):
                yield type(value).__name__, len(value)
                pending += value
            elif id(value) in seen:
                yield "again", seen[id(value)][0]
            else:
                seen[id(value)] = len(seen), value  # kept, so that its id is not used again
                pending.append(self._parts(value))

    def _parts(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, set | frozenset):
            return sorted(Digest(item).text for item in value)
        if type(value) in (dict, MappingProxyType):
            return list(value.items())
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames
        if isinstance(value, ModuleType | FunctionType) or inspect.isclass(value):
            return self._code(value)
        if isinstance(value, staticmethod | classmethod):
            return value.__func__
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, nn.Module):
            # A hook's key counts all the hooks that the process has made.
            state = {key: list(each.values()) if "hook" in key and each else each for key, each in _state(value)}
            return type(value), state
        try:
            reduced = value.__reduce_ex__(4)
        except TypeError:
            return type(value)
        return reduced if isinstance(reduced, str) else [list(e) if isinstance(e, Iterator) else e for e in reduced]

    def _tensor(self, tensor: Tensor) -> Any:
        if nn.parameter.is_lazy(tensor):
            return "lazy"
        facts = str(tensor.dtype), tuple(tensor.shape), tensor.requires_grad
        if id(tensor) in self._unread:
            return facts
        return facts, tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()

    def _code(self, code: Any) -> Any:
        if not is_own(code):
            return getattr(code, "__module__", ""), getattr(code, "__qualname__", code.__name__)
        self.own_modules.update(filter(None, [code if inspect.ismodule(code) else sys.modules.get(code.__module__)]))
        if isinstance(code, FunctionType):
            return code.__code__, code.__defaults__, code.__kwdefaults__, surroundings(code)
        if inspect.ismodule(code):
            return {name: each for name, each in vars(code).items() if not name.startswith("__")}
        return code.__bases__, {name: each for name, each in vars(code).items() if name not in _NOT_BEHAVIOUR}


def _state(module: nn.Module) -> Iterator[tuple[str, Any]]:
    for key, value in vars(module).items():
        if key != "training" and ("hook" not in key or isinstance(value, dict)):
            yield key, value
