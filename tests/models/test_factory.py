import pytest
import torch
from safetensors.torch import save_file

import nas_attn
from nas_attn.errors import UserError
from nas_attn.models.factory import Factory
from nas_attn.models.settings import ModelSettings

create = nas_attn.models.create
OWN = """
from torch import nn

def build(hidden=6):
    layers = [nn.Conv2d(3, hidden, 3), nn.ReLU(), nn.Conv2d(hidden, 8, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(8, 1000))

def published(pretrained=False):
    return build(hidden=5 if pretrained else 6)

def nothing():
    return 3
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "net.py").write_text(OWN)
    return f"{tmp_path / 'net.py'}:build"


@pytest.mark.parametrize("name", ["torchvision:squeezenet1_1", "torchvision:mobilenet_v3_small", "timm:repvit_m0_9"])
def test_library_models_are_fitted_to_classes_and_channels(name):
    assert create(name, 7, channels=5, size=32).eval()(torch.zeros(2, 5, 32, 32)).shape == (2, 7)


def test_a_users_model_takes_knobs_and_gets_a_new_classifier(own):
    model = create(own, 4, size=8, hidden=9)
    assert (model[0].out_channels, model[-1].out_features) == (9, 4)


def test_a_function_that_can_load_its_own_weights_is_told_to(own):
    assert create(own.replace(":build", ":published"), size=8, pretrained=True)[0].out_channels == 5


def test_a_checkpoint_loads_whatever_wraps_it_and_a_grey_image_gets_the_same_response(own, tmp_path):
    trained = create(own, 1000, size=8)
    torch.save({"state_dict": {f"module.{key}": each for key, each in trained.state_dict().items()}}, tmp_path / "w.pt")
    model, grey = create(own, 4, channels=1, size=8, checkpoint=tmp_path / "w.pt"), torch.randn(2, 1, 8, 8)
    torch.testing.assert_close(model[:-1](grey), trained[:-1](grey.expand(-1, 3, -1, -1)))
    inserted = nas_attn.insert(model, {"stem": "se"}, grey)
    assert torch.equal(inserted(grey), model(grey))


def test_a_checkpoint_made_on_the_same_classes_keeps_its_classifier(own, tmp_path):
    trained = create(own, 4, channels=1, size=8)
    save_file(trained.state_dict(), tmp_path / "w.safetensors")
    model = create(own, 4, channels=1, size=8, checkpoint=tmp_path / "w.safetensors")
    torch.testing.assert_close(model.state_dict(), trained.state_dict())


def test_a_checkpoint_of_another_model_or_of_pickled_code_is_refused(own, tmp_path):
    torch.save(create("resnet8").state_dict(), tmp_path / "other.pt")
    torch.save(create("resnet8"), tmp_path / "whole.pt")
    with pytest.raises(UserError, match=r"does not fit .* first '0\.weight'"):
        create(own, size=8, checkpoint=tmp_path / "other.pt")
    with pytest.raises(UserError, match="cannot be read as weights"):
        create(own, size=8, checkpoint=tmp_path / "whole.pt")


def test_pretrained_library_weights_bring_their_normalisation(tmp_path):
    name = "torchvision:squeezenet1_1"
    torch.save(create(name, 3, size=32).state_dict(), tmp_path / "w.pt")
    tuned = Factory(ModelSettings(name=name, checkpoint=tmp_path / "w.pt"), (3, 32, 32), 3)
    assert tuned.normalisation() == ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    assert Factory(ModelSettings(name=name), (3, 32, 32), 3).normalisation() is None


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("resnet9", {}, "Did you mean 'resnet8'"),
        ("torchvision:resnet19", {}, "unknown torchvision model"),
        ("timm:resnet19x", {}, "unknown timm model"),
        ("resnet8", {"widht": 2}, "Did you mean 'width'"),
        ("resnet8", {"width": -1}, "width must be"),
        ("resnet8", {"pretrained": True}, "no pretrained weights"),
        ("torchvision:squeezenet1_1", {"size": 4}, r"check data\.image_size"),
    ],
)
def test_mistakes_are_explained(name, options, message):
    with pytest.raises(UserError, match=message):
        create(name, **options)


def test_a_function_that_returns_no_module_is_refused(own):
    with pytest.raises(UserError, match=r"must return a torch\.nn\.Module"):
        create(own.replace(":build", ":nothing"))
