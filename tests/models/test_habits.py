"""Models as people write them."""

import runpy
from collections import namedtuple
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import nas_attn
from nas_attn import usercode
from nas_attn.errors import UserError
from nas_attn.models.factory import Factory
from nas_attn.models.outputs import class_scores
from nas_attn.models.settings import ModelSettings

Named = namedtuple("Named", "other logits")


class Heads(nn.Module):
    """Every output but the features is as wide as the classes."""

    def __init__(self, returns):
        super().__init__()
        self.early, self.late, self.side = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3), nn.Conv2d(8, 3, 3)
        self.deep = nn.Conv2d(8, 8, 3)
        self.embed, self.classify, self.twin, self.returns = nn.Linear(8, 3), nn.Linear(3, 3), nn.Linear(3, 3), returns

    def forward(self, images):
        early = self.early(images)
        aux, features = self.side(early).mean((2, 3)), self.deep(self.late(early)).mean((2, 3))
        embedding = self.embed(features)
        self.scores = self.classify(embedding)
        return self.returns(self, self.scores, features, embedding, aux, self.twin(embedding))


@pytest.fixture
def factory_of(monkeypatch):
    def factory_of(build, **settings):
        monkeypatch.setitem(usercode.OBJECTS, name := f"python:net:{0:016}", usercode.Given(lambda: build()))
        return Factory(ModelSettings(name=name, **settings).for_new_study(), (3, 12, 12), 3)

    return factory_of


@pytest.mark.parametrize(
    "returns",
    [
        lambda model, scores, features, embedding, aux, twin: (features, scores),
        lambda model, scores, features, embedding, aux, twin: {"z": embedding, "y": scores},
        lambda model, scores, features, embedding, aux, twin: [scores.softmax(1), scores],
        lambda model, scores, features, embedding, aux, twin: (aux, scores),
        lambda model, scores, features, embedding, aux, twin: Named(twin, scores),
        lambda model, scores, features, embedding, aux, twin: (twin, scores) if model.training else scores,
    ],
)
def test_the_scores_are_found_among_other_outputs(factory_of, returns):
    factory = factory_of(partial(Heads, returns))
    model = factory.build({}, {}, seed=0)
    for training in (True, False):
        assert class_scores(model, model.train(training)(torch.randn(2, 3, 12, 12))) is model.scores
    assert factory.fit({}).heads == ("classify",)


def test_an_auxiliary_head_gets_no_sites(factory_of):
    sites = factory_of(partial(Heads, lambda model, scores, _, __, aux, twin: (aux, scores))).layout({}).sites
    assert {site.module for site in sites} == {"early", "late", "deep"}


def test_two_possible_scores_are_refused_until_one_is_named(factory_of):
    build = partial(Heads, lambda model, scores, _, __, aux, twin: {"a": twin, "b": scores})
    with pytest.raises(UserError, match=r"a \(images, 3\), b \(images, 3\).*model\.scores"):
        factory_of(build).fit({})
    assert factory_of(build, scores="b").fit({}).heads == ("classify",)


def test_a_study_that_recorded_features_as_its_scores_is_told(factory_of):
    build = partial(Heads, lambda model, scores, features, embedding, *_: (embedding, scores))
    (note,) = factory_of(build, scores=0).notes([({}, {})])
    assert "seem to be the output 1" in note


class Careless(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LazyConv2d(8, 3, 2), nn.Conv2d(8, 8, 3)
        self.norm, self.last, self.flat = nn.BatchNorm1d(8), nn.LazyLinear(7), nn.LazyLinear(8)

    def forward(self, images):
        maps = self.second(self.first(images).relu())
        features = F.adaptive_avg_pool2d(maps, 1).squeeze() + self.flat(maps.view(len(maps), -1))
        return features, self.last(F.dropout(self.norm(features), 0.2))


def test_view_squeeze_lazy_layers_and_lasting_dropout_train_and_export(tiny, tmp_path, caplog):
    tiny |= {"model": Careless}
    study = nas_attn.train(tiny, {"attention": {"second": "se"}}, tmp_path / "study", progress=False)
    assert study.results()["accuracy"][0] > 25
    assert "dropout stays on" in caplog.text
    (export,) = nas_attn.write_export(study, tmp_path / "export", skip=["onnx"])
    assert set(export.differences) == {"model.py", "model.pt2"}, export.summary
    script = runpy.run_path(str(export.folder / "model.py"))
    assert script["predict"](script["build"](), torch.zeros(1, 1, 14, 14)).shape == (1, 10)


class Layer(nn.Module):
    """As Hugging Face writes ConvNeXt's."""

    def __init__(self):
        super().__init__()
        self.dwconv, self.pwconv, self.drop_path = nn.Conv2d(8, 8, 3, padding=1), nn.Linear(8, 8), nn.Identity()

    def forward(self, x):
        return x + self.drop_path((0.1 * self.pwconv(self.dwconv(x).permute(0, 2, 3, 1))).permute(0, 3, 1, 2))


def test_a_branch_that_only_an_identity_hands_over_has_a_pre_add_site():
    model, example = nn.Sequential(nn.Conv2d(3, 8, 2, 2), Layer()), torch.randn(1, 3, 12, 12)
    placement = {"stage1.block1.pre_add": lambda x: 0 * x, "stage1.block1.after": lambda x: 2 * x}
    inserted = nas_attn.insert(model, placement, example)
    del nas_attn.attention.TYPES["lambda"], nas_attn.attention.TYPES["lambda_2"]
    assert torch.equal(inserted(example), 2 * model[0](example))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (lambda: [torch.jit.ScriptModule()], "TorchScript"),
        (lambda: [nn.Unflatten(1, (1, 3)), nn.Conv3d(1, 3, (3, 12, 12))], "3-D convolutions"),
        (lambda: [nn.Conv2d(3, 3, 28)], "but does on 28×28"),
        (lambda: [nn.Conv2d(3, 3, 3), nn.Bilinear(3, 3, 3)], "TypeError.*one N×C×H×W tensor"),
    ],
)
def test_a_refusal_names_its_true_cause(factory_of, layers, message):
    with pytest.raises(UserError, match=message):
        factory_of(lambda: nn.Sequential(*layers(), nn.Flatten())).layout({})


def test_weights_load_into_a_model_that_asks_for_their_version(tmp_path):
    weights = nas_attn.models.create("torchvision:mnasnet0_5", size=32).state_dict()
    torch.save(dict(weights), tmp_path / "w.pt")
    model = nas_attn.models.create("torchvision:mnasnet0_5", size=32, checkpoint=tmp_path / "w.pt")
    torch.testing.assert_close(model.state_dict(), weights)


def test_inception_trains_on_images_too_small_for_its_auxiliary_head():
    factory = Factory(ModelSettings(name="torchvision:inception_v3", init_weights=False), (3, 80, 80), 3)
    assert factory.build({}, {}, seed=0)(torch.zeros(2, 3, 80, 80)).shape == (2, 3)


def test_a_model_with_a_three_dimensional_convolution_among_its_others_trains(tiny, tmp_path):
    def build(classes):
        volume = nn.Unflatten(1, (1, 8)), nn.Conv3d(1, 4, (1, 9, 9), padding=(0, 4, 4))
        return nn.Sequential(nn.Conv2d(1, 8, 8, 6), *volume, nn.Flatten(), nn.Linear(128, classes))

    assert nas_attn.train(tiny | {"model": build}, out=tmp_path, progress=False).results()["accuracy"][0] > 25
