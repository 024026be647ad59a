import shutil

import numpy as np
import pytest
import yaml
from PIL import Image

import nas_attn
from nas_attn import attention
from nas_attn.data.settings import DataSettings
from nas_attn.guest import as_guest
from nas_attn.tasks.classification import SAMPLE
from nas_attn.tasks.classification.readers.prepare import prepare

CLASSES = ["<script>a_b%", "=1+1|*é*", 'it\'s """ {0}\\']

OWN_FILES = {
    # Named like the export's own script, and imported under that name by the plug-in.
    "model.py": """
from torch import nn

from parts.units import unit

WIDTH = 8


class Net(nn.Module):
    def __init__(self, channels, note):
        super().__init__()
        self.first = nn.Sequential(unit(channels, WIDTH, 2), unit(WIDTH, WIDTH, 1))
        self.second = nn.Sequential(unit(WIDTH, 16, 2), unit(16, 16, 1))
        self.head = nn.Linear(16, 7)

    def forward(self, x):
        features = self.second(self.first(x)).mean((2, 3))
        return {"scores": self.head(features), "features": features}


def build(channels, note=""):
    return Net(channels, note)
""",
    "parts/units.py": """
from torch import nn


def unit(inputs, outputs, stride):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU())
""",
    "gate.py": """
import nas_attn
from model import WIDTH
from nas_attn.attention.layers import ChannelMLP
from torch import nn


@nas_attn.attention.register(
    "own_gate", summary="A gate"
)
class Gate(nn.Module):
    def __init__(self, channels, gain=1.0):
        super().__init__()
        self.mlp, self.gain = ChannelMLP(channels, WIDTH // 4), gain

    def forward(self, x):
        return x * self.gain * self.mlp(x.mean((2, 3))).sigmoid()[:, :, None, None]
""",
}


def settings(model, data, **more):
    return {
        "model": model,
        "data": data,
        "training": {"epochs": 2, "batch_size": 16, "learning_rate": 0.02},
        "cluster": {"runner": "local", "cpus_per_trial": 1, "gpus_per_trial": 0},
    } | more


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """Real images as files, larger than the networks take them, in classes with awkward names."""
    root = tmp_path_factory.mktemp("pictures")
    sample = prepare(DataSettings(source=SAMPLE), progress=False).splits["train"]
    for label, name in zip((0, 1, 7), CLASSES, strict=True):
        images = iter(sample.images[np.flatnonzero(sample.labels == label)[:100]])
        for split, count in (("train", 64), ("val", 24), ("test", 12)):
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                Image.fromarray(next(images)[:, :, 0]).resize((40, 34)).save(root / split / name / f"{number}.png")
    return root


@pytest.fixture(scope="session")
def searched(tmp_path_factory, pictures):
    study = settings(
        {"name": "resnet8", "width": 0.5, "stem_stride": 2},
        {"source": str(pictures), "image_size": 24},
        name="<b>#1</b>",
        space={"attention": {"none": {}, "cbam": {"reduction": [2, 4]}, "eca": {}}},
        search={"trials": 2},
        confirm={"seeds": 2, "finalists": 1},
    )
    return nas_attn.search(study, tmp_path_factory.mktemp("searched"), progress=False)


@pytest.fixture
def copied(searched, tmp_path):
    return shutil.copytree(searched.folder, tmp_path / "copied")


@pytest.fixture(scope="session")
def from_torchvision(tmp_path_factory, pictures):
    study = settings("torchvision:resnet18", {"source": str(pictures), "image_size": 32})
    overrides = {"training.epochs": 1, "training.batch_size": 48, "training.learning_rate": 0.002}
    architecture = {"attention": {"stage1.block1.pre_add": "se"}}
    return nas_attn.train(study, architecture, tmp_path_factory.mktemp("torchvision"), overrides, progress=False)


@pytest.fixture(scope="session")
def own_project(tmp_path_factory, pictures):
    project = tmp_path_factory.mktemp("project")
    (project / "parts").mkdir()
    for name, source in OWN_FILES.items():
        (project / name).write_text(source)
    model = {"name": "model.py:build", "identity": True, "note": '"); raise SystemExit("\n'}
    study = settings(model, {"source": str(pictures), "image_size": 24, "resize": "pad"}, plugins=["gate.py"])
    (project / "study.yaml").write_text(yaml.safe_dump(study))
    return project


@pytest.fixture(scope="session")
def from_own_files(tmp_path_factory, own_project):
    architecture = {"attention": {"second.0": {"type": "own_gate", "gain": 2.0}}}
    study = nas_attn.train(own_project / "study.yaml", architecture, tmp_path_factory.mktemp("own"), progress=False)
    del attention.TYPES["own_gate"]
    return study


@pytest.fixture
def fresh_plug_ins():
    """Load users' files anew, as a new process would, and leave no type registered."""
    with as_guest():
        yield
    attention.TYPES.pop("own_gate", None)
