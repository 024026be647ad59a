import json
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import nas_attn
from nas_attn.cli.main import app
from nas_attn.export import writer
from nas_attn.export.writer import escaped

GRAPHS = ("onnx", "pt2")

AS_A_USER = """
import json, runpy, sys
from pathlib import Path

sys.modules["nas_attn"] = None
import onnxruntime, torch

torch.set_num_threads(1)
files, results = sorted(Path(sys.argv[1]).glob("*/*.png")), {}
for folder in sys.argv[2:]:
    sys.argv = ["model.py", str(files[0])]
    script = runpy.run_path(f"{folder}/model.py", run_name="__main__")
    network, inputs = script["build"](), script["read"](*files)
    assert not any(module.training for module in network.modules())
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    outputs = [
        script["predict"](network, inputs),
        session.run(["scores"], {"images": inputs.numpy()})[0],
        torch.export.load(f"{folder}/model.pt2").module()(inputs),
    ]
    results[folder] = [[script["CLASSES"][index] for index in each.argmax(1)] for each in outputs]
print(json.dumps(results))
"""


BRANCHING = """
from torch import nn

class Branching(nn.Sequential):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)

def build(channels, classes):
    print("building")
    layers = nn.Conv2d(channels, 8, 3, 2), nn.ReLU(), nn.Conv2d(8, 8, 3, 2), nn.ReLU()
    return Branching(*layers, nn.Flatten(), nn.Linear(32, classes))

def fit(model, seed):
    return {"accuracy": 77.0, "test_accuracy": 66.0}
"""


def with_attention(study):
    return study.results().query("id != plain_id and verdict.notna()").iloc[0]


def best_score(study, name):
    return study.runs().query("id == @name")["accuracy"].max()


def test_exports_reproduce_the_recorded_accuracy_without_the_package(
    searched, from_torchvision, from_own_files, pictures, tmp_path, capfd, fresh_plug_ins
):
    recorded = {}
    for number, study in enumerate((searched, from_torchvision, from_own_files)):
        name = with_attention(study)["id"] if study is searched else study.results()["id"][0]
        (export,) = nas_attn.write_export(study.folder, tmp_path / str(number), name[:7], progress=False)
        recorded[str(export.folder)] = best_score(study, name)
        assert f"{best_score(study, name):.2f}% on validation" in (export.folder / "README.md").read_text("utf-8")
    assert capfd.readouterr().out == ""

    command = [sys.executable, "-c", AS_A_USER, pictures / "val", *recorded]
    *printed, results = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    truth = [file.parent.name for file in sorted(pictures.glob("val/*/*.png"))]
    for line, (folder, formats) in zip(printed, json.loads(results).items(), strict=True):
        assert line == formats[0][0]
        for guesses in formats:
            assert len(set(guesses)) > 1
            assert 100 * sum(map(str.__eq__, guesses, truth)) / len(truth) == pytest.approx(recorded[folder])

    readme, script = ((tmp_path / "0" / name).read_text("utf-8") for name in ("README.md", "model.py"))
    assert "<script>" not in readme and "<b>" not in readme and "=1+1\\|\\*é\\*" in readme
    assert not any(word in script for word in ("nas_attn", "Bottleneck", "SqueezeExcitation", "is_eager"))
    assert not any(bytes(tmp_path.parent) in file.read_bytes() for file in (tmp_path / "2").glob("*.*"))


