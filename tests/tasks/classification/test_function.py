import numpy as np
import pytest
import torch

from nas_attn.errors import UserError

HEAD = """
import torch
from torch.utils.data import DataLoader, TensorDataset, random_split
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

def build():
    pets = lambda transform=None: ImageFolder({pets!r}, transform)
    return {expression}
"""


@pytest.fixture
def read(pets, load):
    def read(expression, **settings):
        (pets.parent / "mine.py").write_text(HEAD.format(pets=str(pets), expression=expression))
        return load(f"{pets.parent}/mine.py:build", **settings)

    return read


@pytest.mark.parametrize(
    "expression", ["pets()", "{'train': pets(T.PILToTensor())}", "[pets(lambda image: T.PILToTensor()(image).numpy())]"]
)
def test_a_data_set_reads_like_its_folder(read, pets, load, expression):
    assert read(expression).fingerprint == load(pets, channels=3).fingerprint


def test_splits_are_kept_and_floats_stay_floats(read):
    dataset = read("random_split(pets(T.ToTensor()), [10, 6, 4])")
    assert [len(split) for split in dataset.splits.values()] == [10, 6, 4]
    assert dataset.classes == ["cat", "dog"]
    assert dataset.splits["train"].images.dtype == np.float32
    assert dataset.splits["train"].images.max() == 1


def test_random_transforms_are_named_repeatable_and_leave_the_generator_alone(read):
    state = torch.get_rng_state()
    first = read("pets(T.RandomCrop(20))")
    assert torch.equal(torch.get_rng_state(), state)
    assert "random transforms" in first.notes[0]
    torch.rand(1)
    assert read("pets(T.RandomCrop(20))").fingerprint == first.fingerprint


def test_files_behind_the_function_are_noticed(read, write, pets):
    before = read("pets()").fingerprint
    write("pets/dog/3.png")
    assert read("pets()").fingerprint != before
    (pets / "dog" / "3.png").write_text("broken")
    assert "train[13]" in read("pets()").notes[0]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("None", "returned a NoneType"),
        ("1 / 0", "ZeroDivisionError"),
        ("DataLoader(pets())", "returned a DataLoader"),
        ("torch.zeros(9, 1, 8, 8), torch.zeros(9)", "returned a Tensor"),
        ("{'train': pets(), 'other': pets()}", "must be train, val and test"),
        ("TensorDataset(torch.zeros(9, 1, 8, 8))", r"train\[0\] did not give \(image, label\)"),
    ],
)
def test_mistakes_are_refused_with_their_cause(read, expression, message):
    with pytest.raises(UserError, match=message):
        read(expression)
