import csv
import re

import pytest
import torch

from nas_attn.models import mobilenet, resnet, upanet
from nas_attn.models.cost import count, count_parameters

BACKBONES = resnet.BACKBONES | mobilenet.BACKBONES | upanet.BACKBONES


def parameters(name, **knobs):
    with torch.device("meta"):
        return count_parameters(BACKBONES[name](**knobs))


@pytest.mark.parametrize(
    "name, knobs, expected",
    [
        ("resnet20", {}, 269_722),
        ("resnet20", {"shortcut": "b"}, 272_474),
        ("resnet8", {"depth": 5}, 464_154),
        ("resnet110", {}, 1_727_962),
        ("cifar_resnet18", {}, 11_173_962),
        ("cifar_resnet50", {}, 23_520_842),
        ("cifar_mobilenet_v2", {}, 2_296_922),
        ("upanet16", {}, 1_512_431),
        ("upanet16", {"width": 2}, 6_018_239),
        ("upanet16", {"depth": 2}, 1_489_311),
        ("upanet16", {"head": "final_gap"}, 1_507_162),
        ("upanet16", {"cpa": False}, 1_436_639),
        ("upanet16", {"cpa": False, "groups": 2}, 726_719),
        ("upanet16", {"cpa": False, "groups": 4}, 371_759),
    ],
)
def test_published_sizes(name, knobs, expected):
    assert parameters(name, **knobs) == expected


@pytest.mark.parametrize("name", [name for name in BACKBONES if name not in ("resnet8", "resnet14", "resnet44")])
def test_golden_rows(name, shared):
    subject = f"cifar_{name}" if name.startswith("resnet") else name
    with (shared / "attention" / "golden-counts.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["subject"].lower() == subject]
    assert rows
    for row in rows:
        pairs = re.findall(r"(\w+)=(\w+)", row["config"].replace(" d=", " depth="))
        knobs = {key: int(value) if value.isdigit() else value for key, value in pairs}
        side = knobs.pop("input")
        network = BACKBONES[name](**knobs, **({"size": (side, side)} if "upanet" in name else {}))
        assert count_parameters(network) == int(row["params"]), row["config"]
        if row["macs"]:
            cost = count(network, torch.zeros(1, 3, side, side))
            assert (cost.macs, cost.uncounted) == (int(row["macs"]), ()), row["config"]


@pytest.mark.parametrize(
    "name, knobs",
    [
        ("resnet8", {"width": 0.3, "stem_stride": 2}),
        ("resnet14", {"width": 0.01, "shortcut": "B"}),
        ("cifar_resnet18", {"width": 0.1}),
        ("cifar_resnet50", {"width": 0.05, "stem_stride": 2}),
        ("cifar_mobilenet_v2", {"width": 0.1}),
        ("upanet16", {"width": 0.25, "size": (13, 19), "groups": 3, "cpa": False}),
        *[
            ("upanet16", {"width": 0.25, "size": (13, 19), "groups": 2, "head": head})
            for head in ("exc_spa_gap", "exc_spa", "exc_gap", "final_spa", "final_gap")
        ],
    ],
)
def test_trains_on_odd_grey_images(name, knobs):
    network = BACKBONES[name](classes=3, channels=1, **knobs)
    logits = network(torch.randn(2, 1, 13, 19))
    logits.square().sum().backward()
    assert logits.shape == (2, 3)
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("name", ["resnet8", "upanet16"])
def test_exports_to_onnx_for_any_batch_size(name):
    network = BACKBONES[name](width=0.25, **({"size": (9, 8)} if "upanet" in name else {})).eval()
    batch = {0: torch.export.Dim("n")}
    program = torch.onnx.export(network, (torch.randn(2, 3, 9, 8),), dynamic_shapes=(batch,), verbose=False)
    x = torch.randn(3, 3, 9, 8)
    torch.testing.assert_close(program(x)[0], network(x), atol=1e-4, rtol=1e-3)


def test_shortcut_a_takes_every_second_pixel_and_pads_both_sides():
    x = torch.randn(2, 2, 5, 6)
    y = resnet.PaddedShortcut(extra=2, stride=2)(x)
    assert torch.equal(y[:, 1:3], x[:, :, ::2, ::2]) and not y[:, [0, 3]].any()


def test_the_two_heads_of_equal_size_differ():
    x, outputs = torch.randn(2, 3, 8, 8), []
    for head in ("exc_spa_gap", "exc_spa"):
        torch.manual_seed(0)
        outputs.append(BACKBONES["upanet16"](width=0.25, size=(8, 8), head=head).eval()(x))
    assert not torch.allclose(*outputs)


@pytest.mark.parametrize(
    "name, knobs, message",
    [
        ("resnet8", {"width": 0}, "width must be a number above 0"),
        ("cifar_mobilenet_v2", {"width": "wide"}, "width must be"),
        ("resnet8", {"depth": 1.5}, "depth must be a whole number"),
        ("resnet8", {"shortcut": "C"}, "A .* or B"),
        ("cifar_resnet18", {"stem_stride": 3}, "from 1 to 2"),
        ("upanet16", {"width": 0.75, "depth": 2}, "multiple of 0.5"),
        ("upanet16", {"size": (4, 32)}, "at least 8×8"),
        ("upanet16", {"head": "gap"}, "one of exc_spa_gap"),
        ("upanet16", {"cpa": "no"}, "true or false"),
    ],
)
def test_bad_knobs_are_explained(name, knobs, message):
    with pytest.raises(ValueError, match=message):
        parameters(name, **knobs)
