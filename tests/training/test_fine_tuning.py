"""A positive control: the default recipe must let attention act on a few hundred images."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import nas_attn
from nas_attn.analysis.answer import answer

MODEL = """
from torch import nn

def build(num_classes):
    layers = [nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, num_classes))
"""


def drawn(rng, count):
    """Two bits, at the top and at the bottom: too far apart for any convolution to see both."""
    images, bits = rng.normal(0, 0.1, (count, 3, 14, 14)), rng.integers(2, size=(count, 2))
    images[:, 0, :4] += 2 * bits[:, 0, None, None] - 1
    images[:, 1, 10:] += 2 * bits[:, 1, None, None] - 1
    return images.astype("float32"), bits


@pytest.fixture
def study(tmp_path):
    """A network that has learnt to see each bit is fine-tuned on whether they differ, which takes a global gate."""
    rng, namespace = np.random.default_rng(0), {}
    (tmp_path / "local.py").write_text(MODEL)
    exec(MODEL, namespace)
    torch.manual_seed(0)
    model = namespace["build"](4)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(60):
        images, bits = map(torch.from_numpy, drawn(rng, 32))
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), 2 * bits[:, 0] + bits[:, 1], label_smoothing=0.1).backward()
        optimizer.step()
    save_file(model.state_dict(), tmp_path / "weights.safetensors")
    arrays = {}
    for split in ("train", "val", "test"):
        images, bits = drawn(rng, 400)
        arrays |= {f"x_{split}": images, f"y_{split}": bits[:, 0] ^ bits[:, 1]}
    np.savez(tmp_path / "arrays.npz", **arrays)
    return {
        "model": {"name": f"{tmp_path}/local.py:build", "checkpoint": tmp_path / "weights.safetensors"}
        | {"mean": [0, 0, 0], "std": [1, 1, 1]},
        "data": tmp_path / "arrays.npz",
        "space": {"attention": ["none"]},
        "candidates": [{"attention": {"3": {"type": "se", "reduction": 2}}}],
        "search": {"trials": 0},
        "confirm": {"seeds": 5},
        "cluster": {"runner": "local"},
    }


def test_the_default_recipe_finds_a_gain_that_only_attention_can_bring(study, tmp_path):
    result = nas_attn.search(study, tmp_path / "study", progress=False)
    row = result.results().set_index("role").loc["candidate"]
    assert row["gain"] > 30 and row["activity"] > 0.05
    assert (row["win"], row["recommended"]) == ("more_accurate", True)


def test_modules_that_stayed_off_are_the_answer(study, tmp_path):
    slow = {"training.attention_steps": 0, "training.epochs": 1, "confirm.seeds": 2}
    headline, sentences = answer(nas_attn.search(study, tmp_path / "study", slow, progress=False))
    assert headline.endswith("the finalists' modules stayed switched off.")
    assert "training.epochs" in sentences[-1]
