"""`file.py:function`, returning torch data sets."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset

from nas_attn import usercode
from nas_attn.data.dataset import SPLITS
from nas_attn.data.listing import TEST, TRAIN, VAL, Chain, Listing, Source, split_named
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError
from nas_attn.guest import keeping_random_state
from nas_attn.tasks.classification.readers.arrays import channels_last, label_names

EXPECTED = "one data set, a tuple (train, val) or (train, val, test), or a dict with those keys"


def find(settings: DataSettings) -> Source:
    # Nobody can tell which files a function reads, so it is read every time.
    return Source(None, lambda *_: read(settings))


def read(settings: DataSettings) -> Listing:
    function = usercode.load(settings.source)
    try:
        with _seeded(settings.seed):
            returned = function()
    except Exception as error:
        raise UserError(f"{_origin(settings)}() failed: {type(error).__name__}: {error}") from error
    samples = Samples(_by_split(returned, _origin(settings)), settings)
    splits = [split for split, dataset in samples.datasets.items() for _ in range(len(dataset))]
    notes = [
        f"The {SPLITS[split]} data set has random transforms. Each image is stored once, so one draw of them is "
        "frozen in: remove them, and set the augmentation under `training`."
        for split in samples.datasets
        if samples.is_random(splits.index(split))
    ]
    order = [name for names in samples.classes for name in names or ()] if all(samples.classes) else None
    return Listing(samples, Labels(samples), splits, samples.name, classes=order, notes=notes)


def _origin(settings: DataSettings) -> str:
    return "data" if usercode.is_object(settings.source) else settings.source


def _by_split(returned: Any, source: str) -> dict[int, Any]:
    if isinstance(returned, Mapping):
        parts = {split_named(str(key)): value for key, value in returned.items()}
        if None in parts or len(parts) < len(returned):
            raise UserError(f"{source} returned the keys {list(returned)}; they must be train, val and test")
    elif isinstance(returned, tuple | list) and len(returned) <= 3:
        parts = dict(zip((TRAIN, VAL, TEST), returned, strict=False))
    else:
        parts = {TRAIN: returned}
    datasets = {}
    for split in (TRAIN, VAL, TEST):
        part: Any = parts.get(split)
        if part is None and split != TRAIN:
            continue
        if isinstance(part, DataLoader | torch.Tensor | np.ndarray | str) or not (
            hasattr(part, "__len__") and hasattr(part, "__getitem__")
        ):
            raise UserError(
                f"{source} returned a {type(part).__name__} for {SPLITS[split]}. It must return {EXPECTED}; "
                "a data set has a length and gives (image, label) for an index."
            )
        if not len(part):
            raise UserError(f"{source} returned an empty {SPLITS[split]} data set")
        datasets[split] = part
    return datasets


class Samples:
    """The images of the user's data sets. An unreadable one is given as its exception."""

    def __init__(self, datasets: dict[int, Any], settings: DataSettings) -> None:
        self.datasets, self.settings = datasets, settings
        self.chain = Chain(datasets.values())
        self.classes = [_classes(dataset) for dataset in datasets.values()]
        self.labels: dict[int, str] = {}

    def name(self, index: int) -> str:
        part, offset = self.chain.locate(index)
        return f"{SPLITS[list(self.datasets)[part]]}[{offset}]"

    def __getitem__(self, index: int) -> Any:
        return self.draw(index, seed=index)

    def is_random(self, index: int) -> bool:
        draws = [self.draw(index, seed) for seed in range(8)]
        return len({draw.tobytes() for draw in draws if isinstance(draw, np.ndarray | Image.Image)}) > 1

    def draw(self, index: int, seed: int) -> Any:
        where = f"{_origin(self.settings)}: {self.name(index)}"
        try:
            with _seeded(seed):  # so that random transforms give the same fingerprint each time
                item = self.chain[index]
            image, label, *_ = (item["image"], item["label"]) if isinstance(item, Mapping) else item
            if isinstance(image, Image.Image):
                image = image.copy()
            label = _as_array(label)
        except OSError as error:
            return error
        except Exception as error:
            raise UserError(f"{where} did not give (image, label): {type(error).__name__}: {error}") from error
        self.labels[index] = label_names(label[None], self.classes[self.chain.locate(index)[0]], f"{where}'s label")[0]
        if isinstance(image, Image.Image):
            return image
        if isinstance(image, str | Path):
            return str(image)
        layout = self.settings.layout
        if layout is None and isinstance(image, torch.Tensor) and image.ndim == 3 and image.shape[2] > 4:
            layout = "NCHW"
        return channels_last(_as_array(image)[None], layout, f"{where}, as a batch of one,")[0]


class Labels:
    """Labels come with the images, so those seen while decoding are not read again."""

    def __init__(self, samples: Samples) -> None:
        self.samples = samples

    def __getitem__(self, index: int) -> str:
        if index not in self.samples.labels:
            self.samples.draw(index, seed=index)
        return self.samples.labels[index]


def _classes(dataset: Any) -> list[str] | None:
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    classes = getattr(dataset, "classes", None)
    # With a target_transform, the labels are no longer positions in `classes`.
    if not isinstance(classes, list | tuple | np.ndarray) or getattr(dataset, "target_transform", None):
        return None
    return [str(name) for name in classes]


def _as_array(value: Any) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.asarray(value)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with keeping_random_state():
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed % 2**32)
        yield
