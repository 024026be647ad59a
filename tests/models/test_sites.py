from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import nas_attn
from nas_attn.errors import UserError
from nas_attn.models.factory import Factory
from nas_attn.models.settings import ModelSettings

# Blocks per stage, a stage being a resolution.
ZOO = {
    "torchvision:resnet18": [2, 2, 2, 2],
    "torchvision:resnet34": [3, 4, 6, 3],
    "torchvision:resnet50": [3, 4, 6, 3],
    "torchvision:resnext50_32x4d": [3, 4, 6, 3],
    "torchvision:regnet_x_400mf": [1, 2, 7, 12],
    "torchvision:regnet_y_400mf": [1, 3, 6, 6],
    "torchvision:mobilenet_v2": [1, 2, 3, 7, 4],
    "torchvision:mobilenet_v3_small": [1, 2, 5, 3],
    "torchvision:efficientnet_b0": [1, 2, 2, 6, 5],
    "torchvision:densenet121": [6, 12, 24, 16],
    "torchvision:shufflenet_v2_x0_5": [4, 8, 4],
    "torchvision:convnext_tiny": [3, 3, 9, 3],
    "torchvision:squeezenet1_1": [2, 2, 4],
    "torchvision:mnasnet0_5": [1, 3, 3, 5, 5],
    "torchvision:vgg11_bn": [1, 2, 2, 2],
    "timm:resnet10t": [1, 1, 1, 1],
    "timm:seresnet18": [2, 2, 2, 2],
    "timm:skresnet18": [2, 2, 2, 2],
    "timm:resnest14d": [1, 1, 1, 1],
    "timm:regnety_002": [1, 1, 4, 7],
    "timm:nf_regnet_b0": [1, 3, 6, 6],
    "timm:mobilenetv1_100": [1, 2, 2, 6, 2],
    "timm:mobilenetv2_050": [1, 2, 3, 7, 4],
    "timm:mobilenetv3_small_050": [1, 2, 5, 3],
    "timm:efficientnet_lite0": [1, 2, 2, 6, 5],
    "timm:rexnet_100": [1, 2, 2, 6, 5],
    "timm:ghostnet_050": [1, 2, 2, 6, 5],
    "timm:convnext_atto": [2, 2, 6, 2],
    "timm:repvgg_a0": [2, 4, 14, 1],
    "timm:dla46_c": [1, 1, 2, 4, 4, 2],
    "timm:ese_vovnet19b_dw": [1, 1, 1, 1],
    "timm:cs3darknet_s": [2, 4, 5, 2],
}


def built(name, arguments):
    return Factory(ModelSettings(name=name), (3, 32, 32), 4).source.build(arguments)


def blocks_per_stage(sites):
    return Counter(site.stage for site in sites if site.position == "after")


@pytest.mark.parametrize("name", ZOO)
def test_a_library_model_gets_its_stages_and_starts_unchanged_and_learns(name):
    torch.manual_seed(0)
    model, images = built(name, {"num_classes": 4}), torch.randn(2, 3, 64, 64)
    for key, parameter in model.named_parameters():
        if not parameter.any() and not key.endswith("bias"):
            nn.init.constant_(parameter, 0.1)  # a branch that starts at zero would hide its sites
    sites = [site for site in nas_attn.find_sites(model, images) if site.position != "replace"]
    assert blocks_per_stage(sites) == dict(enumerate(ZOO[name], start=1))
    assert sites[0].name == "stem"

    inserted = nas_attn.insert(model, {site.name: "eca" for site in sites}, images, identity=True)
    assert set(model.state_dict()) < set(inserted.state_dict())
    with torch.no_grad():
        torch.testing.assert_close(inserted.eval()(images), model.eval()(images))
    for layer in inserted.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train()
    F.cross_entropy(inserted(images), torch.tensor([0, 1])).backward()
    assert len(inserted.attention_slots) == len(sites)
    assert all(slot.blend.grad.abs() > 0 for slot in inserted.attention_slots.values())


