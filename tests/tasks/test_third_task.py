"""A task that the package does not have, written wholly in this file: estimating how bright an image is."""

import subprocess
import sys

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

import nas_attn
from nas_attn.data.listing import TRAIN, Listing, Source
from nas_attn.data.prepare import cached_or_built
from nas_attn.data.splits import divide
from nas_attn.tasks import TASKS
from nas_attn.tasks.info import Insight, TaskInfo
from nas_attn.tasks.task import Task

PANEL = "{% for _, insight in view.insights %}<p>Mean estimate: {{ insight.mean_estimate }}</p>{% endfor %}"


def read(*_):
    rng = np.random.default_rng(0)
    shares = rng.random(300)
    images = (255 * (rng.random((300, 12, 12, 1)) < shares[:, None, None, None])).astype(np.uint8)
    return Listing(images, shares, [TRAIN] * 300, str)


def select_shares(listing, scan, image_format, settings):
    selection = divide(listing, scan, settings, list(range(300)), ["brightness"], np.zeros(300, int))
    selection.labels = {name: listing.labels[at].astype(np.float32) for name, at in selection.indices.items()}
    return selection


class Brightness(Task):
    output_name, output = "brightness", "N × 1 shares of white pixels."
    describe_code = "def describe(share):\n    return f'{float(share):.2f}'"

    @staticmethod
    def prepare(settings, *, progress=True):
        return cached_or_built(Source([], read), select_shares, settings, progress)

    @staticmethod
    def recipe_defaults(fine_tunes, mirror, side):
        return {"metric": "closeness", "epochs": 8, "batch_size": 32, "learning_rate": 0.02}

    def training_batch(self, images, labels, generator):
        return self.data.normalise(images), labels

    def loss(self, model, inputs, targets):
        return F.mse_loss(self.predict(model, inputs)[:, 0], targets)

    def predict(self, model, inputs):
        return model(inputs).float()

    def scorer(self, predictions, labels):
        errors = (predictions[:, 0] - labels).abs().numpy()
        return lambda images: 100 * float(1 - errors[images].mean())

    def insight(self, model):
        return {"mean_estimate": model.eval()(self.data.normalise(self.first_images())).mean().item()}

    def first_images(self):
        return next(self.data["val"].batches(torch.arange(8), 8))[0]


class BrightnessInsight(Insight):
    mean_estimate: float | None = None


def test_it_goes_through_search_report_and_export_with_one_entry_in_the_table(tmp_path, monkeypatch):
    (panel := tmp_path / "estimates.html").write_text(PANEL)
    info = TaskInfo(
        f"{__name__}:Brightness",
        metrics={"closeness": "closeness to the truth"},
        datasets={"speckles": "random dots"},
        insight=BrightnessInsight,
        panels=(panel,),
    )
    monkeypatch.setitem(TASKS, "brightness", info)
    settings = {
        "task": "brightness",
        "model": {"name": "resnet8", "width": 0.25},
        "data": "speckles",
        "space": {"attention": ["none", "eca"]},
        "search": {"trials": 2},
        "confirm": {"seeds": 2, "finalists": 1},
        "cluster": {"runner": "local", "cpus_per_trial": 1},
    }
    assert "Expected time" in nas_attn.plan(settings, progress=False)
    study = nas_attn.search(settings, tmp_path / "study", progress=False)
    assert study.results()["accuracy"].min() > 85  # always guessing a half scores 75

    page = (tmp_path / "study/report.html").read_text("utf-8")
    assert "closeness to the truth" in page and page.count("Mean estimate: 0.") >= 2

    (export,) = nas_attn.write_export(study, tmp_path / "export", progress=False)
    assert set(export.differences) == {"model.py", "model.onnx", "model.pt2"}
    Image.fromarray(np.random.default_rng(1).random((12, 12)) < 0.8).save(tmp_path / "bright.png")
    assert (
        0.6 < float(subprocess.check_output([sys.executable, export.folder / "model.py", tmp_path / "bright.png"])) < 1
    )
