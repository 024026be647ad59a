"""Detection from end to end, on pictures of coloured rectangles."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

import nas_attn
from nas_attn.export.writer import write_export
from nas_attn.tasks.detection.task import Detection
from tests.tasks.detection.exported import check_in_this_process
from tests.tasks.detection.scenes import as_voc, scenes

MADE = scenes({"train": 48, "val": 8, "test": 8})
LISTED = """
from torch import nn
from torchvision.models.detection.ssd import SSD
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator


class Own(SSD):
    pass


def build(num_classes):
    assert num_classes in (3, 4)
    layers = [nn.Sequential(nn.Conv2d(a, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU()) for a in (3, 16, 16)]
    return Own(nn.Sequential(*layers), DefaultBoxGenerator([[2]], scales=[0.25, 0.3]), (300, 300), num_classes)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    manual = (Path(__file__).parents[3] / "docs/detection.md").read_text("utf-8")
    (folder / "tiny_yolo.py").write_text(re.search(r"# tiny_yolo.py\n(.*?)```", manual, re.DOTALL)[1])
    (folder / "listed.py").write_text(LISTED)
    as_voc(folder / "data", MADE)
    return folder


def study(project, model, epochs):
    return {
        "task": "detection",
        "model": model,
        "data": {"source": str(project / "data"), "image_size": 64, "folds": 1},
        "space": {"attention": ["none", "eca"], "where": {"stages": ["outputs", "neck"], "position": "after"}},
        "training": {"epochs": epochs, "batch_size": 8, "learning_rate": 0.02, "precision": "float32"},
        "search": {"trials": 1},
        "confirm": {"seeds": 2, "finalists": 1},
        "cluster": {"runner": "local", "cpus_per_trial": 1, "gpus_per_trial": 0},
    }


def test_the_manuals_example_is_searched_reported_and_exported(project, tmp_path):
    searched = nas_attn.search(study(project, f"{project}/tiny_yolo.py:build", 10), tmp_path / "s", progress=False)
    assert set(searched.runs()["status"]) == {"complete"} and searched.results()["accuracy"].min() > 50
    insights = [json.loads(file.read_text()) for file in searched.folder.glob("insights/*.json")]
    assert len(insights) == 2 and all(len(each["curves"]) == 3 and each["scenes"][0]["found"] for each in insights)
    assert "What the detectors find" in (tmp_path / "s/report.html").read_text("utf-8")

    [export] = write_export(searched, tmp_path / "out", progress=False)
    assert export.differences["model.onnx"] < 0.01
    script, file = runpy.run_path(str(export.folder / "model.py")), project / "data/JPEGImages/p49.png"
    found = script["locate"](script["predict"](script["build"](), script["read"](file))[0], file, least_score=0)
    wanted = torch.tensor([box[1:] for box in MADE[49].boxes]).float()
    assert box_iou(found[:1, :4], wanted).max() > 0.6  # in the pixels of the file, which was letterboxed


@pytest.mark.parametrize(
    "model", ["listed.py:build", {"name": "yolov4", "width": 0.06, "depth": 0.1, "activation": "relu"}]
)
def test_other_kinds_learn_and_run_by_themselves(project, tmp_path, monkeypatch, model):
    monkeypatch.chdir(project)
    check_in_this_process(monkeypatch)
    architecture = {"attention": {"stage2.end": "se"}}
    trained = nas_attn.train(study(project, model, 25), architecture, tmp_path / "s", progress=False)
    assert trained.results()["test_accuracy"].item() > 40
    [export] = write_export(trained, tmp_path / "out", skip=["onnx", "pt2"], progress=False)
    assert export.differences["model.py"] < 0.01


def test_boxes_are_compared_in_any_order():
    rng = np.random.default_rng(0)
    rows = np.concatenate([99 * rng.random((2, 100, 4)), rng.random((2, 100, 1)), np.zeros((2, 100, 1))], 2)
    assert Detection.difference(rows[:, ::-1], rows, 0.1) == 0
    tipped = rows.copy()
    tipped[0, 0, 5] = -1
    assert Detection.difference(tipped, rows, 0.1) == 0
    for column in range(6):
        assert Detection.difference(rows + np.eye(6)[column], rows, 0.1) > 0.1
