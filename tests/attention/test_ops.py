"""The eager shortcuts against PyTorch's own operations, in any memory layout."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from nas_attn.attention import ops
from nas_attn.attention.convolution import ThinConv2d

quick = settings(derandomize=True, deadline=None, max_examples=80)


@st.composite
def maps(draw, widths=(1, 2, 5, 8, 70)):
    shape = [draw(st.integers(1, 3)), draw(st.sampled_from(widths)), draw(st.integers(1, 6)), draw(st.integers(1, 6))]
    order, step = draw(st.permutations(range(4))), draw(st.sampled_from([1, 2]))
    stored = torch.randn([shape[axis] for axis in order], dtype=torch.float64).repeat_interleave(step, 3)
    return ops.unpermute(stored[..., ::step], order).requires_grad_()


def assert_same(ours, theirs, *inputs):
    torch.testing.assert_close(*((y, torch.autograd.grad(y.sin().sum(), inputs)) for y in (ours, theirs)))


@quick
@given(maps(), st.integers(1, 3))
def test_pooling(x, dim):
    assert_same(ops.max_along(x, dim), x.amax(dim, keepdim=True), x)
    assert_same(ops.mean_along(x, dim), x.mean(dim, keepdim=True), x)
    assert_same(ops.spatial_max(x), x.amax((2, 3)), x)
    assert_same(ops.spatial_mean(x), x.mean((2, 3)), x)


@quick
@given(maps(), st.sets(st.integers(0, 3)))
def test_spreading_a_mask(x, dims):
    shape = [1 if dim in dims else length for dim, length in enumerate(x.shape)]
    mask = torch.randn(shape, dtype=x.dtype, requires_grad=True)
    assert_same(x * ops.spread(mask, x), x * mask, x, mask)


@quick
@given(
    maps(widths=(2, 4, 8)),
    st.sampled_from([1, 4, 8]),
    st.sampled_from([1, 3, 5, 9]),
    st.sampled_from([(1, 1), (1, 1), (2, 1), (1, 2)]),
    st.sampled_from([1, 2, 4, 8]),
    st.booleans(),
)
def test_thin_convolution(x, outputs, kernel, stride_and_dilation, groups, bias):
    stride, dilation = stride_and_dilation
    conv = ThinConv2d(x.shape[1], outputs, kernel, stride, groups, dilation, bias).double()
    assert_same(conv(x), nn.Conv2d.forward(conv, x), x, *conv.parameters())


def test_strided_depthwise_convolution_in_bf16():
    conv, x = ThinConv2d(8, 8, 3, stride=2, groups=8, bias=True), torch.randn(2, 8, 7, 6).bfloat16().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        results = [(y, torch.autograd.grad(y.sum(), x)) for y in (conv(x), nn.Conv2d.forward(conv, x))]
    torch.testing.assert_close(*results, atol=0.02, rtol=0.02)


def test_means_do_not_overflow_in_float16():
    x = torch.full((1, 2, 64, 64), 2000.0, dtype=torch.float16)
    assert ops.spatial_mean(x).eq(2000).all() and ops.mean_along(x, 3).eq(2000).all()
