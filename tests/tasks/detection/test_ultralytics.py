"""Ultralytics' networks as a study builds them."""

import json
import os

import pytest
import torch
from PIL import Image

from nas_attn.errors import UserError
from nas_attn.models.cost import count_parameters
from nas_attn.models.settings import ModelSettings
from nas_attn.space.choices import site_groups
from nas_attn.space.spec import Where
from nas_attn.study.loading import load_settings
from nas_attn.tasks.detection.networks.factory import DetectorFactory
from nas_attn.tasks.detection.ultralytics.network import build_yolo
from tests.tasks.detection.scenes import TINY_YOLO

pytestmark = pytest.mark.usefixtures("no_network")


def factory(name, classes=3, shape=(3, 64, 96), **more):
    return DetectorFactory(ModelSettings(name=f"ultralytics:{name}", **more), shape, classes)


def saved(file, description=TINY_YOLO, **more):
    network = build_yolo(TINY_YOLO, 3, 3)
    network.yaml, network.names = description, {0: "red", 1: "Green", 2: "blue"}
    torch.save({"model": None, "ema": network.half(), "train_args": {"imgsz": 96}, **more}, file)
    return network.float()


@pytest.mark.parametrize("name", ["v3-tiny", "v5n", "v6n", "v8n-p6", "v9t", "v10n", "12n", "26n"])
def test_each_family_detects_as_the_library_does_and_trains_attention(name):
    made = factory(f"yolo{name}.yaml", width=0.6 if name == "v10n" else 0.3, depth=0.1, shape=(3, 64, 64))
    model = made.build({}, {"model.4": "eca"}, seed=0)
    images = torch.rand(2, 3, 64, 64)
    model.train()(images, torch.tensor([[[8.0, 8, 50, 40, 2]], [[0, 0, 0, 0, -1]]])).backward()
    assert all(each.grad.abs().sum() > 0 for each in model.attention_slots.parameters())
    with torch.no_grad():
        for each in model.network.model[-1].parameters():  # untrained, it gives every cell the same square
            each.add_(torch.randn_like(each) * (each.dim() == 1))
        boxes, scores = model.eval().candidates(images)
        theirs = model.network(images)[0].mT
    centred = torch.cat([(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2], scores], 2)
    torch.testing.assert_close(centred, theirs, atol=1e-4, rtol=1e-4)


def test_sites_have_the_yamls_numbers_and_stay_out_of_the_head():
    layout = factory("yolo11n.yaml").layout({})

    def numbers(stage):
        groups = site_groups(layout, Where(per="block", stages=[stage], position=["after"]))
        return [int(name.removeprefix("model.")) for name in groups]

    assert numbers("backbone") == list(range(11)) and numbers("outputs") == [4, 6, 10]
    assert numbers("neck") == [13, 16, 17, 19, 20, 22]
    assert layout.at_modules(["model.9.cv1"])[0].stage == "backbone"
    for path in ("model.23.cv2.0", "model.9.cv1.bn"):  # the second would be lost when the library fuses its layers
        with pytest.raises(UserError, match="unknown module"):
            layout.at_modules([path])


def test_widths_lie_between_the_scales(tmp_path):
    (file := tmp_path / "own.yaml").write_text(json.dumps(TINY_YOLO))
    own = factory(file)
    counts = [count_parameters(own.backbone(knobs, 0)) for knobs in ({}, {"width": 1.5}, {"scale": "s"}, {"width": 2})]
    assert counts[0] < counts[1] < counts[2] == counts[3]
    assert count_parameters(factory(tmp_path / "own.yaml", scale="S").backbone({}, 0)) == counts[2]


def test_a_size_that_the_strides_do_not_divide_is_padded(tmp_path):
    (file := tmp_path / "own.yaml").write_text(json.dumps(TINY_YOLO))
    model, images = factory(file, shape=(3, 40, 56)).backbone({}, 0), torch.rand(2, 3, 40, 56)
    padded = torch.nn.functional.pad(images, (0, 8, 0, 8), value=114 / 255)
    targets = torch.tensor([[[8.0, 8, 50, 30, 2]]] * 2)
    assert model.train()(images, targets) == model(padded, targets)


