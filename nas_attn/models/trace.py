"""One forward pass, recorded as a graph of tensors and a tree of module calls."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, is_dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from nas_attn.errors import UserError
from nas_attn.models.evaluation import is_bare_squeeze, squeeze_within_images


@dataclass(eq=False, repr=False)
class Value:
    """A tensor computed from the input. An in-place operation makes a new value."""

    index: int
    op: str
    shape: tuple[int, ...]
    inputs: list["Value"]
    call: "Call"
    channels_last: bool = False
    slides: bool = False  # a convolution whose windows overlap
    consumers: list["Value"] = field(default_factory=list)
    relays: list["Call"] = field(default_factory=list)  # of modules that return it untouched

    @property
    def is_map(self) -> bool:
        return len(self.shape) == 4

    @property
    def is_layer(self) -> bool:
        return self.op in ("conv2d", "linear")

    @property
    def channels(self) -> int:
        return self.shape[3 if self.channels_last else 1]

    @property
    def size(self) -> tuple[int, int]:
        return (self.shape[1], self.shape[2]) if self.channels_last else (self.shape[2], self.shape[3])

    def ancestors(self, through_layers: bool = True) -> Iterator["Value"]:
        """This value and those that it was computed from."""
        seen, frontier = {self}, [self]
        while frontier:
            yield (value := frontier.pop())
            if through_layers or not value.is_layer:
                frontier += [source for source in value.inputs if source not in seen]
                seen.update(value.inputs)


@dataclass(eq=False, repr=False)
class Call:
    """One call of a module, during which the values from `start` up to `stop` were computed."""

    path: str
    module: nn.Module
    parent: "Call | None"
    start: int
    stop: int = 0
    input: Value | None = None
    output: Value | None = None
    once: bool = True
    children: list["Call"] = field(default_factory=list)

    def holds(self, value: Value) -> bool:
        return self.start <= value.index < self.stop

    def outwards(self) -> Iterator["Call"]:
        """This call and those around it, short of the whole model."""
        call = self
        while call.parent is not None:
            yield call
            call = call.parent


@dataclass
class Trace:
    root: Call
    values: list[Value]
    outputs: list[tuple[str, Value | None]]
    """Each tensor that the model returned, by its dotted keys or positions."""
    calls: list[Call]
    squeezes: bool
    """Whether it calls `squeeze()` in a way that would remove the axis of a batch of one."""
    drops: bool
    """Whether any dropout was active."""

    def within(self, call: Call) -> list[Value]:
        return self.values[call.start : call.stop]


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients; every submodule gets its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        for module, training in modes:
            module.training = training


def trace(model: nn.Module, example: Tensor, training: bool = False) -> Trace:
    """With `training`, take the paths that the model takes then, but leave its statistics alone."""
    for path, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            raise UserError(
                f"{f'the module {path!r}' if path else 'the model'} is compiled with TorchScript, so attention cannot "
                "be put into it; build it without torch.jit.script, torch.jit.trace or torch.jit.load"
            )
    recorder = _Recorder(model)
    with ExitStack() as stack:
        stack.enter_context(evaluating(model))
        for module in model.modules():
            if training:
                module.training = not isinstance(module, _NormBase)
            if module is not model:
                stack.enter_context(module.register_forward_pre_hook(recorder.enter))
                stack.enter_context(module.register_forward_hook(recorder.leave))
        images = example[:1].clone()
        recorder.record(images, "input", [])
        with recorder:
            output = model(images)
    outputs = [(name, recorder.value_of(tensor)) for name, tensor in named_tensors(output)]
    root = recorder.current
    root.stop, root.output = len(recorder.values), outputs[0][1] if outputs else None
    uses = Counter(call.module for call in recorder.calls)
    for call in recorder.calls:
        call.once = uses[call.module] == 1
    return Trace(root, recorder.values, outputs, recorder.calls, recorder.squeezes, recorder.drops)


def named_tensors(nested: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(nested, Tensor):
        yield name, nested
        return
    if hasattr(nested, "_asdict"):
        nested = nested._asdict()
    elif is_dataclass(nested) and not isinstance(nested, dict):
        nested = {key: getattr(nested, key) for key in nested.__dataclass_fields__}
    if isinstance(nested, list | tuple | dict):
        for key, item in nested.items() if isinstance(nested, dict) else enumerate(nested):
            yield from named_tensors(item, f"{name}.{key}" if name else str(key))


def tensors_in(nested: object) -> Iterator[Tensor]:
    return (tensor for _, tensor in named_tensors(nested))


class _Recorder(TorchFunctionMode):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.paths = {module: path for path, module in model.named_modules()}
        self.current = Call("", model, None, start=0)
        self.calls: list[Call] = []
        self.values: list[Value] = []
        self.latest = WeakIdKeyDictionary()
        self.squeezes = self.drops = False

    def value_of(self, tensor: object) -> Value | None:
        return self.latest.get(tensor) if isinstance(tensor, Tensor) else None

    def enter(self, module: nn.Module, args: tuple[Any, ...]) -> None:
        call = Call(self.paths[module], module, self.current, start=len(self.values))
        call.input = self.value_of(args[0]) if args else None
        self.current.children.append(call)
        self.calls.append(call)
        self.current = call

    def leave(self, module: nn.Module, args: tuple[Any, ...], output: object) -> None:
        call = self.current
        assert call.parent is not None
        call.stop, call.output, self.current = len(self.values), self.value_of(output), call.parent
        if call.output and call.output is call.input:
            call.output.relays.append(call)

    def record(self, tensor: Tensor, op: str, inputs: list[Value]) -> Value:
        value = self.latest[tensor] = Value(len(self.values), op, tuple(tensor.shape), inputs, self.current)
        self.values.append(value)
        for source in inputs:
            source.consumers.append(value)
        return value

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        inputs = list(dict.fromkeys(filter(None, map(self.value_of, tensors_in((args, kwargs))))))
        name = getattr(func, "__name__", "")
        if inputs and is_bare_squeeze(name, args, kwargs):
            self.squeezes, func = True, squeeze_within_images
        self.drops |= "dropout" in name and bool(kwargs.get("training", kwargs.get("train", args[2:3] == (True,))))
        result, op = func(*args, **kwargs), name.strip("_")
        for tensor in tensors_in(args[0] if op == "setitem" else result) if inputs else ():
            value = self.record(tensor, op, inputs)
            value.channels_last = value.is_map and _is_channels_last(value, args, kwargs)
            value.slides = op == "conv2d" and _slides(*args, **kwargs)
        return result


def _is_channels_last(value: Value, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if value.is_layer:
        return value.op == "linear"
    source = value.inputs[0]
    if value.op == "permute" and source.is_map:
        order = kwargs.get("dims") or (args[1] if len(args) == 2 else args[1:])
        return order[3] % 4 == (3 if source.channels_last else 1)
    return source.channels_last


def _slides(input: Tensor, weight: Tensor, bias: object = None, stride: Any = 1, *rest: object, **more: object) -> bool:
    return max(weight.shape[2:]) > (stride if isinstance(stride, int) else max(stride))