def test_a_bottleneck_has_narrow_and_wide_sites():
    sites = nas_attn.find_sites(nas_attn.models.create("cifar_resnet50", width=0.25), torch.zeros(1, 3, 8, 8))
    block = {site.position: (site.channels, site.stride) for site in sites if site.name.startswith("stage2.block1")}
    assert block == {"mid": (32, 1), "pre_add": (128, 1), "after": (128, 1), "replace": (32, 2)}


def test_a_dense_stage_ends_with_all_its_channels():
    sites = nas_attn.find_sites(built("torchvision:densenet121", {}), torch.zeros(1, 3, 32, 32))
    assert [site.channels for site in sites if site.position == "stage_end"] == [256, 512, 1024, 1024]


def test_resolutions_side_by_side_are_stages_and_not_a_neck():
    sites = nas_attn.find_sites(built("timm:hrnet_w18_small", {}), torch.zeros(1, 3, 64, 64))
    assert sorted(blocks_per_stage(sites)) == [1, 2, 3, 4]


class Functional(nn.Module):
    """As tutorials write it: no blocks, functional activations, one pooling layer used twice."""

    def __init__(self):
        super().__init__()
        self.conv1, self.conv2, self.conv3 = nn.Conv2d(3, 6, 3), nn.Conv2d(6, 8, 3), nn.Conv2d(8, 12, 3)
        self.pool, self.fc = nn.MaxPool2d(2), nn.Linear(12, 2)

    def forward(self, x):
        x = self.pool(F.relu(self.conv1(x)))
        x = self.pool(F.relu(self.conv2(x)))
        return self.fc(F.relu(self.conv3(x)).mean((2, 3)))


def test_a_model_without_blocks_gets_a_site_for_each_convolution():
    sites = nas_attn.find_sites(Functional(), torch.zeros(1, 3, 32, 32))
    assert [(site.stage, site.channels) for site in sites if site.position != "stage_end"] == [
        ("stem", 6),
        (1, 8),
        (2, 12),
    ]


def test_enlarged_maps_make_the_neck():
    layers = [nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 3, 2, 1)]
    model = nn.Sequential(*layers, nn.Upsample(scale_factor=2), nn.Conv2d(4, 4, 3, padding=1))
    assert blocks_per_stage(nas_attn.find_sites(model, torch.zeros(1, 3, 8, 8))) == {1: 1, 2: 1, "neck": 1}


def test_modules_are_named_by_path_or_pattern():
    model, example = nas_attn.models.create("resnet14"), torch.zeros(1, 3, 8, 8)
    sites = nas_attn.find_sites(model, example, modules=["stages.1.*.conv2", "bn1"])
    assert [(site.name, site.stage) for site in sites] == [
        ("bn1", "stem"),
        ("stages.1.0.conv2", 2),
        ("stages.1.1.conv2", 2),
    ]
    with pytest.raises(UserError, match=r"Did you mean 'stages\.1\.0\.conv2'"):
        nas_attn.find_sites(model, example, modules=["stages.1.0.conv22"])


def test_finding_sites_leaves_the_model_as_it_was():
    model = nas_attn.models.create("resnet8")
    model.bn1.eval()
    before = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    nas_attn.find_sites(model, torch.randn(4, 3, 8, 8))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert [module for module in model.modules() if not module.training] == [model.bn1]
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


@pytest.mark.parametrize("kind", ["perceptron", "transformer"])
def test_a_model_without_feature_maps_is_refused(kind):
    if kind == "perceptron":
        model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 2))
    else:
        model = built("timm:vit_tiny_patch16_224", {"img_size": 32, "depth": 1})
    with pytest.raises(UserError, match="no convolutional feature maps"):
        nas_attn.find_sites(model, torch.zeros(1, 3, 32, 32))