def test_a_pt_file_keeps_its_weights_and_known_classes_and_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    source = saved(file := tmp_path / "best.pt", optimizer=Trap())
    started = factory(file, classes=2, pretrained=True)
    network = started.backbone({}, seed=1).network
    assert torch.equal(network.model[0].conv.weight, source.model[0].conv.weight)
    assert not (tmp_path / "ran").exists()
    kept = started.kept_classes({}, ["blue", "green"])
    assert set(kept) == set(started.fit({}).heads) and len(kept) == 2
    for path, state in kept.items():
        assert torch.equal(state["weight"], source.get_submodule(path.removeprefix("network.")).weight[[2, 1]])
    assert started.kept_classes({}, ["blue", "pink"]) == {}
    settings = load_settings({"model": f"ultralytics:{file}", "data": "voc2007"})
    assert (settings.task, settings.model.pretrained) == ("detection", True)
    assert DetectorFactory.trained_inputs(settings.model) == {"image_size": 96, "resize": "letterbox"}


def test_a_description_runs_no_code(tmp_path):
    call = f"__import__('os').mkdir({str(tmp_path / 'ran')!r})"
    for change in ({"activation": call}, {"activation": f"nn.ReLU({call})"}, {"backbone": [[-1, 1, "torch_load", []]]}):
        (tmp_path / "own.yaml").write_text(json.dumps(TINY_YOLO | change))
        saved(tmp_path / "own.pt", TINY_YOLO | change)
        for name in ("own.yaml", "own.pt"):
            with pytest.raises(UserError, match=r"activation must be a layer|no layer that"):
                factory(tmp_path / name).fit({})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "name, more, message",
    [
        ("yolo11n-seg.yaml", {}, "ends in Segment"),
        ("rtdetr-l.yaml", {}, "ends in RTDETRDecoder"),
        ("yolo111n.yaml", {}, "unknown Ultralytics model"),
        ("mine.pt", {}, "publishes no weights of that name"),
        ("yolo11n.yaml", {"scale": "q"}, "unknown scale"),
        ("yolo11n.yaml", {"widht": 1}, "Did you mean 'width'"),
        ("yolo11n.yaml", {"pretrained": True}, "a yaml has no weights"),
        ("yolo11n.yaml", {"mean": [0.5] * 3}, "pixels from 0 to 1"),
        ("{}/data.yaml", {}, "belongs in data.source"),
        ("{}/cut.pt", {}, "is damaged"),
    ],
)
def test_mistakes(name, more, message, tmp_path):
    (tmp_path / "data.yaml").write_text("names: [cat]")
    (tmp_path / "cut.pt").write_bytes(b"PK\3\4")
    with pytest.raises(UserError, match=message):
        factory(name.format(tmp_path), **more).fit({})


def test_the_learning_rate_for_new_weights_is_only_that_of_adamw():
    studies = [{"training": {"optimizer": name}} for name in ("adamw", "sgd")] + [{"model": "ultralytics:yolo11n.pt"}]
    loaded = [load_settings({"model": "ultralytics:yolo11n.yaml", "data": "voc2007"} | each) for each in studies]
    assert [each.training.learning_rate for each in loaded] == [0.005, None, None]


def test_a_file_without_the_prefix_gets_the_line_to_write():
    with pytest.raises(UserError, match=r"write ultralytics:yolo11n\.pt"):
        load_settings({"model": "yolo11n.pt", "data": "voc2007"})


def test_the_library_is_offline_and_leaves_pillow_alone(monkeypatch):
    factory("yolo11n.yaml")
    monkeypatch.delenv("YOLO_OFFLINE", raising=False)  # as after a call from Python
    from ultralytics import utils

    assert not (utils.ONLINE or utils.AUTOINSTALL or utils.SETTINGS["sync"])
    assert not (utils.is_online() or utils.checks.is_online() or utils.downloads.is_online())
    assert Image.open.__module__ == "PIL.Image"
