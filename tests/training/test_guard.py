import copy
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from nas_attn.training.guards import GuardedConvolutions
from nas_attn.training.optimizer import stepping


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("layer", "size"),
    [
        (nn.Conv2d(8, 8, 3, padding=4, dilation=4), (40, 40)),
        (nn.Conv2d(8, 8, 3, padding="same", dilation=2), (9, 33)),
        (nn.Conv2d(8, 8, (2, 3), padding="same"), (5, 6)),
        (nn.Conv2d(8, 8, 3, padding="valid"), (5, 6)),
        (nn.Conv2d(8, 16, 3, stride=2, padding=1), (1, 1)),
        (nn.Conv2d(8, 16, 1, stride=2), (6, 14)),
        (nn.Conv2d(8, 16, 1, stride=2, padding=1), (6, 14)),
        (nn.Conv2d(8, 8, 3, stride=2, padding=1, groups=8), (8, 8)),
    ],
    ids=str,
)
def test_a_foreign_convolution_gets_right_gradients_in_bfloat16(layer, size):
    images = torch.randn(4, 8, *size, generator=torch.Generator().manual_seed(0)).double().requires_grad_()
    exact = layer.double()(images)
    expected = torch.autograd.grad(exact.square().sum(), layer.weight)[0].float()
    layer.float().to(memory_format=torch.channels_last)
    with torch.autocast("cpu"), GuardedConvolutions():
        output = layer(images.float().contiguous(memory_format=torch.channels_last))
    output.float().square().sum().backward()
    assert output.shape == exact.shape
    assert (layer.weight.grad - expected).norm() < 0.03 * expected.norm()


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.sampled_from([(3, 3), (1, 7), (2, 2), (5, 3)]),
    st.sampled_from([(1, 1), (2, 2), (1, 2)]),
    st.sampled_from([(1, 1), (2, 3), (4, 4)]),
    st.sampled_from([torch.channels_last, torch.contiguous_format]),
    st.booleans(),
)
def test_a_wide_convolution_on_a_small_map_is_an_equal_matrix_product(kernel, stride, size, layout, bias):
    conv = nn.Conv2d(128, 24, kernel, stride, (kernel[0] // 2, kernel[1] // 2), bias=bias).to(memory_format=layout)
    x = torch.randn(2, 128, *size).to(memory_format=layout).requires_grad_()
    with GuardedConvolutions():
        y = conv(x)
    assert "Convolution" not in y.grad_fn.name() and y.is_contiguous(memory_format=layout)
    ours, theirs = (
        [z, *torch.autograd.grad(z.sin().sum(), [x, *conv.parameters()])] for z in (y.relu_(), conv(x).relu())
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.Adam, partial(torch.optim.SGD, momentum=0.9)])
def test_fused_steps_copy_no_gradient_and_give_the_same_weights(kind):
    plain = nn.Conv2d(256, 256, 3).to(memory_format=torch.channels_last)
    ours, x, copies = copy.deepcopy(plain), torch.randn(2, 256, 3, 3), []
    for model, mode in ((plain, nullcontext()), (ours, stepping(ours))):
        optimizer = kind(model.parameters(), fused=True)
        for _ in range(3):
            model(x).square().sum().backward()
            with torch.profiler.profile() as profile, mode:
                optimizer.step()
        copies.append(sum(event.name == "aten::clone" for event in profile.events()))
    assert copies[1] == 0 and torch.equal(ours.weight, plain.weight)
