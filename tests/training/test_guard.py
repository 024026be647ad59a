import pytest
import torch
from torch import nn

from nas_attn.training.guards import GuardedConvolutions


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
