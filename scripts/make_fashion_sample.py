"""Make the sample of Fashion-MNIST that ships inside the package.

    apt-get install dataset-fashion-mnist
    python scripts/make_fashion_sample.py [FOLDER]

Training and validation images come from the official training set, test images from the official test set.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
from nas_attn.data.readers.named import SAMPLE_FILE
from torchvision.datasets import FashionMNIST

PER_CLASS = {"train": {"train": 800, "val": 250}, "t10k": {"test": 250}}
LARGEST_BYTES = 6_000_000


def read_idx(path: Path, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    arrays = {"classes": np.array(FashionMNIST.classes)}
    for official, splits in PER_CLASS.items():
        images = read_idx(folder / f"{official}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        labels = read_idx(folder / f"{official}-labels-idx1-ubyte.gz", 8)
        by_class = np.stack([rng.permutation(np.flatnonzero(labels == label)) for label in range(10)])
        for split, count in splits.items():
            chosen, by_class = by_class[:, :count].ravel(), by_class[:, count:]
            arrays[f"x_{split}"], arrays[f"y_{split}"] = images[chosen], labels[chosen]
    np.savez_compressed(SAMPLE_FILE, allow_pickle=False, **arrays)
    size = SAMPLE_FILE.stat().st_size
    if size > LARGEST_BYTES:
        sys.exit(f"{SAMPLE_FILE} has {size:,} bytes, more than {LARGEST_BYTES:,}")
    print(f"Wrote {SAMPLE_FILE} ({size:,} bytes)")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "/usr/share/datasets/fashion-mnist"))
