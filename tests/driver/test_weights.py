"""Studies that start from trained weights, or go on in a folder."""

import runpy

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision import transforms

import nas_attn
from nas_attn.data.settings import DataSettings
from nas_attn.driver.weights import with_trained_inputs
from nas_attn.export import writer
from nas_attn.models.factory import Factory
from nas_attn.models.settings import ModelSettings
from nas_attn.models.sites import Layout

ATTENTION = {"attention": {"stage1.block1.after": "se", "stem": "simam"}}
PUBLISHED = """
from torch import nn

def build(channels, classes, pretrained=False):
    model = nn.Sequential(nn.Conv2d(channels, 8, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, classes))
    model.pretrained_cfg = {"input_size": (3, 12, 12), "crop_pct": 0.75, "mean": [0.5], "std": [0.25]}
    return model
"""


@pytest.fixture
def export(monkeypatch, tmp_path):
    monkeypatch.setattr(writer, "check", lambda *_: {})  # a process for each; tests/export covers it
    return lambda study, name: nas_attn.write_export(study, tmp_path / name, skip=["onnx", "pt2"])[0]


def test_training_goes_on_from_an_export_with_its_attention_and_inputs(tiny, tmp_path, export):
    given = {"model.mean": [0.1], "model.std": [0.7], "data.crop": 0.8}
    first = nas_attn.train(tiny, ATTENTION, tmp_path / "first", given, progress=False)
    weights = export(first, "a").folder / "weights.safetensors"
    del tiny["data"]["image_size"]
    still = {"model.checkpoint": weights, "training.learning_rate": 1e-9}
    second = nas_attn.train(tiny, ATTENTION, tmp_path / "second", still, progress=False)
    assert second.history.study.data == first.history.study.data
    columns = ["accuracy", "params"]
    assert second.results()[columns].equals(first.results()[columns])
    assert load_file(export(second, "b").folder / "weights.safetensors").keys() == load_file(weights).keys()


def test_a_checkpoint_gets_the_normalisation_that_it_was_trained_with(tiny, tmp_path):
    first = nas_attn.train(tiny, None, tmp_path / "first", {"model.mean": [0.5], "model.std": [0.5]}, progress=False)
    torch.save(load_file(first.folder / "weights/0.safetensors"), tmp_path / "w.pt")
    second = nas_attn.train(tiny, None, tmp_path / "second", {"model.checkpoint": tmp_path / "w.pt"}, progress=False)
    assert (second.history.study.data.mean, second.history.study.data.std) == ([127.5], [127.5])


def test_pretrained_weights_set_size_and_crop_in_the_study_and_its_export(tiny, tmp_path, export):
    (tmp_path / "net.py").write_text(PUBLISHED)
    del tiny["data"]["image_size"]
    tiny["model"] = {"name": f"{tmp_path}/net.py:build", "pretrained": True}
    study = nas_attn.train(tiny, out=tmp_path / "study", progress=False)
    script = runpy.run_path(str(export(study, "export").folder / "model.py"))
    (image := Image.radial_gradient("L")).save(tmp_path / "image.png")
    steps = transforms.Resize(16), transforms.CenterCrop(12), transforms.ToTensor(), transforms.Normalize(0.5, 0.25)
    torch.testing.assert_close(script["read"](tmp_path / "image.png")[0], transforms.Compose(steps)(image))


@pytest.mark.parametrize(
    ("name", "given", "size", "crop"),
    [
        ("torchvision:inception_v3", {}, 299, 299 / 342),
        ("timm:test_resnet.r160_in1k", {}, 160, 0.95),
        ("timm:test_resnet.r160_in1k", {"crop": 1}, 160, 1),
        ("timm:test_resnet.r160_in1k", {"resize": "pad"}, 160, 1),
        ("timm:test_resnet.r160_in1k", {"image_size": 64}, 64, 1),
    ],
)
def test_a_library_says_what_inputs_its_weights_expect(name, given, size, crop):
    inputs = Factory.trained_inputs(ModelSettings(name=name, pretrained=True))
    data = with_trained_inputs(DataSettings(source="photos", **given), inputs)
    assert (data.size, data.crop) == ((size, size), crop)


def test_the_latest_training_in_a_folder_is_the_one_reported_and_exported(tiny, tmp_path, export, caplog):
    picks = []
    for architecture in (None, ATTENTION, None):
        assert "already finished" not in caplog.text
        picks.append(export(nas_attn.train(tiny, architecture, tmp_path / "study", progress=False), "export"))
    assert ["simam" in each.summary[0] for each in picks] == [False, True, False]
    assert "raise --seeds" in caplog.text


def test_a_study_keeps_the_sites_that_it_recorded(tiny, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(Layout, "_completed", lambda _, sites, graph: [each for each in sites if each.stage != 2])
        nas_attn.search(tiny, tmp_path, {"search.trials": 0, "confirm.seeds": 0}, progress=False)
    placed = [each.attention for each in nas_attn.search(tiny, tmp_path, progress=False).history.architectures.values()]
    assert {site.partition(".")[0] for each in placed for site in each} == {"stem", "stage1", "stage3"}


def test_a_finished_study_says_how_to_extend_it(tiny, tmp_path, caplog):
    for is_finished in (False, True):
        nas_attn.search(tiny, tmp_path, {"search.trials": 1, "confirm.seeds": 0}, progress=False)
        assert ("already finished" in caplog.text and "raise search.trials" in caplog.text) == is_finished
