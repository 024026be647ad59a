import copy
import csv
import pickle
from functools import cache

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.models.resnet import BasicBlock, ResNet

import nas_attn
from nas_attn.attention import TYPES
from nas_attn.errors import UserError
from nas_attn.models.cost import count
from nas_attn.models.factory import Factory
from nas_attn.models.settings import ModelSettings

IMAGES = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))


def insert_at(model, pattern, spec, size):
    example = torch.zeros(1, 3, size, size)
    return count(nas_attn.insert(model, {pattern: spec}, example), example)


@pytest.mark.parametrize(
    ("name", "pattern", "spec", "size", "params"),
    [
        ("torchvision:resnet18", "stage*.block*.mid", "ca", 64, 11_256_378),
        ("torchvision:mobilenet_v2", "stage[2-5].block*.mid", "ca", 64, 2_682_458),
        ("cifar_resnet50", "stage*.block*.replace", "ma", 32, 21_191_061),
    ],
)
def test_the_papers_networks_have_their_published_sizes(name, pattern, spec, size, params):
    assert insert_at(nas_attn.models.create(name, size=size), pattern, spec, size).params == params


def placement_of(row):
    """The backbone, sites and module that a row of the golden counts describes."""
    subject, config = row["subject"], row["config"]
    if subject in ("EMANet50", "EPSANet50"):
        return ("cifar_resnet50" if subject == "EMANet50" else "torchvision:resnet50"), "stage*.block*.replace", subject
    backbone, _, kind = subject.partition("+")
    spec = {"type": kind.lower()} | ({"mixer": config.rpartition("mixer=")[2]} if "mixer=" in config else {})
    if backbone == "mobilenet_v2":
        return "torchvision:mobilenet_v2", "stage[2-5].block*.mid", spec
    pattern = "stem" if "stem" in config else f"stage*.block*.{config.partition('position=')[2].split()[0]}"
    return backbone.replace("_", ":", 1), pattern, spec


def test_every_golden_count_of_a_network_with_attention(shared):
    with (shared / "attention" / "golden-counts.csv").open() as file:
        rows = [
            row for row in csv.DictReader(file) if "+" in row["subject"] or row["subject"] in ("EMANet50", "EPSANet50")
        ]
    rows = [row for row in rows if not row["subject"].startswith("YOLO")]
    assert len(rows) > 30

    @cache
    def backbone(name, classes):
        if "basic" in name:
            return ResNet(BasicBlock, [3, 4, 23, 3], num_classes=classes)
        return nas_attn.models.create(name, classes, size=32)

    for row in rows:
        name, pattern, spec = placement_of(row)
        spec = {"EMANet50": "ma", "EPSANet50": "psa"}[spec] if isinstance(spec, str) else spec
        classes, size = (int(row["config"].partition(f"{key}=")[2].split()[0]) for key in ("classes", "input"))
        cost = insert_at(backbone(name, classes), pattern, spec, size)
        assert (cost.params, cost.macs, cost.uncounted) == (int(row["params"]), int(row["macs"] or cost.macs), ()), row


@pytest.mark.parametrize("kind", [kind for kind in TYPES if kind != "none"])
def test_identity_insertion_changes_nothing_at_first_and_then_learns(kind):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 64, 3, padding=1), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(64 * 64, 2)
    ).eval()
    inserted = nas_attn.insert(model, {"0": kind}, IMAGES, identity=True)
    torch.testing.assert_close(inserted(IMAGES), model(IMAGES), rtol=0, atol=0)
    slot = inserted.attention_slots["at_0"]
    before = copy.deepcopy(slot.attention)
    optimizer = torch.optim.Adam(slot.parameters(), lr=0.01)
    inserted.train()
    torch.testing.assert_close(inserted(IMAGES), model(IMAGES), rtol=0, atol=0)
    for _ in range(3):
        optimizer.zero_grad()
        F.cross_entropy(inserted(IMAGES), torch.tensor([0, 1])).backward()
        optimizer.step()
    assert not torch.equal(inserted(IMAGES), model(IMAGES))
    pairs = list(zip(before.parameters(), slot.attention.parameters(), strict=True))
    assert not pairs or any(not torch.equal(old, new) for old, new in pairs)


def test_positions_act_where_they_say():
    model = ResNet(BasicBlock, [1, 1, 1, 1]).eval()  # it calls one in-place ReLU twice
    positions = ("mid", "pre_add", "after")
    inserted = nas_attn.insert(model, {f"stage1.block1.{position}": "se" for position in positions}, IMAGES)
    block, x = model.layer1[0], torch.randn(2, 64, 4, 4)
    mid, pre_add, after = (inserted.attention_slots[f"at_stage1_block1_{position}"] for position in positions)
    expected = after((pre_add(block.bn2(block.conv2(mid(block.bn1(block.conv1(x)).relu())))) + x).relu())
    torch.testing.assert_close(inserted.layer1[0](x), expected)


@pytest.fixture
def inserted():
    placement = {"stem": "cbam", "stage2.block1.mid": "se", "stage2.block1.replace": "psa", "stage3.end": "ca"}
    return nas_attn.insert(nas_attn.models.create("resnet8"), placement, IMAGES).eval()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_uses_its_own_attention(inserted, clone):
    expected, copied = inserted(IMAGES), clone(inserted)
    for parameter in inserted.attention_slots.parameters():
        parameter.data.add_(1)
    assert not torch.equal(inserted(IMAGES), expected)
    torch.testing.assert_close(copied(IMAGES), expected)


def test_the_result_compiles_and_exports(inserted):
    expected = inserted(IMAGES)
    torch.testing.assert_close(torch.compile(inserted, backend="eager", fullgraph=True)(IMAGES), expected)
    torch.testing.assert_close(torch.export.export(inserted, (IMAGES,)).module()(IMAGES), expected)


def test_the_callers_model_is_untouched_and_its_weights_still_load():
    model = nas_attn.models.create("resnet8").eval()
    expected = model(IMAGES)
    inserted = nas_attn.insert(model, {"stage*.block*.after": {"type": "se", "reduction": 4}}, IMAGES)
    assert not hasattr(model, "attention_slots")
    assert torch.equal(model(IMAGES), expected)
    assert not inserted.load_state_dict(model.state_dict(), strict=False).unexpected_keys


def test_a_seed_fixes_each_part_whatever_else_is_placed():
    factory = Factory(ModelSettings(name="resnet8"), (3, 8, 8), 10)
    plain = factory.build({}, {}, seed=5).state_dict()
    one = factory.build({}, {"stage3.end": {"type": "se"}}, seed=5).state_dict()
    two = factory.build({}, {"stem": {"type": "cbam"}, "stage3.end": {"type": "se"}}, seed=5).state_dict()
    assert all(torch.equal(plain[key], one[key]) for key in plain)
    assert all(torch.equal(one[key], two[key]) for key in one)
    assert not torch.equal(plain["conv1.weight"], factory.build({}, {}, seed=6).conv1.weight)


@pytest.mark.parametrize(
    ("placement", "message"),
    [
        ({"stage9.block1.after": "se"}, "unknown site"),
        ({"stem": "sse"}, "Did you mean 's"),
        ({"stem": {"reduction": 4}}, "expected an attention type"),
        ({"stage1.block1.replace": "se"}, "not made to replace"),
    ],
)
def test_bad_placements_are_refused(placement, message):
    with pytest.raises(UserError, match=message):
        nas_attn.insert(nas_attn.models.create("resnet8"), placement, IMAGES)
