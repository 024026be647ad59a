import pytest
import torch
from torch import nn

from nas_attn import attention


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def lively():
    """Build a type with no weight at zero and no ReLU dead, so that every part shows in the output."""

    @torch.no_grad()
    def build(name, channels, size=(7, 9), **knobs):
        module = attention.create(name, channels, size=size, **knobs)
        for key, parameter in module.named_parameters():
            if key.endswith("bias"):
                parameter.uniform_(0.3, 0.8)
            elif parameter.ndim < 2 or not parameter.any():
                parameter.add_(torch.empty_like(parameter).uniform_(0.1, 0.5))
        for layer in module.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                layer.running_mean.uniform_(-0.3, 0)
                layer.running_var.uniform_(0.7, 1.4)
        return module

    return build
