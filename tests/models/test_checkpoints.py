import argparse
import collections
import pathlib

import numpy as np
import pytest
import torch
from torch import nn

from nas_attn.errors import UserError
from nas_attn.models.factory import Factory
from nas_attn.models.normalisation import IMAGENET, shown_normalisation, usual_normalisations
from nas_attn.models.settings import ModelSettings

MODEL = {"name": "resnet8", "width": 0.25}
PLACEMENT = {"stage1.block1.after": {"type": "se"}, "stage2.block1.replace": {"type": "sk"}}


def factory(classes=3, **settings):
    return Factory(ModelSettings(**MODEL | settings).for_new_study(), (3, 16, 16), classes)


@pytest.fixture(scope="module")
def weights():
    return factory().build({}, {}, seed=1).state_dict()


@pytest.fixture
def load(tmp_path):
    def load(content, classes=3, **options):
        torch.save(content, tmp_path / "last.ckpt", **options)
        return factory(classes, checkpoint=tmp_path / "last.ckpt")

    return load


def prefixed(prefix, tensors):
    return {prefix + key: each for key, each in tensors.items()}


def doubled(tensors):
    return {key: 2 * each for key, each in tensors.items()}


class Hyperparameters(dict):
    pass


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


BESIDE = {
    "args": argparse.Namespace(rate=0.1, folder=pathlib.Path("runs")),
    "best": np.float64(0.9),
    "history": collections.defaultdict(list, loss=[np.zeros(3)]),
    "hyper_parameters": Hyperparameters(rate=0.1),
}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda weights: {"generator": {"weights": weights}, "epoch": 3},
        lambda weights: prefixed("_orig_mod.module.", weights),
        lambda weights: (weights, 3),
        lambda weights: {"state_dict": prefixed("learner.encoder.", weights), **BESIDE},
        lambda weights: {"ema": doubled(weights), "model": weights},
        lambda weights: prefixed("model_ema.", doubled(weights)) | prefixed("model.", weights),
    ],
)
def test_weights_are_found_under_any_key_and_prefix(load, weights, wrap):
    torch.testing.assert_close(load(wrap(weights)).build({}, {}, seed=2).state_dict(), weights)


@pytest.mark.parametrize("options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}])
@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_nothing_in_a_checkpoint_is_run(load, weights, tmp_path, options):
    loaded = load({"net": weights, "extra": Payload(tmp_path / "touched"), **BESIDE}, **options)
    torch.testing.assert_close(loaded.build({}, {}, seed=2).state_dict(), weights)
    assert not (tmp_path / "touched").exists()


def test_two_networks_that_fit_equally_are_refused(load, weights):
    with pytest.raises(UserError, match=r"several networks .*'student', 'teacher'"):
        load({"student": weights, "teacher": doubled(weights)}).build({}, {}, seed=0)


def test_unused_tensors_are_named(load, weights):
    assert not list(load(weights).notes([({}, {})]))
    content = {"model": weights | {"se.weight": torch.zeros(2)}, "optimizer": {"state": {0: {"m": torch.ones(1)}}}}
    (note,) = load(content, classes=5).notes([({}, {})])
    assert all(name in note for name in ("se.weight", list(weights)[-1], "everything under optimizer"))
    assert next(iter(weights)) not in note


@pytest.mark.parametrize("identity", [False, True])
def test_trained_attention_is_loaded_as_it_was(load, identity):
    trained = factory(identity=identity).build({}, PLACEMENT, seed=1).state_dict()
    trained = {key: each + 0.5 * key.endswith("blend") if "blend" in key else each for key, each in trained.items()}
    again = load(trained)
    torch.testing.assert_close(again.build({}, PLACEMENT, seed=2).state_dict(), trained)
    assert not list(again.notes([({}, PLACEMENT)]))
    (note,) = again.notes([({}, PLACEMENT | {"stage1.block1.after": {"type": "eca"}})])
    assert "attention_slots.at_stage1_block1_after.attention." in note
    with pytest.raises(UserError, match="attention in place of the convolution"):
        again.build({}, {}, seed=2)


@pytest.mark.parametrize("trained_with", usual_normalisations(3))
def test_batch_norm_shows_the_normalisation_that_it_was_trained_with(trained_with):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8, momentum=None))
    mean, std = (torch.tensor(each).view(3, 1, 1) for each in trained_with)
    model((torch.rand(32, 3, 8, 8) - mean) / std)
    candidates = [IMAGENET, *usual_normalisations(3)]
    assert shown_normalisation(model, torch.rand(32, 3, 8, 8), None, candidates) == trained_with
    assert shown_normalisation(model, torch.rand(32, 3, 8, 8) / 50, None, candidates[:-1]) is None
