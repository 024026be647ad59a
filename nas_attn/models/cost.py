"""What a network costs before it is trained.

`macs` counts the multiply-accumulates of convolutions, linear layers and matrix products for one image, as papers
do. `other_ops` counts the rest, one per element, so that attention without weights does not look free.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from nas_attn.models.trace import evaluating, tensors_in

type Rule = Callable[[Sequence[Any], Tensor], int]
"""From an operation's arguments and its first result to its count."""


@dataclass(frozen=True)
class Cost:
    params: int
    macs: int
    other_ops: int
    uncounted: tuple[str, ...] = ()
    """Operations that this module has no rule for."""


def _convolution(arguments: Sequence[Any], result: Tensor) -> int:
    return result.numel() * arguments[1][0].numel()


def _transposed_convolution(arguments: Sequence[Any], result: Tensor) -> int:
    return _convolution(arguments, arguments[0])


def _product(left: int) -> Rule:
    return lambda arguments, result: result.numel() * arguments[left].shape[-1]


def _einsum(arguments: Sequence[Any], result: Tensor) -> int:
    terms = arguments[0].replace(" ", "").split("->")[0].split(",")
    sizes: dict[str, int] = {}
    for term, operand in zip(terms, arguments[1], strict=True):
        unnamed = operand.dim() - len(term.replace("...", ""))
        for axis, size in zip(term.replace("...", "0123456789"[:unnamed][::-1]), operand.shape, strict=True):
            sizes[axis] = max(size, sizes.get(axis, 1))
    return math.prod(sizes.values())


def _dot_product_attention(arguments: Sequence[Any], result: Tensor) -> int:
    return (arguments[0].numel() + result.numel()) * arguments[1].shape[-2]


_PRODUCTS: dict[str, Rule] = {
    **{f"conv{axes}d": _convolution for axes in (1, 2, 3)},
    **{f"conv_transpose{axes}d": _transposed_convolution for axes in (1, 2, 3)},
    **dict.fromkeys(["linear", "matmul", "mm", "bmm", "mv"], _product(0)),
    **dict.fromkeys(["addmm", "baddbmm"], _product(1)),
    "einsum": _einsum,
    "scaled_dot_product_attention": _dot_product_attention,
}
_PER_OUTPUT = """
    add sub rsub mul div neg abs pow square sqrt rsqrt reciprocal exp log lerp addcmul maximum minimum where
    masked_fill clamp clamp_min clamp_max gt ge lt le eq ne relu relu6 leaky_relu prelu elu gelu silu mish sigmoid
    tanh softplus hardtanh hardswish hardsigmoid softmax log_softmax batch_norm group_norm layer_norm instance_norm
    log2 floor ceil upsample_nearest2d upsample_bilinear2d _upsample_nearest_exact2d cumsum
"""
_PER_INPUT = """
    mean sum var var_mean std amax amin max min argmax linalg_vector_norm linalg_norm norm topk sort argsort
    max_pool2d avg_pool2d adaptive_avg_pool2d adaptive_max_pool2d
"""
_FREE = """
    floor_divide remainder __and__ __or__ view view_as reshape flatten unflatten permute
    transpose t movedim swapaxes squeeze unsqueeze expand expand_as repeat repeat_interleave contiguous clone to type_as
    detach alias copy cat stack split split_with_sizes chunk unbind slice select narrow index index_select gather
    scatter flip roll pad constant_pad_nd channel_shuffle pixel_shuffle pixel_unshuffle unfold im2col dropout
    feature_dropout zeros ones full empty eye arange zeros_like ones_like full_like empty_like new_zeros new_ones
    new_full meshgrid index_put fill diag lift_fresh mT
"""
_RULES: dict[str, Rule] = {
    **_PRODUCTS,
    **dict.fromkeys(_PER_OUTPUT.split(), lambda arguments, result: result.numel()),
    **dict.fromkeys(_PER_INPUT.split(), lambda arguments, result: arguments[0].numel()),
    **dict.fromkeys(_FREE.split(), lambda arguments, result: 0),
}
_RULES = {f"aten::{name}{in_place}": rule for name, rule in _RULES.items() for in_place in ("", "_")}


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def count(module: nn.Module, example: Tensor) -> Cost:
    """The cost of `module` on the first image of `example`, in evaluation mode."""
    recorder = _Recorder()
    with ExitStack() as stack:
        stack.enter_context(evaluating(module))
        if hasattr(module, "is_counted"):  # it then leaves out what papers do not count
            stack.callback(setattr, module, "is_counted", False)
            module.is_counted = True  # type: ignore[assignment]
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)  # one kernel would hide all its products
        # Autograd would split operations into parts that differ between versions of torch.
        with torch._C._AutoDispatchBelowAutograd(), recorder:
            output = module(example[:1].clone())
    steps = recorder.leading_to(output)
    macs = sum(step.count or 0 for step in steps if step.name.removeprefix("aten::") in _PRODUCTS)
    uncounted = tuple(sorted({step.name for step in steps if step.count is None}))
    return Cost(count_parameters(module), macs, sum(step.count or 0 for step in steps) - macs, uncounted)


@dataclass(frozen=True, eq=False)
class _Step:
    name: str
    count: int | None
    sources: list["_Step"]


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        # By storage, which views share. As a key it stays alive, so no other takes its place.
        self._writers: dict[torch.UntypedStorage, _Step] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and importing the compiler takes a second or two

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result, name = func(*args, **(kwargs or {})), func.name().partition(".")[0]
        if written := list(tensors_in(result)):
            rule = _RULES.get(name)
            step = _Step(name, rule(args, written[0]) if rule else None, self._behind((args, kwargs)))
            for tensor in written:
                self._writers[tensor.untyped_storage()] = step
        return result

    def leading_to(self, output: object) -> set[_Step]:
        """Work whose result is thrown away is not counted, since an exported graph drops it."""
        found: set[_Step] = set()
        frontier = self._behind(output)
        while frontier:
            if (step := frontier.pop()) not in found:
                found.add(step)
                frontier += step.sources
        return found

    def _behind(self, nested: object) -> list[_Step]:
        return [step for tensor in tensors_in(nested) if (step := self._writers.get(tensor.untyped_storage()))]
