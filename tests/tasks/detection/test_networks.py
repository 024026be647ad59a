import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision import models
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import box_iou, complete_box_iou

from nas_attn import usercode
from nas_attn.errors import UserError
from nas_attn.models.cost import count, count_parameters
from nas_attn.models.insertion import seeded
from nas_attn.models.settings import ModelSettings
from nas_attn.space.choices import check_stages
from nas_attn.space.spec import Where
from nas_attn.tasks.detection.networks import anchors
from nas_attn.tasks.detection.networks import detector as detector_module
from nas_attn.tasks.detection.networks.factory import DetectorFactory
from nas_attn.tasks.detection.networks.vision import wrap
from nas_attn.tasks.detection.networks.yolov4 import YOLOv4

SMALL = {"width": 0.125, "depth": 0.1}
SSDLITE = "torchvision:ssdlite320_mobilenet_v3_large"


def factory(name="yolov4", classes=3, shape=(3, 64, 96), **more):
    return DetectorFactory(ModelSettings(name=name, **more), shape, classes)


def random_boxes(*shape):
    corners = 50 * torch.rand(*shape, 2)
    return torch.cat([corners, corners + 10 + 30 * torch.rand(*shape, 2)], -1)


def test_full_size_yolov4_has_the_published_counts():
    full = factory(classes=20, shape=(3, 32, 32))
    m3att = {"type": "m3att", "kernels": [3, 5, 7, 9], "groups": [1, 4, 16, 32]}
    assert [site.channels for site in full.layout({}).at_modules(["outputs.block[12].after"])] == [256, 512]
    model = full.build({}, {"outputs.block[12].after": m3att}, seed=0)
    assert count_parameters(model.network) == 64_040_001 and count_parameters(model) == 64_467_477
    # 416×416 has 13² times the example's pixels.
    assert count(full.backbone({}, seed=0), full.example).macs * 13**2 == 29_834_335_232


@pytest.mark.parametrize("name, knobs, outputs", [("yolov4", SMALL, 3), (SSDLITE, {}, 2)])
def test_sites_cover_all_but_the_heads(name, knobs, outputs):
    sites = factory(name, **knobs).layout({}).sites
    assert list(dict.fromkeys(site.stage for site in sites)) == ["stem", 1, 2, 3, 4, 5, "outputs", "neck"]
    assert sum(site.stage == "outputs" for site in sites) == outputs
    assert not any("head" in site.module for site in sites)


class EarlyHead(torch.nn.Module):
    """Predicts from the coarse map before enlarging it, and has no neck."""

    def __init__(self):
        super().__init__()
        self.backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3, 2, 1), torch.nn.Conv2d(8, 16, 3, 2, 1))
        self.coarse, self.fine = torch.nn.Conv2d(16, 7, 1), torch.nn.Conv2d(16, 7, 1)

    def forward(self, images):
        features = self.backbone(images)
        return self.coarse(features), self.fine(torch.nn.functional.interpolate(features, scale_factor=2))

    def decode(self, outputs):
        cells = torch.cat([each.flatten(2) for each in outputs], 2).mT
        return cells[..., :4], cells[..., 4:].sigmoid()

    def loss(self, outputs, targets): ...


def test_predictions_are_no_outputs_and_a_neck_is_optional(monkeypatch):
    monkeypatch.setitem(usercode.OBJECTS, name := f"python:net:{0:016}", usercode.Given(EarlyHead))
    layout = factory(name).layout({})
    assert [site.channels for site in layout.sites if site.stage == "outputs"] == [16]
    check_stages([layout], Where(stages=["outputs", "neck"]))


def test_attention_at_an_output_leaves_deeper_stages_alone():
    small, deepest = factory(**SMALL), []
    for placement in ({}, {"outputs.block1.after": "se"}, {"stage3.end": "se"}):
        model = small.build({}, placement, seed=0).train()
        model.network.backbone.register_forward_hook(lambda _, __, maps: deepest.append(maps[-1]))
        model.network(small.example)
    assert torch.equal(deepest[0], deepest[1]) and not torch.equal(deepest[0], deepest[2])


@pytest.mark.parametrize("name, knobs", [("yolov4", SMALL), (SSDLITE, {})])
@pytest.mark.parametrize("label", [2, -1])
def test_the_loss_reaches_attention_even_frozen_or_without_objects(name, knobs, label):
    model = factory(name, **knobs).build({}, {"outputs.block1.after": "eca"}, seed=0).eval()
    loss = model(torch.randn(2, 3, 64, 96), torch.tensor([[[8.0, 8, 50, 40, label]], [[0, 0, 0, 0, -1]]]))
    loss.backward()
    assert loss.isfinite() and all(each.grad is not None for each in model.attention_slots.parameters())
    assert not model.network.training


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 999), st.sampled_from([0.3, 0.5, 0.7]))
def test_exported_suppression_is_the_greedy_one(seed, overlap):
    with seeded(seed):
        given = random_boxes(2, 200), torch.randint(2, (2, 200)), torch.rand(2, 200) < 0.9, overlap
    assert torch.equal(detector_module._survivors_by_rounds(*given), detector_module.survivors(*given))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 999))
