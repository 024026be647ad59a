"""The fast path is checked against plain float32 steps, and a study goes without a part that fails."""

import pytest
import torch

import nas_attn
from nas_attn.driver.setup import set_up
from nas_attn.space.architecture import Architecture
from nas_attn.study.loading import load_settings
from nas_attn.training import loop
from nas_attn.training.device import exact_convolutions
from nas_attn.training.guards import GuardedPooling

FAULTY = """
import torch
from torch import nn

class Faulty(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1)
        self.dropout, self.fc = nn.Dropout(0.5), nn.Linear(8, 10)

    def forward(self, x):
        x = self.first(x).relu()
        if x.requires_grad and {condition}:
            {fault}
        return self.fc(self.dropout(self.second(x).relu().mean((2, 3))))
"""
IS_CHANNELS_LAST, IS_MIXED = "x.stride(1) == 1", "x.dtype != torch.float32"


@pytest.fixture(autouse=True)
def on_any_cpu(monkeypatch):
    monkeypatch.setattr(loop, "mixed_precision", lambda device: torch.bfloat16)


def with_fault(tiny, folder, condition, fault):
    (folder / "net.py").write_text(FAULTY.format(condition=condition, fault=fault))
    space = {"attention": ["none", "eca"], "where": {"per": "network", "position": "after"}}
    return tiny | {"model": f"{folder}/net.py:Faulty", "space": space, "confirm": {"seeds": 0}}


def faults(study, networks=None):
    with set_up(load_settings(study), study, progress=False) as setup:
        return setup.worker("cpu").check(networks or [Architecture.of({}, {})]).without


@pytest.mark.parametrize(
    "condition, fault, part, said",
    [
        (IS_CHANNELS_LAST, "x.register_hook(lambda grad: grad.roll(5, 3))", "channels-last", "moved the weights"),
        (IS_MIXED, "x = x * float('inf')", "mixed precision", "not finite"),
        (IS_MIXED, "raise TypeError('no such kernel')", "mixed precision", "no such kernel"),
    ],
)
def test_only_the_faulty_part_is_named(tiny, tmp_path, condition, fault, part, said):
    found = faults(with_fault(tiny, tmp_path, condition, fault))
    assert list(found) == [part] and said in found[part]


def test_a_fused_optimiser_that_disagrees_is_named(tiny, monkeypatch):
    monkeypatch.setattr(torch, "_fused_adamw_", lambda *args, **kwargs: None)
    assert list(faults(tiny)) == ["the fused optimiser"]


@pytest.mark.parametrize(
    "model, optimizer", [({"name": "resnet56", "width": 0.5}, "sgd"), ("cifar_mobilenet_v2", "adamw")]
)
def test_the_rounding_that_a_deep_network_magnifies_is_no_fault(tiny, model, optimizer):
    assert faults(tiny | {"model": model, "space": {"attention": ["none"]}, "training": {"optimizer": optimizer}}) == {}


def test_every_run_goes_without_the_part_and_that_is_said_once(tiny, tmp_path, caplog):
    study = with_fault(tiny, tmp_path, IS_MIXED, "x = x * float('inf')")
    for trials in (1, 2):
        runs = nas_attn.search(study, tmp_path / "out", {"search.trials": trials}, progress=False).runs()
    assert len(runs) > 2 and set(runs["status"]) == {"complete"}
    assert caplog.text.count("every run goes without mixed precision") == 1


def test_the_checked_networks_hold_every_type_of_the_space():
    with set_up(load_settings("quickstart"), "quickstart", progress=False) as setup:
        networks = setup.space.with_every_type()
    assert len(networks) == 3
    assert {spec["type"] for each in networks for spec in each.attention.values()} == {"se", "eca", "cbam", "sk", "psa"}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_guarded_pooling_has_the_gradient_of_a_contiguous_map(device):
    x, weights, pool = torch.randn(2, 8, 9, 9), torch.randn(2, 8, 5, 5), torch.nn.AvgPool2d(3, 2, 1)
    expected = torch.autograd.grad(pool(x.requires_grad_()), x, weights)[0]
    x = x.to(device, memory_format=torch.channels_last)
    with GuardedPooling():
        y = pool(x)
    assert y.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(torch.autograd.grad(y, x, weights.to(device))[0].cpu(), expected)


def test_scoring_leaves_a_users_choice_of_precision_alone():
    flags = torch.backends.cudnn.conv
    with exact_convolutions():  # as a user would set it, which makes `cudnn.flags` raise
        with exact_convolutions():
            pass
        assert flags.fp32_precision == "ieee"
    assert flags.fp32_precision == "tf32"
