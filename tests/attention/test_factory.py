import ast
import re
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch import nn

from nas_attn import attention
from nas_attn.attention import TYPES, check_knobs, constructor_arguments, create, register, signature, unfit
from nas_attn.errors import UserError

PACKAGE = Path(attention.__file__).parent


def test_knobs_are_normalised_and_defaults_left_out():
    assert check_knobs("m3att", {"kernels": [3, 3.0, 5, 5], "skip": "Mul"}) == {"kernels": (3, 3, 5, 5), "skip": "mul"}
    assert check_knobs("simam", {"regularizer": "1e-3"}) == {"regularizer": 0.001}
    assert check_knobs("eca", {"kernel": None}) == {"kernel": None}


@pytest.mark.parametrize(
    "name, knobs, message",
    [
        ("cbamm", {}, "Did you mean 'cbam'"),
        ("se", {"reducton": 4}, "Did you mean 'reduction'"),
        ("se", {"size": [4, 4]}, "unknown se knob"),
        ("none", {"kernel": 3}, "has no knobs"),
        ("cbam", {"kernel": 4}, "kernel must be an odd number"),
        ("cbam", {"kernel": 10**400}, "from 1 to 63"),
        ("se", {"reduction": 0}, "reduction must be a whole number from 1"),
        ("se", {"reduction": 0.25}, "whole number"),
        ("se", {"reduction": True}, "whole number"),
        ("se", {"reduction": [4, 8]}, "whole number"),
        ("se", {"bias": "maybe"}, "true or false"),
        ("simam", {"regularizer": float("nan")}, "above 0"),
        ("m3att", {"kernels": [3, 5]}, "list of 4"),
        ("m3att", {"groups": 4}, "list of 4"),
        ("psa", {"kernels": [3, 4, 5, 7]}, "each entry is an odd number"),
        ("spcii", {"mixer": "random"}, "one of banded, dense, none"),
        ("spcii", {"avg": False, "max": False}, "at least one of avg and max"),
        ("m3att", {"multiscale": False, "channel": False, "spatial": False}, "at least one"),
        ("danet", {"position": False, "channel": False}, "at least one"),
        ("ge", {"variant": "theta", "extent": 2}, "needs the variant theta-minus"),
        ("ham", {"separation": 1.5}, "below 1"),
        ("fca", {"grid": 4}, "grid at least 7"),
    ],
)
def test_bad_knobs_are_explained(name, knobs, message):
    with pytest.raises(UserError, match=message):
        check_knobs(name, knobs)


@pytest.mark.parametrize(
    "name, channels, keywords, message",
    [
        ("rga", 8, {}, "give size="),
        ("ge", 8, {"variant": "theta"}, "give size="),
        ("rga", 8, {"size": 7}, r"size must be \(height, width\)"),
        ("se", 8, {"stride": 2}, "takes no stride.*psa"),
        ("sk", 8, {"stride": 0}, "stride must be a whole number"),
        ("se", 0, {}, "channels must be"),
    ],
)
def test_bad_sites_are_explained(name, channels, keywords, message):
    with pytest.raises(UserError, match=message):
        create(name, channels, **keywords)


def test_constructor_gets_only_what_it_takes():
    assert constructor_arguments("se", 8, size=(4, 4), reduction=2) == {"reduction": 2}
    assert constructor_arguments("rga", 8, size=[4, 5]) == {"size": (4, 5)}
    assert constructor_arguments("sk", 8, size=(4, 4), stride=2) == {"stride": 2}
    assert {name for name, entry in TYPES.items() if entry.replaces} == {"ma", "psa", "sk"}


@pytest.mark.parametrize(
    "name, channels, size, knobs, reason",
    [
        ("nonlocal", 64, (56, 56), {}, "square of the pixels"),
        ("nonlocal", 64, (40, 40), {}, None),
        ("nonlocal", 64, (40, 40), {"subsample": False}, "square of the pixels"),
        ("danet", 64, (56, 56), {}, "square of the pixels"),
        ("danet", 64, (56, 56), {"position": False}, None),
        ("danet", 2048, (7, 7), {}, "square of the channels"),
        ("danet", 2048, (7, 7), {"channel": False}, None),
        ("rga", 64, (56, 56), {}, "square of the pixels"),
        ("crisscross", 64, (112, 112), {}, "pixels times the side"),
        ("simam", 64, (1, 1), {}, "only one"),
        ("ham", 1, (8, 8), {}, "only one"),
        ("cbam", 1, (1, 1), {}, None),
    ],
)
def test_unfit_says_why(name, channels, size, knobs, reason):
    found = unfit(name, channels, size, knobs)
    assert found is None if reason is None else reason in found


