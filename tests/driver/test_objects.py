"""Studies whose model, data, loss, metric and attention are Python objects."""

import copy
import os
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from nbclient import NotebookClient
from nbformat import read
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import nas_attn
from nas_attn import attention
from nas_attn.codegen.live_source import source_of
from nas_attn.errors import StudyError, UserError
from nas_attn.export import writer
from nas_attn.export.trained import restore
from nas_attn.guest import as_guest
from nas_attn.models.instance import is_trained, redraw

GRAPHS = ("onnx", "pt2")
WIDTH = 4


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(1, WIDTH, 3), nn.BatchNorm2d(WIDTH)
        self.second, self.last = nn.Conv2d(WIDTH, WIDTH, 3, bias=False), nn.Linear(WIDTH, 2)
        self.activation, self.gains = torch.tanh, torch.arange(1.0, WIDTH + 1)

    def forward(self, images):
        return self.last(self.gains * self.second(self.activation(self.norm(self.first(images)))).mean((2, 3)))


def gate(x, gain=1.0):
    return gain * x * x.mean(1, keepdim=True).sigmoid()


def images(count, seed):
    labels, noise = torch.arange(count) % 2, torch.randn(count, 1, 8, 8, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(noise + 3 * labels.view(-1, 1, 1, 1), labels)


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = dict(attention.TYPES)
    yield {
        "model": Net(),
        "data": (images(32, 0), images(16, 1), images(16, 2)),
        "training": {"epochs": 1, "batch_size": 8},
        "space": {"attention": {"none": {}, gate: {"gain": [1, 2]}}, "where": {"position": "after"}},
        "search": {"trials": 1},
        "confirm": {"seeds": 0},
        "cluster": {"runner": "local", "cpus_per_trial": 1},
    }
    attention.TYPES.clear()
    attention.TYPES.update(before)


def test_the_notebook_searches_under_ray_extends_and_exports(tmp_path):
    notebook = read(Path(__file__).parents[2] / "examples/objects.ipynb", as_version=4)
    client = NotebookClient(notebook, timeout=600, resources={"metadata": {"path": str(tmp_path)}})
    client.execute(env=os.environ | {"HOME": str(tmp_path)})
    runs = nas_attn.open_study(tmp_path / "studies/stripes").runs()
    assert set(runs["status"]) == {"complete"} and (runs["phase"] == "search").sum() == 4
    assert runs["accuracy"].max() > 80
    script = runpy.run_path(str(tmp_path / "exports/stripes/model.py"))
    assert {"Net", "Gate"} <= {type(module).__name__ for module in script["build"]().modules()}


def test_a_study_goes_on_with_equal_objects_and_refuses_changed_ones(study):
    def metric_of(score):
        return lambda scores, labels: score

    untouched = copy.deepcopy(study["model"].state_dict())
    first = nas_attn.search(study, "study", {"training.metric": metric_of(42)}, progress=False)
    torch.testing.assert_close(study["model"].state_dict(), untouched)
    again = {"model": Net(), "training.metric": metric_of(42), "search.trials": 2}
    runs = nas_attn.search(study, "study", again, progress=False).runs()
    assert runs["accuracy"].tolist() == [42] * (len(first.runs()) + 1)
    with pytest.raises(UserError, match=r"training\.metric was"):
        nas_attn.search(study, "study", again | {"training.metric": metric_of(43)}, progress=False)
    again["model"].activation = torch.relu
    with pytest.raises(UserError, match=r"model\.name was"):
        nas_attn.search(study, "study", again, progress=False)


def test_a_trained_module_keeps_its_weights_and_an_untrained_one_gets_new_ones(study):
    model = study["model"]
    for is_kept in (False, True):
        done = nas_attn.train(study, None, f"study{is_kept}", {"training.learning_rate": 1e-9}, progress=False)
        with as_guest():
            start = restore(done, None, progress=False).factory.build({}, {}, seed=0)
        assert torch.equal(start.first.weight, model.first.weight) == is_kept
        nn.init.uniform_(model.norm.weight)


def test_new_weights_keep_constants_and_scale():
    model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8))
    nn.init.normal_(model[0].weight), nn.init.zeros_(model[1].weight)
    before = model[0].weight.clone()
    assert not is_trained(model)
    redraw(model)
    assert not torch.equal(model[0].weight, before) and not model[1].weight.any()
    assert model[0].weight.std().item() == pytest.approx(1, abs=0.1)
    with pytest.raises(UserError, match="'pretrained': True"):
        is_trained(model[0])


def test_the_source_of_a_module_rebuilds_it():
    model, example, scope = Net().eval(), torch.randn(2, 1, 8, 8), {}
    exec(source_of(model), scope)
    rebuilt = scope["given"]().eval()
    rebuilt.load_state_dict(model.state_dict())
    assert type(rebuilt) is not Net and torch.equal(rebuilt(example), model(example))


def test_an_export_without_source_or_cache_says_what_it_can_do(study, tmp_path, monkeypatch):
    monkeypatch.setenv("NAS_ATTN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(writer, "check", lambda *_: {})
    study["model"], forward = eval("lambda: Net()"), Net.forward
    done = nas_attn.train(study, {"attention": {"stem": gate}}, "study", progress=False)
    (export,) = nas_attn.write_export(done, "export", skip=GRAPHS)
    assert "no model.py" in export.summary[-1] and "source of <lambda>" in export.summary[-1]
    assert (export.folder / "weights.safetensors").exists() and not (export.folder / "model.py").exists()
    assert "python model.py" not in (export.folder / "README.md").read_text("utf-8")
    assert Net.forward is forward

    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(UserError, match=r"no copy of the Python object.*study_file"):
        nas_attn.write_export(done, "export", skip=GRAPHS)
    assert nas_attn.write_export(done, "export", study_file=study, skip=GRAPHS)[0].id == export.id


def fit(model, examples, scale=lambda inputs: inputs):
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for inputs, labels in [*DataLoader(examples, 8)] * 10:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(scale(inputs)), labels).backward()
        optimizer.step()


def test_a_training_function_gets_the_splits_or_must_feed_the_same_images(study):
    def train(function, name):
        return nas_attn.train(study, None, name, {"training.function": function}, progress=False).results()

    assert train(lambda model, seed, splits: fit(model, splits["train"]), "a")["accuracy"][0] == 100
    assert train(lambda model, seed: fit(model, images(32, 0), lambda x: (x - 1.5) / 1.8), "b")["accuracy"][0] == 100
    with pytest.raises(StudyError, match=r"mean of 1\.\d+ and a deviation of 1\.\d+, but the study's have -?0\.00"):
        train(lambda model, seed: fit(model, images(32, 0)), "c")
    with pytest.raises(StudyError, match=r"shape \(1, 6, 6\)"):
        train(lambda model, seed: fit(model, images(32, 0), lambda x: x[..., :6, :6]), "d")
