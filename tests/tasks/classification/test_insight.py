import base64
import copy
import io
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch import nn

from nas_attn import attention
from nas_attn.data.dataset import Split
from nas_attn.models.insertion import AttentionSlot, insert
from nas_attn.tasks.classification import ClassifierInsight
from nas_attn.tasks.classification.insight import _last_map, describe_classifier, grad_cam
from nas_attn.tasks.gates import gate_inputs, gate_variation
from nas_attn.training.feed import Data

TASK = SimpleNamespace(predict=lambda model, inputs: model(inputs))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def features(count=16, channels=64):
    return torch.randn(count, channels, 8, 8) + 2 * torch.randn(count, channels, 1, 1)


def measured(module, inputs, **options):
    (result,) = gate_variation(nn.Sequential(AttentionSlot(module, **options)), inputs)
    return result


def small_network(channels):
    layers = [nn.Conv2d(channels, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Conv2d(8, 8, 3), nn.ReLU()]
    return nn.Sequential(*layers, nn.Dropout(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))


def test_grad_cam_finds_the_evidence_for_the_label():
    model = nn.Sequential(nn.Conv2d(2, 2, 1, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten()).requires_grad_(False)
    model[0].weight.copy_(torch.eye(2)[:, :, None, None])
    inputs = torch.zeros(2, 2, 4, 4)
    inputs[:, 0, 0, 3], inputs[:, 0, 1, 1], inputs[:, 1, 2, 0] = 4, 2, 1
    heat, _ = grad_cam(model, TASK, inputs, torch.tensor([0, 1]))
    torch.testing.assert_close(heat, torch.stack([inputs[0, 0] / 4, inputs[1, 1]]))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("resnet18", "layer2"), ("mobilenet_v3_small", "features.4.block.0"), ("squeezenet1_1", "features.7")],
)
def test_grad_cam_reads_the_last_map_with_some_extent_outside_any_branch(name, expected):
    model, inputs = torchvision.models.get_model(name, num_classes=3), torch.randn(2, 3, 32, 32)
    assert _last_map(model, inputs)[0] is model.get_submodule(expected)
    heat, _ = grad_cam(model, TASK, inputs, torch.tensor([0, 1]))
    assert heat.shape[1] >= 3 and heat.isfinite().all()


@pytest.mark.parametrize("kind", [kind for kind in attention.TYPES if kind != "none"])
def test_every_type_is_seen_to_vary(kind):
    module = attention.create(kind, 64, size=(8, 8))
    with torch.no_grad():
        for parameter in module.parameters():  # some start as the identity
            parameter.add_(0.2 * torch.randn_like(parameter))
    result = measured(module, features(8))
    assert 0 < result["output"] <= 1 and (result["gate"] is None or 0 < result["gate"] < 1.5)


def test_a_gate_that_ignores_the_image_is_constant():
    module = attention.create("se", 64)
    assert min(measured(module, features())[key] for key in ("gate", "output")) > 0.02
    assert measured(module, features(), blend=True)["output"] == 0
    for name, parameter in module.named_parameters():
        parameter.data = torch.randn_like(parameter) * name.endswith("bias")
    assert measured(module, features()) == {"slot": "0", "gate": 0, "output": 0}
    assert measured(module, features().permute(0, 2, 3, 1), channels_last=True)["output"] == 0


def test_the_gate_figure_is_the_deviation_over_the_root_mean_square():
    inputs = features(64)
    gates = inputs.sigmoid()
    expected = gates.var(0).mean().sqrt() / gates.square().mean().sqrt()
    assert measured(nn.Sigmoid(), inputs)["gate"] == pytest.approx(float(expected), rel=0.03)


def test_a_strided_replacement_has_only_the_gate_figure():
    result = measured(attention.create("sk", 64, stride=2), features())
    assert result["output"] is None and result["gate"] > 0


@pytest.mark.parametrize(("channels", "dtype", "count"), [(3, np.uint8, 20), (5, np.float32, 3), (1, np.uint8, 1)])
def test_describing_leaves_the_model_as_it_was(channels, dtype, count):
    images = np.random.default_rng(0).uniform(0, 255, (count, 12, 10, channels)).astype(dtype)
    split = Split(images, np.arange(count) // 8, np.arange(count))
    dataset = SimpleNamespace(splits={"val": split}, shape=(channels, 12, 10))
    data = Data(dataset, [128.0] * channels, [64.0] * channels, torch.device("cpu"))
    model = insert(small_network(channels), {"4": "cbam"}, torch.zeros(1, channels, 12, 10)).train()
    state, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    hooks = [len(module._forward_hooks) + len(module._forward_pre_hooks) for module in model.modules()]

    with torch.no_grad():
        insight = describe_classifier(model, TASK, data) | {"gates": gate_variation(model, gate_inputs(data))}
        insight = ClassifierInsight.model_validate_json(json.dumps(insight, allow_nan=False))
        assert not torch.is_grad_enabled()

    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert all(module.training for module in model.modules()) and all(each.grad is None for each in model.parameters())
    assert hooks == [len(module._forward_hooks) + len(module._forward_pre_hooks) for module in model.modules()]
    assert torch.equal(torch.get_rng_state(), random)
    assert len(insight.examples) == min(count, 6) and len(insight.gates) == (count > 1)
    assert {example.label for example in insight.examples} == set(split.labels)
    picture = Image.open(io.BytesIO(base64.b64decode(insight.examples[0].image)))
    assert picture.size == (10, 12) and (channels != 3 or np.array_equal(picture, images[0]))
