"""A prepared data set: one flat, immutable folder of `dataset.json` and `.npy` files."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from nas_attn.data.cache import Lease

SPLITS = ("train", "val", "test")
MANIFEST = "dataset.json"


def array_path(folder: Path, split: str, name: str) -> Path:
    return folder / f"{split}-{name}.npy"


@dataclass(frozen=True, eq=False)
class Split:
    """Images in an order that mixes the classes and does not depend on their names."""

    images: np.ndarray  # N×H×W×C, read-only and memory-mapped; uint8, or float32 for arrays that are not 8-bit
    labels: np.ndarray  # one row for each image, as its task defines them
    # One integer for each image, shared by the images of a declared group and by copies. One numbering covers all
    # three splits, so a number appears in two of them only where they leak.
    groups: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True, eq=False)
class Dataset:
    """While this object lives, no process removes its folder from the cache."""

    folder: Path
    classes: list[str]
    shape: tuple[int, int, int]  # channels, height, width
    mean: tuple[float, ...]  # per channel, of the training split, in stored units
    std: tuple[float, ...]
    fingerprint: str
    notes: list[str]  # for the terminal: they name files and groups
    shareable_notes: list[str]  # the same without those names
    mirror: bool  # whether the data set's standard recipe flips images
    resize: str
    levels: tuple[int, int]  # black and white in image files of more than 8 bits
    splits: dict[str, Split] = field(repr=False)
    _lease: Lease = field(repr=False)
    crop: float = 1.0
    has_own_test: bool = True  # whether the test split is the source's, and not one that was made here
    names_file: Path | None = None  # says where each image came from; see `split_table`

    @classmethod
    def open(cls, folder: str | Path, own: dict[str, Any] | None = None) -> Self:
        """Sources with the same content share a folder, so `own` has the fields that depend on the source."""
        folder = Path(folder)
        lease = Lease(folder)
        manifest = json.loads((folder / MANIFEST).read_bytes())
        manifest |= {key: tuple(manifest[key]) for key in ("shape", "mean", "std", "levels")}
        manifest |= own or {}
        splits = {
            name: Split(
                np.load(array_path(folder, name, "images"), mmap_mode="r"),
                np.load(array_path(folder, name, "labels")),
                np.load(array_path(folder, name, "groups")),
            )
            for name in SPLITS
        }
        return cls(folder=folder, splits=splits, _lease=lease, **manifest)

    @property
    def preprocessing(self) -> dict[str, Any]:
        """The arguments with which `load_image(path, **preprocessing)` treats a file as the training images were."""
        channels, size = self.shape[0], self.shape[1:]
        return {"size": size, "channels": channels, "resize": self.resize, "levels": self.levels, "crop": self.crop}

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling the memory maps would copy every image.
        return self.open, (
            self.folder,
            {key: getattr(self, key) for key in ("notes", "shareable_notes", "names_file", "has_own_test")},
        )