@pytest.mark.parametrize(
    "name, channels, first, second, same",
    [
        ("se", 16, {"reduction": 16}, {"reduction": 32}, True),
        ("se", 64, {"reduction": 16}, {"reduction": 32}, False),
        ("eca", 64, {}, {"kernel": 3}, True),
        ("eca", 256, {}, {"kernel": 3}, False),
        ("ca", 64, {"reduction": 8}, {}, True),
        ("m3att", 64, {}, {"groups": [1, 4, 16, 16]}, True),
        ("m3att", 128, {}, {"groups": [1, 4, 16, 16]}, False),
        ("m3att", 64, {"multiscale": False}, {"multiscale": False, "kernels": [3, 3, 3, 3]}, True),
        ("danet", 64, {"position": False}, {"position": False, "reduction": 2}, True),
        ("ge", 64, {}, {"reduction": 2}, True),
        ("ge", 64, {}, {"extent": 8}, True),
        ("ge", 64, {}, {"extent": 4}, False),
        ("ham", 16, {"separation": 0.6}, {"separation": 0.65}, True),
        ("gcsa", 2048, {"groups": 1}, {"groups": 2048}, True),
    ],
)
def test_signatures_are_equal_when_networks_are(name, channels, first, second, same):
    assert (len({signature(name, channels, (8, 8), knobs) for knobs in (first, second)}) == 1) == same


def test_checking_and_comparing_draw_no_random_numbers():
    state = torch.get_rng_state()
    for name in TYPES:
        signature(name, 44, (5, 5), {})
    assert torch.equal(torch.get_rng_state(), state)


@pytest.fixture
def private_table():
    before = dict(TYPES)
    yield
    TYPES.clear()
    TYPES.update(before)


class Mine(nn.Module):
    """A gate of my own."""

    def __init__(self, width, reduction=4, taps=[1, 2], size=None):  # noqa: B006 - users do write this
        super().__init__()
        self.given = width, reduction, taps, size


def test_plug_in_is_a_type_like_any_other(private_table):
    register("mine")(Mine)
    assert register("mine", unfit=lambda channels, pixels, knobs: "too wide" if channels > 8 else None)(Mine) is Mine
    assert TYPES["mine"].summary == "A gate of my own."
    assert list(TYPES["mine"].defaults) == ["reduction", "taps"]
    assert create("mine", 8, size=(2, 3), taps=[3]).given == (8, 4, (3,), (2, 3))
    assert (unfit("mine", 8, (2, 2), {}), unfit("mine", 9, (2, 2), {})) == (None, "too wide")
    default = signature("mine", 8, (2, 2), {})
    assert default == signature("mine", 8, (2, 2), {"reduction": 4, "taps": [1, 2]})
    assert default != signature("mine", 8, (2, 2), {"reduction": 2})
    with pytest.raises(UserError, match="Did you mean 'reduction'"):
        create("mine", 8, reductio=2)


def test_bad_plug_ins_are_explained(private_table):
    class NoDefault(nn.Module):
        def __init__(self, channels, reduction): ...

    class NoChannels(nn.Module): ...

    for name, module, message in [
        ("SE", Mine, "built-in"),
        ("my gate", Mine, "letters, digits"),
        (Mine, None, "@register"),
        ("mine", nn.Identity(), "subclass"),
        ("mine", NoDefault, "'reduction' a default"),
        ("mine", NoChannels, "channels"),
    ]:
        with pytest.raises(UserError, match=message):
            register(name)(module)
    assert "mine" not in TYPES


def test_network_code_can_be_copied_into_one_standalone_file():
    machinery = {"__init__", "factory", "knobs", "plugins", "table"}
    files = [path for path in PACKAGE.glob("*.py") if path.stem not in machinery]
    files += [PACKAGE.parent / "models" / f"{name}.py" for name in ("resnet", "mobilenet", "upanet")]
    siblings = {f"nas_attn.{path.parent.name}.{path.stem}" for path in files}
    names = Counter()
    for node in (node for path in files for node in ast.parse(path.read_text()).body):
        if isinstance(node, ast.Import | ast.ImportFrom):
            source = getattr(node, "module", node.names[0].name)
            assert source in siblings or source.partition(".")[0] in {"torch", *sys.stdlib_module_names}
        elif isinstance(node, ast.Assign):
            names[node.targets[0].id] += 1
        elif isinstance(node, ast.ClassDef | ast.FunctionDef):
            names[node.name] += 1
    assert max(names.values()) == 1


def test_manual_lists_every_type_with_its_knobs():
    manual = (PACKAGE.parents[1] / "docs" / "attention.md").read_text()
    for name, entry in TYPES.items():
        row = re.search(rf"^\| `{name}` \|.*", manual, re.MULTILINE)[0]
        assert all(f"`{knob}`" in row for knob in entry.defaults), name
