import pytest
import torch
from torch import nn

from nas_attn.attention import TYPES, create, register
from nas_attn.errors import UserError


def keeping(**given):
    module = nn.Conv2d(given["used"], given["used"], 1) if "used" in given else nn.Identity()
    module.given = given
    return module


@pytest.fixture
def made():
    yield lambda target: register("mine")(target) and create("mine", 32)
    TYPES.pop("mine", None)


@pytest.mark.parametrize(
    ("target", "given"),
    [
        (lambda skip=False: keeping(skip=skip), {"skip": False}),
        (lambda kernel_size=7: keeping(kernel=kernel_size), {"kernel": 7}),
        (lambda dim=1: keeping(axis=dim), {"axis": 1}),
        (lambda ratio=4, in_planes=64: keeping(ratio=ratio, used=in_planes), {"ratio": 4, "used": 32}),
        (lambda taps=3, n=64: keeping(taps=taps, used=n), {"taps": 3, "used": 32}),
        (lambda n=64: keeping(used=n), {"used": 32}),
        (lambda anything: keeping(used=anything), {"used": 32}),
        (lambda *, channels: keeping(used=channels), {"used": 32}),
    ],
)
def test_the_channels_go_to_the_parameter_that_takes_them(made, target, given):
    assert made(target).given == given


def test_a_required_knob_does_not_get_the_channels(made):
    with pytest.raises(UserError, match="give the others default values"):
        made(lambda kernel_size: keeping(kernel=kernel_size))


def test_a_function_of_the_map_is_a_type_with_knobs(made):
    made(lambda x, gain=2: gain * x.relu())
    assert create("mine", 4, gain=3)(torch.ones(1, 4, 2, 2)).unique().tolist() == [3]
