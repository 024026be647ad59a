import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from nas_attn.models.cost import count


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    "module",
    [
        nn.Conv2d(16, 8, 3, padding="same", groups=2),
        nn.Conv2d(16, 8, 3, stride=2),
        nn.ConvTranspose2d(16, 4, 2, stride=2),
        nn.Linear(8, 5),
        Applying(lambda x: x[0, 0] @ x),
        Applying(lambda x: torch.einsum("bchw,bdhw->bcd", x, x)),
        Applying(lambda x: torch.einsum("...hw,...wk->...hk", x, x)),
        Applying(lambda x: F.scaled_dot_product_attention(x, x, x)),
    ],
)
def test_macs_agree_with_torchs_own_counter(module):
    cost = count(module, torch.randn(3, 16, 8, 8))
    with FlopCounterMode(display=False) as counter:
        module.to("meta")(torch.randn(1, 16, 8, 8, device="meta"))
    assert (2 * cost.macs, cost.uncounted) == (counter.get_total_flops(), ())


def test_attention_without_weights_is_not_free():
    cost = count(Applying(lambda x: x * x.mean((2, 3), keepdim=True).sigmoid()), torch.randn(1, 16, 8, 8))
    assert (cost.macs, cost.other_ops) == (0, 1024 + 16 + 1024)


def test_work_that_is_thrown_away_is_not_counted_but_work_on_a_view_is():
    def forward(x):
        x.sigmoid()
        y = x + 1
        y[:, :2].mul_(2)
        return y

    assert count(Applying(forward), torch.randn(1, 8)).other_ops == 8 + 2


def test_the_products_inside_a_transformer_layer_are_counted():
    cost = count(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), torch.randn(1, 5, 8))
    assert (cost.macs, cost.uncounted) == (5 * (4 * 8 * 8 + 2 * 8 * 16 + 2 * 5 * 8), ())


def test_an_unknown_operation_is_named():
    assert count(Applying(torch.erfinv), torch.rand(1, 4)).uncounted == ("aten::erfinv",)


def test_counting_leaves_batch_statistics_alone():
    layer = nn.BatchNorm2d(4)
    count(layer, torch.randn(2, 4, 3, 3) + 5)
    assert layer.training
    assert not layer.running_mean.any()
