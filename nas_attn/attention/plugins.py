"""How a user's class or function becomes a module for some number of channels."""

import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from nas_attn.attention.table import AttentionType
from nas_attn.errors import UserError

_CHANNELS = re.compile(r"((in|input|gate|n|num|nb)_?)?(channels?|chans?|chs?|planes|dim|features|feats?|c)(_?in|1)?")
_NOT_CHANNELS = re.compile(r".*(kernel|reduction|ratio|groups|heads|lambda).*|k|k_?size|size|stride")
_PROBED_CHANNELS = (48, 80)


class Formula(nn.Module):
    """A function of the feature map, as a module."""

    def __init__(self, function: Callable[..., Tensor], /, **knobs: Any) -> None:
        super().__init__()
        self.function, self.knobs = function, knobs

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x, **self.knobs)


@dataclass(frozen=True)
class PlugIn(AttentionType):
    """Its `module` is a class, a function that returns a module, or, if `is_formula`, a function of the map."""

    module: Any
    built_in: bool = False
    channels: str | None = None
    """The parameter that takes the number of channels."""
    is_formula: bool = False
    is_from_file: bool = False
    """Whether one of a study's files registered it, as opposed to the caller's own process."""

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        named = _named(self.module)[self.is_formula :]
        return {each.name: each for each in named if each.name != self.channels and each.kind != each.POSITIONAL_ONLY}

    def inputs(self, channels: int) -> tuple[list[int], dict[str, int]]:
        """The positional and keyword arguments that give it the number of channels."""
        if self.channels is None:
            return [], {}
        first = _named(self.module)[0]
        is_positional = first.name == self.channels and first.kind != first.KEYWORD_ONLY
        return ([channels], {}) if is_positional else ([], {self.channels: channels})

    def build(self, channels: int, arguments: dict[str, Any]) -> nn.Module:
        if self.is_formula:
            return Formula(self.module, **arguments)
        positional, keywords = self.inputs(channels)
        module = self.module(*positional, **keywords, **arguments)
        if not isinstance(module, nn.Module):
            raise ValueError(f"the function must return a torch.nn.Module, not {type(module).__name__}")
        return module


def calling_convention(name: str, target: Any) -> dict[str, Any]:
    """The fields of its `PlugIn` that say how to call it. Where parameters' names do not tell, it is tried out."""
    parameters = _named(target)
    required = [each.name for each in parameters if each.default is each.empty]
    first = parameters[0].name if parameters else ""
    named = [each.name for each in parameters if _CHANNELS.fullmatch(each.name.lower()) and _may_be_count(each)]
    if first in required:
        if not inspect.isclass(target) and first not in named and _works(target, is_formula=True):
            return {"is_formula": True}
        if _may_be_count(parameters[0]):
            return {"channels": first}
    if first in named or (named and named[0] in required):
        return {"channels": named[0]}
    for convention in _conventions(parameters):
        if _works(target, **convention):
            return convention
    # Some modules run only on the channels or the map that they are made for.
    if parameters and _may_be_count(parameters[0]):
        return {"channels": first}
    raise UserError(
        f"{name}: call the parameter that takes the number of channels `channels`, as in "
        "`def __init__(self, channels, ...)`, and give the others default values. Without one, it must run on any map"
    )


def _conventions(parameters: list[inspect.Parameter]) -> Iterator[dict[str, Any]]:
    yield {}
    yield from ({"channels": each.name} for each in parameters if _may_be_count(each))


def _may_be_count(parameter: inspect.Parameter) -> bool:
    default = parameter.default
    if _NOT_CHANNELS.fullmatch(parameter.name.lower()):
        return False
    # `dim=1` is an axis.
    return default is parameter.empty or default is None or (type(default) is int and default > 1)


def _named(target: Any) -> list[inspect.Parameter]:
    parameters = inspect.signature(target).parameters.values()
    return [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def _works(target: Any, **convention: Any) -> bool:
    entry = PlugIn(target, "", "", **convention)
    arguments = {"size": (8, 8)} if "size" in entry.parameters else {}
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            maps = (torch.randn(2, channels, 8, 8) for channels in _PROBED_CHANNELS)
            return all(entry.build(x.shape[1], arguments).eval()(x).shape == x.shape for x in maps)
    except Exception:  # a wrong guess can fail in any way
        return False
