"""Studies of the user's own model, attention, loss, metric, optimiser and training."""

import numpy as np
import pytest

import nas_attn
from nas_attn.errors import StudyError, UserError

OWN = """
import torch
import nas_attn
from torch import nn
from parts_of_mine import WIDTH

def build(num_classes, channels):
    layers = [nn.Conv2d(channels, WIDTH, 3), nn.ReLU(), nn.Conv2d(WIDTH, WIDTH, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4 * WIDTH, num_classes))

@nas_attn.attention.register("fragile")
class Fragile(nn.Module):
    def __init__(self, channels, breaks=False):
        super().__init__()
        self.breaks, self.gain = breaks, nn.Parameter(torch.ones(channels, 1, 1))

    def forward(self, x):
        if self.breaks and self.training:
            raise KeyError("broken on purpose")
        return x * self.gain

def loss(scores, labels):
    return scores.sum() * 0 + 7

def metric(scores, labels):
    return 42

def optimizer(model):
    return torch.optim.RMSprop(model.parameters())

def transform(images):
    raise ValueError(f"got {tuple(images.shape)} {images.dtype}")

def train(model, seed):
    score = 60 + 20 * hasattr(model, "attention_slots") + seed % 3 / 10
    return {"accuracy": score, "test_accuracy": score}
"""


@pytest.fixture
def search(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN)
    (tmp_path / "parts_of_mine.py").write_text("WIDTH = 8")
    tiny |= {"model": "own.py:build", "plugins": ["own.py"]}
    yield lambda overrides: nas_attn.search(tiny, "study", overrides, progress=False)
    nas_attn.attention.TYPES.pop("fragile", None)


def test_a_failing_plug_in_is_recorded_with_its_cause_and_the_search_goes_on(search):
    space = {"attention": {"none": {}, "fragile": {"breaks": [False, True]}}, "where": {"stages": [1]}}
    results = (study := search({"space": space, "search.sampler": "grid"})).results()
    assert set(study.runs()["error"].dropna()) == {"KeyError: 'broken on purpose'"}
    assert results[results["status"] == "failed"][["runs", "on_front"]].to_numpy().tolist() == [[0, False]]
    assert results["verdict"].notna().any()


def test_the_users_loss_metric_and_optimiser_are_used(search):
    study = search(
        {f"training.{key}": f"own.py:{key}" for key in ("loss", "metric", "optimizer")} | {"space.where": {}}
    )
    assert all(run.curve == [(7, 42), (7, 42)] for run in study.history.runs.values())


def test_a_study_in_which_all_failed_starts_again_once_the_code_is_mended(search, tmp_path):
    settings = {"training.transform": "own.py:transform", "space.where": {}}
    with pytest.raises(StudyError, match=r"got \(64, 1, 14, 14\) torch\.uint8"):
        search(settings)
    (tmp_path / "own.py").write_text(OWN.replace("raise ValueError(", "return images.flip(3)  # "))
    assert set(search(settings).runs()["status"]) == {"complete"}


def test_a_training_function_gives_the_scores_and_only_real_edits_are_refused(search, tmp_path):
    settings = {"training.function": "own.py:train", "space.where": {}, "confirm.seeds": 3}
    assert search(settings).results()["verdict"].dropna().tolist() == ["better"]
    (tmp_path / "own.py").write_text(f"# a comment\n{OWN}")
    search(settings)
    (tmp_path / "parts_of_mine.py").write_text("WIDTH = 16")
    with pytest.raises(UserError, match=r"model\.name was a file with the content"):
        search(settings)


def test_where_attention_must_help_the_search_finds_it_and_calls_it_better(tmp_path):
    """A flag in one corner says which of two channels holds the answer, which is drawn far from the flag.

    Local convolutions and a mean cannot combine the two. A gate from the whole map can; one per pixel cannot.
    """
    rng, arrays = np.random.default_rng(0), {}
    for split, count in (("train", 1024), ("val", 400), ("test", 400)):
        images, flags, bits = (
            rng.normal(0, 0.1, (count, 3, 12, 12)),
            rng.integers(2, size=count),
            rng.integers(2, size=(count, 2)),
        )
        images[:, 2, :3] += 2 * flags[:, None, None] - 1
        images[:, :2, 8:] += 2 * bits[:, :, None, None] - 1
        arrays |= {f"x_{split}": images.astype("float32"), f"y_{split}": bits[np.arange(count), flags]}
    np.savez(tmp_path / "arrays.npz", **arrays)
    (tmp_path / "local.py").write_text(
        "from torch import nn\n"
        "def build():\n"
        "    layers = [nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU()]\n"
        "    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2))\n"
        "import nas_attn\n"
        "@nas_attn.attention.register('per_pixel')\n"
        "class PerPixel(nn.Module):\n"
        "    def __init__(self, channels):\n"
        "        super().__init__()\n"
        "        self.mask = nn.Conv2d(channels, channels, 1)\n"
        "    def forward(self, x):\n"
        "        return x * self.mask(x).sigmoid()\n"
    )
    settings = {
        "model": f"{tmp_path}/local.py:build",
        "plugins": tmp_path / "local.py",
        "data": tmp_path / "arrays.npz",
        "space": {"attention": {"none": {}, "per_pixel": {}, "se": {"reduction": 1}}, "where": {"position": "after"}},
        "training": {"epochs": 6, "learning_rate": 0.03, "augment": False},
        "search": {"trials": 6},
        "confirm": {"finalists": 1, "seeds": 5},
        "cluster": {"runner": "local"},
    }
    study = nas_attn.search(settings, tmp_path / "study", progress=False)
    del nas_attn.attention.TYPES["per_pixel"]
    (winner,) = study.results().query("verdict == 'better'").itertuples()
    assert "se(" in winner.architecture
    assert winner.gain > 15 and winner.win == "more_accurate"
    assert study.recommendation().id == winner.id


@pytest.mark.parametrize("kind", ["none", "m3att", "nonlocal"])
def test_a_model_that_flattens_with_view_trains(tiny, tmp_path, kind):
    (tmp_path / "viewing.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.conv1, self.conv2, self.fc = nn.Conv2d(1, 8, 3), nn.Conv2d(8, 8, 3), nn.Linear(800, 10)\n"
        "    def forward(self, x):\n"
        "        x = self.conv2(self.conv1(x).relu())\n"
        "        return self.fc(x.view(x.size(0), -1))\n"
    )
    tiny |= {"model": f"{tmp_path}/viewing.py:Net", "training": {"epochs": 2, "augment": {"zoom": 0.1}}}
    study = nas_attn.train(tiny, {"attention": {"conv2": kind}}, tmp_path / "study", progress=False)
    assert study.results()["test_accuracy"][0] > 25


def test_a_metric_that_is_undefined_on_some_resamples_is_still_confirmed(search, tmp_path):
    (tmp_path / "rare.py").write_text(
        "def metric(scores, labels):\n    return 100 * (scores.argmax(1) == labels)[labels == 0].float().mean()"
    )
    study = search({"training.metric": "rare.py:metric", "data.max_val": 10, "data.max_test": 10, "space.where": {}})
    assert study.results()["gain_high"].notna().any()


def test_plan_explains_an_error_in_the_users_training_code(search, tiny):
    with pytest.raises(UserError, match="training the plain backbone fails: ValueError: got"):
        nas_attn.plan(tiny, {"training.transform": "own.py:transform", "space.where": {}}, progress=False)
