"""Parameters and MACs against the counts of the authors' code."""

import csv
import re

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from nas_attn.attention import TYPES, create
from nas_attn.attention.multiscale import SoftBAN
from nas_attn.attention.pixel import SpatialPixelAttention
from nas_attn.models.cost import count
from nas_attn.models.upanet import UPABlock

# With default knobs, on a 64×16×16 map.
PARAMS_AND_MACS = {
    "none": (0, 0),
    "se": (580, 512),
    "eca": (3, 192),
    "scse": (4257, 20480),
    "gct": (192, 0),
    "ge": (0, 0),
    "fca": (512, 512),
    "spanet": (5632, 5632),
    "gsop": (107712, 64 * 128 * 256 + 128 * 128 * 256 + 4 * 128 * 128 + 4 * 128 * 64),
    "cbam": (680, 26112),
    "bam": (1173, 140800),
    "ham": (106, 50368),
    "triplet": (300, 225792),
    "ca": (1688, 32768),
    "spcii": (1694, 55296),
    "shuffle": (6, 0),
    "ema": (48, 331776),
    "simam": (0, 0),
    "gcsa": (102720, 26214400),
    "residual_attention": (17536, 2654208),
    "rga": (44000, 6916736),
    "gc": (653, 33280),
    "nonlocal": (8480, 2359296),
    "danet": (5202, 8126464),
    "crisscross": (5201, 2 * 1900544),
    "cpa": (4288, 1048576),
    "m3att": (6282, 1832960),
    "psa": (27121, 6930560),
    "ma": (34097, 8519808),
    "sk": (8768, 595968),
}
PHRASES = {
    "no bias": {"bias": False},
    "theta-minus": {"variant": "theta-minus"},
    "theta-plus": {"variant": "theta-plus"},
    "theta$": {"variant": "theta"},
    "stacked 3x3": {"kernels": [3] * 4},
    "MFE only": {"channel": False, "spatial": False, "skip": "none"},
    r"MFE\+channel": {"spatial": False, "skip": "none"},
    "original module": {"trunk": True},
    "journal": {"form": "journal"},
    "d=C/16": {"min_hidden": 1},
    "mixer=none": {"mixer": "none"},
    "mixer=dense": {"mixer": "dense"},
}
SYMBOLS = {"r": "reduction", "G": "groups", "passes": "passes"}


def cpa_same(channels):
    block = UPABlock(channels, channels, "same", groups=1, cpa=True)
    block.conv1 = block.bn1 = block.conv2 = block.bn2 = nn.Identity()
    return block


PARTS = {
    "softban": SoftBAN,
    "spa": lambda channels: SpatialPixelAttention((16, 16)),
    "danet_position": lambda channels: create("danet", channels, channel=False),
    "danet_channel": lambda channels: create("danet", channels, position=False),
}


def described(subject, channels, config):
    if subject in PARTS:
        return PARTS[subject](channels)
    if "mode=same" in config:
        return cpa_same(channels)
    knobs = {SYMBOLS[key]: int(value) for key, value in re.findall(r"\b(r|G|passes)=(\d+)", config)}
    knobs |= {key: [*map(int, values.split(";"))] for key, values in re.findall(r"(\w+)=\(([\d;]+)\)", config)}
    for phrase, meaning in PHRASES.items():
        knobs |= meaning if re.search(phrase, config) else {}
    return create(subject, channels, size=(16, 16), **knobs)


@pytest.mark.parametrize("name", TYPES)
def test_default_cost(name):
    module, x = create(name, 64, size=(16, 16)).eval(), torch.zeros(1, 64, 16, 16)
    cost = count(module, x)
    assert (cost.params, cost.macs, cost.uncounted) == (*PARAMS_AND_MACS[name], ())
    assert cost.other_ops > 0 or name == "none"
    with FlopCounterMode(display=False) as counter:
        module(x)
    assert counter.get_total_flops() == 2 * cost.macs


@pytest.mark.parametrize("subject", [*TYPES, *PARTS])
def test_golden_rows(subject, shared):
    with (shared / "attention" / "golden-counts.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["config"].startswith("C=")]
    assert {row["subject"] for row in rows} == {*TYPES, *PARTS}
    for row in (row for row in rows if row["subject"] == subject):
        channels = int(re.match(r"C=(\d+)", row["config"])[1])
        cost = count(described(subject, channels, row["config"]), torch.zeros(1, channels, 16, 16))
        expected = int(row["params"]), int(row["macs"] or cost.macs), ()
        assert (cost.params, cost.macs, cost.uncounted) == expected, row["config"]
