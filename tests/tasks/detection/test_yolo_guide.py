"""docs/yolo.md in shortened form: from a yaml to an export, and back into Ultralytics."""

import base64
import gzip
import json
import re
import shlex
import shutil
from pathlib import Path

import onnx
import pytest
import torch
from typer.testing import CliRunner

import nas_attn
from nas_attn.cli.main import app
from nas_attn.guest import as_guest
from nas_attn.study.loading import load_settings
from tests.tasks.detection.exported import check_in_this_process, imported
from tests.tasks.detection.scenes import COLOURS, TINY_YOLO, as_yolo, scenes

GUIDE = (Path(__file__).parents[3] / "docs/yolo.md").read_text("utf-8")
STUDIES = dict(re.findall(r"```yaml\n# (\S+)\n(.*?)```", GUIDE, re.DOTALL))
[COMMANDS], [WAY_BACK] = (re.findall(rf"```{kind}\n(.*?)```", GUIDE, re.DOTALL) for kind in ("sh", "python"))
SHORTENED = {
    "data.image_size": 64,
    "space": "{attention: [none, se], where: {per: network, stages: [outputs, neck], position: [after]}}",
    "training": "{epochs: 20, batch_size: 8, learning_rate: 0.02, precision: float32}",
    "search.trials": 1,
    "confirm.seeds": 0,
    "cluster": "{runner: local, cpus_per_trial: 1, gpus_per_trial: 0}",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory, no_network):
    """The folder after the guide's commands, what `plan` printed, and the exported network's row of the results."""
    folder = as_yolo(tmp_path_factory.mktemp("guide"), scenes({"train": 32, "val": 8, "test": 8}, [(64, 64)]))
    (folder / "yolo11n.yaml").write_text(json.dumps(TINY_YOLO))  # a file goes before the library's model
    for name, text in STUDIES.items():
        (folder / name).write_text(text)
    printed = []
    with pytest.MonkeyPatch.context() as patch:
        check_in_this_process(patch)
        patch.chdir(folder)
        for _, *words in map(shlex.split, COMMANDS.splitlines()):
            more = [f"--set={key}={value}" for key, value in SHORTENED.items()]
            if words[0] == "export":
                [row] = nas_attn.open_study(words[1]).results().query("architecture != 'plain'").to_dict("records")
                more = ["--pick", row["id"], "--skip", "onnx", "--skip", "pt2"]
            result = CliRunner().invoke(app, words + more, catch_exceptions=False)
            printed.append(result.output)
    return folder, printed[0], row


@pytest.fixture
def model(project, monkeypatch):
    from ultralytics import utils

    monkeypatch.chdir(project[0])
    monkeypatch.setattr(utils, "RUNS_DIR", project[0] / "runs")
    with as_guest(), imported(project[0] / "exports/cells") as module:
        yield module
    torch.use_deterministic_algorithms(False)  # which its trainer switches on


def test_plan_and_report_name_the_yamls_layers(project):
    folder, plan, row = project
    assert re.findall(r"(model\.\d+) .*in the (\w+)", plan)[-2:] == [("model.3", "backbone"), ("model.6", "neck")]
    assert row["architecture"].endswith("@model.2,model.3,model.6")
    packed = re.search('id="data">(.*?)<', (folder / "reports/cells.html").read_text("utf-8"))[1]
    assert b"at model.6" in gzip.decompress(base64.b64decode(packed))
    assert WAY_BACK in (folder / "exports/cells/README.md").read_text("utf-8")


def test_the_second_study_is_valid(project):
    settings = load_settings(project[0] / "cbam.yaml")
    assert settings.space.backbone["scale"] == ["n", "s"] and settings.data.image_size == 640


def test_the_library_finds_the_same_boxes_and_score(project, model):
    yolo, photo = model.yolo(), "valid/images/p32.png"
    assert list(yolo.names.values()) == list(COLOURS)  # the study had them sorted
    ours = model.locate(model.predict(model.build(), model.read(photo))[0], photo, least_score=0)[0]
    theirs = yolo.predict(photo, conf=0.001)[0].boxes.data[0]
    torch.testing.assert_close(theirs[:5], ours[:5], atol=1e-2, rtol=0)
    assert yolo.names[int(theirs[5])] == model.CLASSES[int(ours[5])]
    assert project[2]["accuracy"] > 50
    found = 100 * yolo.val(data="data.yaml", rect=False, plots=False).box.map50
    assert found == pytest.approx(project[2]["accuracy"], abs=1)


def test_the_way_back_keeps_the_attention(project, model):
    shutil.copy("valid/images/p32.png", "photo.jpg")
    given = {}
    exec(WAY_BACK.replace("epochs=100", "epochs=1, nbs=16").replace('"data.yaml"', '"data.yaml", plots=False'), given)
    before, after = model.yolo().model, given["again"].model
    pairs = list(zip(before.attention_slots.parameters(), after.attention_slots.parameters(), strict=True))
    assert pairs and all(0 < (old - new).abs().max() < 0.05 for old, new in pairs if old.dim() > 1)
    images = torch.rand(1, 3, 64, 64)
    with torch.no_grad():
        gated = after(images)[0]
        for each in after.attention_slots.parameters():
            each.zero_()
        assert not torch.allclose(gated, after(images)[0], atol=1e-3)
    graph = onnx.load(given["yolo"].trainer.best.with_suffix(".onnx")).graph
    assert sum("attention" in each.name for each in graph.initializer) >= 3
