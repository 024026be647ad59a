import csv
import itertools

import numpy as np
import pytest
from PIL import Image

from nas_attn.data.settings import DataSettings
from nas_attn.data.split_table import write_split_table
from nas_attn.tasks.classification.readers.named import SAMPLE_FILE
from nas_attn.tasks.classification.readers.prepare import prepare


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("NAS_ATTN_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def clothes():
    """Real 28×28 images and their labels, with the classes mixed."""
    with np.load(SAMPLE_FILE) as sample:
        order = np.random.default_rng(0).permutation(len(sample["y_val"]))
        return sample["x_val"][order], sample["y_val"][order]


@pytest.fixture
def write(tmp_path, clothes):
    """Save a different real image at each relative path, and return the folder."""
    numbers = itertools.count()

    def write(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(clothes[0][next(numbers)]).save(tmp_path / name)
        return tmp_path

    return write


@pytest.fixture
def pets(write):
    return write(*(f"pets/{label}/{number}.png" for label in ("cat", "dog") for number in range(10))) / "pets"


@pytest.fixture
def load():
    return lambda source, **settings: prepare(DataSettings(source=str(source), **settings), progress=False)


@pytest.fixture
def contents():
    """The set of (pixels, class name) in a data set, or in the named splits of it."""

    def contents(dataset, *names):
        splits = [dataset.splits[name] for name in names or dataset.splits]
        return {(x.tobytes(), dataset.classes[y]) for s in splits for x, y in zip(s.images, s.labels, strict=True)}

    return contents


@pytest.fixture
def rows_of(tmp_path):
    """The rows that `plan --splits` writes for a data set, by each file's path from `tmp_path`."""

    def rows_of(dataset):
        write_split_table(dataset, tmp_path / "splits.csv")
        return {row["file"]: row for row in csv.DictReader((tmp_path / "splits.csv").read_text("utf-8").splitlines())}

    return rows_of
