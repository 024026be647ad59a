"""What a network costs before it is trained.

`macs` counts the multiply-accumulates of convolutions, linear layers and matrix products for one image, as papers
do. `other_ops` counts the rest, one per element, so that attention without weights does not look free.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from nas_attn.models.trace import evaluating

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # fvcore calls the deprecated torch.jit.script as it is imported
    from fvcore.nn import FlopCountAnalysis
    from fvcore.nn.jit_handles import get_shape

Handle = Callable[[list[Any], list[Any]], int]


@dataclass(frozen=True)
class Cost:
    params: int
    macs: int
    other_ops: int
    uncounted: tuple[str, ...] = ()
    """Operations that this module has no rule for."""


def _elements(value: Any) -> int:
    return math.prod(get_shape(value) or ())


def _convolution(inputs: list[Any], outputs: list[Any]) -> int:
    transposed = len(inputs) > 7 and inputs[6].toIValue()
    return _elements(inputs[0] if transposed else outputs[0]) * math.prod(get_shape(inputs[1])[1:])


def _product(left: int) -> Handle:
    return lambda inputs, outputs: _elements(outputs[0]) * get_shape(inputs[left])[-1]


def _einsum(inputs: list[Any], outputs: list[Any]) -> int:
    terms = inputs[0].toIValue().replace(" ", "").split("->")[0].split(",")
    sizes: dict[str, int] = {}
    for term, operand in zip(terms, inputs[1].node().inputs(), strict=True):
        shape = get_shape(operand)
        unnamed = len(shape) - len(term.replace("...", ""))
        for axis, size in zip(term.replace("...", "0123456789"[:unnamed][::-1]), shape, strict=True):
            sizes[axis] = max(size, sizes.get(axis, 1))
    return math.prod(sizes.values())


def _dot_product_attention(inputs: list[Any], outputs: list[Any]) -> int:
    return (_elements(inputs[0]) + _elements(outputs[0])) * get_shape(inputs[1])[-2]


_PRODUCTS: dict[str, Handle] = {
    **dict.fromkeys(["_convolution", "_convolution_mode"], _convolution),
    **dict.fromkeys(["linear", "matmul", "mm", "bmm", "mv"], _product(0)),
    **dict.fromkeys(["addmm", "baddbmm"], _product(1)),
    "einsum": _einsum,
    "scaled_dot_product_attention": _dot_product_attention,
}
_PER_OUTPUT = """
    add sub rsub mul div neg abs pow square sqrt rsqrt reciprocal exp log lerp addcmul maximum minimum where
    masked_fill clamp clamp_min clamp_max gt ge lt le eq ne relu relu6 leaky_relu prelu elu gelu silu mish sigmoid
    tanh softplus hardtanh hardswish hardsigmoid softmax log_softmax batch_norm group_norm layer_norm instance_norm
    log2 upsample_nearest2d upsample_bilinear2d _upsample_nearest_exact2d cumsum
"""
_PER_INPUT = """
    mean sum var var_mean std amax amin max min argmax linalg_vector_norm linalg_norm norm topk sort argsort
    max_pool2d avg_pool2d adaptive_avg_pool2d adaptive_max_pool2d
"""
_FREE = """
    Int ScalarImplicit size numel floor_divide remainder __and__ __or__ view view_as reshape flatten unflatten permute
    transpose t movedim swapaxes squeeze unsqueeze expand expand_as repeat repeat_interleave contiguous clone to type_as
    detach alias copy cat stack split split_with_sizes chunk unbind slice select narrow index index_select gather
    scatter flip roll pad constant_pad_nd channel_shuffle pixel_shuffle pixel_unshuffle unfold im2col dropout
    feature_dropout zeros ones full empty eye arange zeros_like ones_like full_like empty_like new_zeros new_ones
    new_full meshgrid fill diag lift_fresh mT
"""
_RULES: dict[str, Handle] = {
    **_PRODUCTS,
    **dict.fromkeys(_PER_OUTPUT.split(), lambda inputs, outputs: _elements(outputs[0])),
    **dict.fromkeys(_PER_INPUT.split(), lambda inputs, outputs: _elements(inputs[0])),
    **dict.fromkeys(_FREE.split(), lambda inputs, outputs: 0),
}
_HANDLES = {f"aten::{op}{in_place}": rule for op, rule in _RULES.items() for in_place in ("", "_")}


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def count(module: nn.Module, example: Tensor) -> Cost:
    """The cost of `module` on the first image of `example`, in evaluation mode."""
    analysis = FlopCountAnalysis(module, example[:1]).clear_op_handles().set_op_handle(**_HANDLES)
    analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False).tracer_warnings("none")
    with evaluating(module), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        counts = analysis.by_operator()
    macs = sum(number for op, number in counts.items() if op in _PRODUCTS)
    uncounted = tuple(sorted(analysis.unsupported_ops()))
    return Cost(count_parameters(module), int(macs), int(sum(counts.values()) - macs), uncounted)
