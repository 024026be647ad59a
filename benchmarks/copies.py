"""How many copies are found when they are planted among real images, and how many of those images are joined.

    python benchmarks/copies.py FOLDER [--each 100]

Each kind of copy is made of `--each` different images. The last line printed is JSON.
"""

import argparse
import csv
import json
import os
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from nas_attn.data.listing import is_image
from nas_attn.data.settings import DataSettings
from nas_attn.data.split_table import write_split_table
from nas_attn.tasks.classification.readers.prepare import prepare
from tests.data.photographs import CHANGES


def main(folder: Path, each: int, scratch: Path) -> None:
    os.environ["NAS_ATTN_CACHE"] = str(scratch / "cache")
    files = sorted(file for file in folder.resolve().rglob("*") if is_image(file.name))
    each = min(each, len(files) // len(CHANGES))
    drawn = np.random.default_rng(0).permutation(len(files))[: each * len(CHANGES)].reshape(len(CHANGES), each)
    planted = {}
    for (name, change), numbers in zip(CHANGES.items(), drawn.tolist(), strict=True):
        for number in numbers:
            change(Image.open(files[number]).convert("RGB")).save(copy := scratch / f"{number}.bmp")
            planted[copy] = name, files[number]
    with (scratch / "all.csv").open("w", newline="") as table:  # the labels play no part
        rows = [(file, number % 2) for number, file in enumerate([*files, *planted])]
        csv.writer(table).writerows([("path", "label"), *rows])
    dataset = prepare(DataSettings(source=str(scratch / "all.csv"), image_size=32), progress=False)
    write_split_table(dataset, scratch / "splits.csv")
    with (scratch / "splits.csv").open(newline="") as table:
        group = {Path(os.path.normpath(scratch / row["file"])): row["group"] for row in csv.DictReader(table)}
    found = Counter(name for copy, (name, original) in planted.items() if group[copy] == group[original])
    sizes = np.array(list(Counter(group[file] for file in files).values()))
    result = {"images": len(files), "each": each, "found": {name: found[name] / each for name in CHANGES}}
    print(json.dumps(result | {"own_images_joined": int(sizes[sizes > 1].sum()), "largest_group": int(sizes.max())}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--each", type=int, default=100)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(arguments.folder, arguments.each, Path(temporary).resolve())