def test_each_object_gets_anchors_that_can_reach_it(seed):
    with seeded(seed):
        boxes, other = random_boxes(2, 5)
    sizes, maps = anchors.anchor_sizes(96), [torch.zeros(1, 18, 96 // step, 96 // step) for step in anchors.STRIDES]
    objects, places = anchors._assign(boxes, maps, sizes)
    priors, wanted = anchors._priors(maps, sizes)[places], boxes[objects]
    centres = ((wanted[:, :2] + wanted[:, 2:]) / 2 / priors[:, 4:] - priors[:, :2] + 0.5) / 2
    needed = torch.cat([centres, ((wanted[:, 2:] - wanted[:, :2]) / priors[:, 2:4]).sqrt() / 2], 1)
    assert set(objects.tolist()) == set(range(5)) and ((needed >= 0) & (needed <= 1)).all()
    torch.testing.assert_close(anchors._boxes(needed, priors), wanted, atol=1e-3, rtol=0)
    expected = box_iou(boxes, other).diag(), complete_box_iou(boxes, other).diag()
    torch.testing.assert_close(anchors._overlaps(boxes, other), expected, atol=1e-4, rtol=0)


def two_stage():
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 8, 8), torch.nn.ReLU())
    backbone.out_channels = 8
    generator = AnchorGenerator(((16, 32),), ((0.5, 1.0),))
    return FasterRCNN(backbone, 4, rpn_anchor_generator=generator, rpn_post_nms_top_n_test=50, box_score_thresh=0.001)


def retina():
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 16, 16), torch.nn.ReLU())
    backbone.out_channels = 8
    generator = AnchorGenerator(((16, 32),), ((0.5, 1.0),))
    return models.detection.RetinaNet(backbone, 4, anchor_generator=generator, score_thresh=0.001)


def single_shot():
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 16, 16), torch.nn.ReLU())
    generator = models.detection.anchor_utils.DefaultBoxGenerator([[2]])
    return models.detection.ssd.SSD(backbone, generator, (96, 64), 4)


@pytest.mark.parametrize("build", [two_stage, retina, single_shot])
def test_decoding_agrees_with_torchvision(build):
    with seeded(0), torch.no_grad():
        network, images = build().eval(), torch.randn(2, 3, 64, 96)
        for weight in network.parameters():
            weight.add_(0.03 * torch.randn_like(weight))
        ours = wrap(network, 3)(images)
        for rows, theirs in zip(ours, network(list(images)), strict=True):
            listed = torch.cat([theirs["boxes"], theirs["scores"][:, None], theirs["labels"][:, None] - 1], 1)
            torch.testing.assert_close(rows[:20], listed[listed[:, 5] >= 0][:20], atol=1e-3, rtol=0)


def test_checkpoints_of_a_backbone_or_for_other_classes(tmp_path):
    source = YOLOv4(classes=7, **SMALL)
    for number, part in enumerate((source.backbone, source, wrap(source, 7))):
        torch.save(part.state_dict(), file := tmp_path / f"{number}.pt")
        started = factory(checkpoint=file, **SMALL)
        network = started.backbone({}, seed=1).network
        assert torch.equal(network.backbone.stem[0].weight, source.backbone.stem[0].weight)
        assert torch.equal(network.neck.lateral3[0].weight, source.neck.lateral3[0].weight) == (number > 0)
    assert started.fit({}).heads == tuple(f"network.heads.{level}.1" for level in range(3))
    with pytest.raises(UserError, match="does not fit the model's backbone"):
        factory(checkpoint=file, width=0.25).fit({})


def test_pretrained_takes_torchvisions_published_weights(monkeypatch):
    published = models.get_model(SSDLITE.partition(":")[2], weights_backbone=None).state_dict()
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: published)
    started = factory(SSDLITE, pretrained=True)
    key = "backbone.features.0.0.0.weight"
    assert torch.equal(started.backbone({}, seed=1).network.state_dict()[key], published[key])
    assert all("classification_head" in path for path in started.fit({}).heads)
    assert started.normalisation() == ([0.5] * 3, [0.5] * 3)


@pytest.mark.parametrize(
    "name, more, message",
    [
        ("resnet8", {}, "unknown detector"),
        ("yolov4", {"pretrained": True, **SMALL}, "timm:cspdarknet53"),
        ("yolov4", {"widht": 1}, "Did you mean 'width'"),
        (SSDLITE, {"shape": (1, 64, 64)}, "three channels"),
    ],
)
def test_mistakes(name, more, message):
    with pytest.raises(UserError, match=message):
        factory(name, **more).fit({})