def test_a_front_without_weights_is_trained_again_and_feeds_train(copied, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(writer, "check", lambda *_: {})  # a process for each; the test above covers it
    shutil.rmtree(copied / "weights")
    before = {file: file.read_bytes() for file in copied.rglob("*.*")}
    study = nas_attn.open_study(copied)
    arguments = [
        "export",
        str(copied),
        "--pick",
        "Front",
        "--out",
        str(tmp_path / "front"),
        "--skip",
        "onnx",
        "--skip",
        "pt2",
    ]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)

    assert {file: file.read_bytes() for file in copied.rglob("*.*")} == before
    assert {each.name for each in (tmp_path / "front").glob("n*")} == set(study.front()["id"])
    for name in study.front()["id"]:
        assert f"No weights were kept for {name}" in caplog.text
        assert f"trained again): accuracy {best_score(study, name):.2f}% on validation" in result.stdout

    row = study.front().iloc[-1]
    recorded = study.history.study.settings.model_dump(mode="json")
    file_without_knobs = {key: recorded[key] for key in ("data", "training", "cluster")} | {"model": "resnet8"}
    architecture = tmp_path / "front" / row["id"] / "architecture.json"
    final = nas_attn.train(file_without_knobs, architecture, tmp_path / "final", with_validation=True, progress=False)
    assert final.results()[["params", "macs"]].values.tolist() == [[row["params"], row["macs"]]]
    (export,) = nas_attn.write_export(final, tmp_path / "front", min_accuracy=1, skip=GRAPHS)
    assert f"accuracy {final.results()['test_accuracy'][0]:.2f}% on test." in export.summary[1]
    assert not list((tmp_path / "front").glob("n*"))


def test_a_script_that_differs_from_the_trained_model_is_not_published(searched, tmp_path, monkeypatch):
    write_script = writer.write_script

    def forgetting_eval(folder, *rest):
        write_script(folder, *rest)
        script = folder / "model.py"
        script.write_bytes(script.read_bytes().replace(b"model.eval()", b"model"))

    monkeypatch.setattr(writer, "write_script", forgetting_eval)
    with pytest.raises(nas_attn.UserError, match=r"model\.py differs from the trained model"):
        nas_attn.write_export(searched, tmp_path / "out", skip=GRAPHS)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("damage", ["cut", "zeroed"])
def test_weights_that_are_not_the_recorded_ones_are_refused(copied, tmp_path, damage):
    for file in copied.glob("weights/*"):
        content = file.read_bytes()
        header = 8 + int.from_bytes(content[:8], "little")
        file.write_bytes(content[:header] + bytes(len(content) - header if damage == "zeroed" else 0))
    with pytest.raises(nas_attn.UserError, match="does not give the recorded network"):
        nas_attn.write_export(copied, tmp_path / "out", "accuracy")


def test_arrays_a_training_function_and_a_model_that_has_no_graph(tmp_path, capfd):
    rng = np.random.default_rng(0)
    images = rng.normal(size=(90, 12, 12, 5)).astype(np.float32)
    np.savez(tmp_path / "arrays.npz", x=images, y=np.arange(90) % 3)
    (file := tmp_path / "branching.py").write_text(BRANCHING)
    settings = {"model": f"{file}:build", "data": str(tmp_path / "arrays.npz"), "training": {"function": f"{file}:fit"}}
    study = nas_attn.train(settings, out=tmp_path / "study", overrides={"cluster.cpus_per_trial": 1}, progress=False)
    capfd.readouterr()
    with pytest.raises(nas_attn.UserError, match=r"data-dependent.*--skip pt2 --skip onnx"):
        nas_attn.write_export(study, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    (export,) = nas_attn.write_export(study, tmp_path / "out", skip=GRAPHS)
    assert capfd.readouterr().out == ""
    assert "77.00% on validation" in export.summary[1] and "training.function" in export.summary[-1]

    np.save(tmp_path / "one.npy", images[0])
    script = runpy.run_path(str(export.folder / "model.py"))
    expected = (images[0] - script["MEAN"]) / script["STD"]
    np.testing.assert_allclose(script["read"](tmp_path / "one.npy")[0].permute(1, 2, 0), expected, atol=1e-5)


def test_markdown_shows_text_as_it_is():
    assert escaped("_a_b_ [x](y)\n# <i>&") == "\\_a_b\\_ \\[x\\](y) \\# &lt;i&gt;&amp;"
