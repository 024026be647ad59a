"""One forward pass of each authors' implementation, repeated with their weights."""

import re

import numpy as np
import pytest
import torch

from nas_attn.attention import create
from nas_attn.attention.multiscale import SoftBAN
from nas_attn.attention.pixel import SpatialPixelAttention
from nas_attn.models.upanet import UPABlock, UPANet

# Each case builds a module, and lists substitutions that turn our names of weights into the file's.
MLP = {r"^mlp\.": ""}
NORMED = {r"\.linear\.": ".", r"^reduce\.bn": "bn"}
BRANCHES = {r"branches\.": "branch", r"^mlp\.": "se_"}
PROJECTIONS = {r"(proj2?)\.0": r"\1", r"proj(2?)\.1": r"bn\1"}
NORM = {"norm_": "norm."}
BAM_LAYERS = {
    r"channel\.0\.linear": "channel.reduce",
    r"channel\.0\.bn": "channel.bn",
    r"channel\.2": "channel.expand",
    r"spatial\.9": "spatial.score",
    **{rf"spatial\.{3 * i}": f"spatial.{name}" for i, name in enumerate(["reduce", "dilated0", "dilated1"])},
    **{rf"spatial\.{3 * i + 1}": f"spatial.{name}_bn" for i, name in enumerate(["reduce", "dilated0", "dilated1"])},
}
CASES = {
    "se": (lambda: create("se", 32), MLP),
    "eca": (lambda: create("eca", 32), {}),
    "cbam": (lambda: create("cbam", 32), MLP | {r"spatial\.": "spatial_"}),
    "bam": (lambda: create("bam", 32), BAM_LAYERS),
    "ca": (lambda: create("ca", 32), NORMED),
    "spcii_aligned": (lambda: create("spcii", 32, mixer="none"), NORMED),
    "ma": (lambda: create("ma", 64), BRANCHES | {r"softban\.bn": "softban"}),
    "softban": (lambda: SoftBAN(32), {r"bn\.": ""}),
    "cpa": (lambda: create("cpa", 32), PROJECTIONS),
    "spa": (lambda: SpatialPixelAttention((8, 8)), {}),
    "triplet": (lambda: create("triplet", 32), {rf"masks\.{i}": f"pool_{axis}" for i, axis in enumerate("hwc")}),
    "psa": (lambda: create("psa", 64), BRANCHES | {r"(branch\d)": r"\1.conv"}),
    "spanet": (lambda: create("spanet", 32), {}),
    "spanet_journal": (lambda: create("spanet", 32, form="journal"), NORMED),
    "danet_position": (lambda: create("danet", 32, channel=False), {r"position\.": ""}),
    "danet_channel": (lambda: create("danet", 32, position=False), {"channel_": ""}),
    "gc": (lambda: create("gc", 32, reduction=4), {}),
    "gct": (lambda: create("gct", 32), {}),
    "fca": (lambda: create("fca", 32), MLP),
    "shuffle": (lambda: create("shuffle", 32, groups=4), NORM),
    "scse": (lambda: create("scse", 32), MLP),
    "crisscross": (lambda: create("crisscross", 32, passes=1), {}),
    "gsop": (lambda: create("gsop", 32, hidden=16), {r"\.linear": "", r"\.bn": "_bn"}),
    "rga": (
        lambda: create("rga", 32, size=(9, 7), reduction=4, spatial_reduction=4, gate_reduction=2),
        {r"\.linear": "", r"\.bn": "_bn", "own": "self"},
    ),
    "simam": (lambda: create("simam", 32), {}),
    "sk_variant": (
        lambda: create("sk", 32, groups=[1, 32], dilations=[1, 1], min_hidden=1),
        NORMED | {r"branches\.(\d)\.0": r"branch\1.conv", r"branches\.(\d)\.1": r"branch\1.bn"},
    ),
    "ema": (lambda: create("ema", 32, groups=8), NORM),
}


@pytest.fixture
def arrays(shared):
    def read(name):
        with np.load(shared / "attention" / "reference-outputs" / f"{name}.npz") as file:
            return {key: torch.from_numpy(file[key]) for key in file}

    return read


def load(module, stored, substitutions):
    """Fill every weight and statistic of the module, and use every one in the file."""
    unused = set(stored) - {"input", "output", "partner", "dct_basis"}
    for key, tensor in module.state_dict().items():
        for ours, theirs in substitutions.items():
            key = re.sub(ours, theirs, key)
        if not key.endswith("num_batches_tracked"):
            tensor.copy_(stored[key].reshape(tensor.shape))
            unused.remove(key)
    assert not unused
    return module.eval()


def assert_matches(output, stored):
    torch.testing.assert_close(output.reshape(stored["output"].shape), stored["output"], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_module_matches_its_authors_output(name, arrays):
    build, substitutions = CASES[name]
    stored = arrays(name)
    module = load(build(), stored, substitutions)
    assert_matches(module(stored["input"]), stored)
    assert_matches(module(stored["input"].contiguous(memory_format=torch.channels_last)), stored)


def test_frequency_basis_matches(arrays):
    torch.testing.assert_close(create("fca", 32).waves[0], arrays("fca")["dct_basis"])


@pytest.mark.parametrize("mode", ["grow", "same", "down"])
def test_cpa_in_a_block_matches(mode, arrays):
    stored = arrays(f"cpa_{mode}")
    outputs = stored["partner"].shape[1]
    block = UPABlock(32, outputs, mode, groups=1, cpa=True)
    block.conv1 = block.bn1 = block.relu1 = block.conv2 = block.bn2 = torch.nn.Identity()
    block.relu2 = torch.nn.Identity()
    block.relu2.register_forward_hook(lambda *_: stored["partner"])
    assert_matches(load(block, stored, PROJECTIONS)(stored["input"])[:, -outputs:], stored)


def test_whole_upanet_matches(arrays):
    stored = arrays("upanet_f4")
    for key in [key for key in stored if re.search(r"bn\d?$", key)]:
        parts = [f"{key}.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
        stored.update(zip(parts, stored.pop(key), strict=True))
    substitutions = {
        r"stages\.(\d)\.": lambda match: f"stage{int(match[1]) + 1}.block",
        "proj": "cpa.proj",
        **PROJECTIONS,
        r"head\.spa\.(\d)\.pixel": r"spa\1",
        r"head\.bn": "head_bn",
        "^fc": "classifier",
    }
    assert_matches(load(UPANet(4, size=(16, 16)), stored, substitutions)(stored["input"]), stored)


def test_no_reference_file_is_left_out(shared):
    files = {path.stem for path in (shared / "attention" / "reference-outputs").glob("*.npz")}
    assert files == {*CASES, "cpa_grow", "cpa_same", "cpa_down", "upanet_f4"}
