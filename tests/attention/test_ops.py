"""The eager shortcuts against PyTorch's own operations, in any memory layout."""

import inspect
import sys
from collections import defaultdict

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

from nas_attn.attention import TYPES, convolution, create, ops
from nas_attn.attention.convolution import ThinConv2d

quick = settings(derandomize=True, deadline=None, max_examples=80)
OPERATIONS = {
    name: each for home in (ops, convolution) for name, each in vars(home).items() if hasattr(each, "__wrapped__")
}


@st.composite
def maps(draw, widths=(1, 2, 5, 8, 70)):
    shape = [draw(st.integers(1, 3)), draw(st.sampled_from(widths)), draw(st.integers(1, 6)), draw(st.integers(1, 6))]
    order, step = draw(st.permutations(range(4))), draw(st.sampled_from([1, 2]))
    stored = torch.randn([shape[axis] for axis in order], dtype=torch.float64).repeat_interleave(step, 3)
    return ops.unpermute(stored[..., ::step], order).requires_grad_()


def assert_same(ours, theirs, *inputs):
    torch.testing.assert_close(*((y, torch.autograd.grad(y.sin().sum(), inputs)) for y in (ours, theirs)))


@pytest.fixture(scope="module")
def calls():
    """The arguments that the built-in types give to each operation."""
    seen = defaultdict(list)

    def recording(name):
        def record(*args, **kwargs):
            seen[name].append((args, kwargs))
            return OPERATIONS[name](*args, **kwargs)

        return record

    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as patch:
        for module in [each for name, each in sys.modules.items() if name.startswith("nas_attn.attention.")]:
            for name in OPERATIONS.keys() & vars(module).keys():
                patch.setattr(module, name, recording(name))
        for kind, knobs in [(kind, {}) for kind in TYPES] + [("ge", {"variant": "theta"})]:
            for channels, layout in [(20, torch.channels_last), (72, torch.contiguous_format)]:
                x = torch.randn(3, channels, 5, 7, dtype=torch.float64).contiguous(memory_format=layout)
                create(kind, channels, size=(5, 7), **knobs).double()(x.requires_grad_())
    return seen


@pytest.mark.parametrize("name", OPERATIONS)
def test_every_fast_path_equals_its_plain_formula(name, calls, monkeypatch):
    def step(operation, args, kwargs):
        # Noise breaks ties between maxima, whose gradient may go to either.
        torch.manual_seed(0)
        args = [each.detach() + torch.rand_like(each) if torch.is_tensor(each) else each for each in args]
        inputs = [each.requires_grad_() for each in args if torch.is_tensor(each)]
        inputs += [weight for each in args if isinstance(each, nn.Module) for weight in each.parameters()]
        y = operation(*args, **kwargs)
        y = y if torch.is_tensor(y) else torch.stack(y)
        # A mask is equal to itself broadcast.
        y = y.expand_as(args[1]) if name in ("spread", "per_channel", "per_pixel") else y
        return y, torch.autograd.grad(y.sin().sum(), inputs, materialize_grads=True)

    assert calls[name], "no built-in type calls it"
    fast = [step(OPERATIONS[name], *call) for call in calls[name]]
    monkeypatch.setattr(ops, "is_eager", lambda x: False)
    torch.testing.assert_close(fast, [step(inspect.unwrap(OPERATIONS[name]), *call) for call in calls[name]])


def test_operations_take_keywords():
    x = torch.randn(2, 3, 4, 5)
    assert torch.equal(ops.max_along(dim=2, x=x), x.amax(2, keepdim=True))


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


@settings(quick, max_examples=250)
@given(
    st.sampled_from(
        [(2, 1, 1), (2, 2, 1), (4, 4, 4), (16, 4, 4), (16, 16, 16), (24, 24, 8), (64, 64, 32), (40, 40, 2)]
    ),
    st.sampled_from(
        [(3, 1, 1), (3, 1, 2), (3, 1, 4), (3, 2, 1), (3, 2, 2), (5, 1, 1), (7, 1, 1), (9, 1, 1), (9, 2, 1)]
    ),
    st.sampled_from([(5, 1), (2, 2), (4, 4), (7, 6), (7, 14), (9, 32), (3, 56)]),
    st.booleans(),
    st.sampled_from([1, 3, 16]),
    st.sampled_from([torch.bfloat16, torch.float32]),
)
@example((16, 16, 16), (3, 1, 2), (14, 32), False, 3, torch.bfloat16)
@example((20, 5, 1), (3, 1, 3), (16, 112), False, 3, torch.bfloat16)
@example((40, 40, 1), (5, 2, 1), (1, 1), False, 3, torch.bfloat16)
@example((128, 1, 1), (9, 1, 1), (2, 2), False, 3, torch.bfloat16)
@example((8, 16, 1), (1, 2, 1), (6, 14), False, 3, torch.bfloat16)
@example((24, 24, 8), (3, 1, 2), (6, 56), True, 3, torch.bfloat16)
def test_thin_convolution_has_sound_gradients_in_the_types_that_train(widths, window, size, bias, batch, dtype):
    (inputs, outputs, groups), (kernel, stride, dilation) = widths, window
    conv = ThinConv2d(inputs, outputs, kernel, stride, groups, dilation, bias).to(memory_format=torch.channels_last)
    x = torch.randn(batch, inputs, *size).contiguous(memory_format=torch.channels_last).requires_grad_()
    expected = nn.Conv2d.forward(conv, x)
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        y = conv(x.to(dtype))
    gradient = torch.randn_like(y)
    ours, exact = (
        [each, *torch.autograd.grad(each, [x, conv.weight], gradient.to(each.dtype))] for each in (y, expected)
    )
    assert y.dtype == dtype
    assert all(
        (a - b).norm() < (0.03 if dtype == torch.bfloat16 else 1e-4) * b.norm()
        for a, b in zip(ours, exact, strict=True)
    )


def test_means_do_not_overflow_in_float16():
    x = torch.full((1, 2, 64, 64), 2000.0, dtype=torch.float16)
    assert ops.spatial_mean(x).eq(2000).all() and ops.mean_along(x, 3).eq(2000).all()
