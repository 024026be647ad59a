"""How long many small files take to prepare, and what the cache costs in memory as readers are added.

    python benchmarks/preparation.py [--folder IMAGES] [--files 60000] [--release CHECKOUT] [--first-only]

Without --folder, PNG files are made up, and the copies among them that are found are counted. Every timing is a fresh
process, and leaves out its imports. The last line printed is JSON. Memory is measured on Linux only.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from nas_attn.data.dataset import Dataset
from nas_attn.data.settings import DataSettings
from nas_attn.data.split_table import write_split_table
from nas_attn.tasks.classification.readers.prepare import prepare
from tests.data.photographs import CHANGES

READERS = (1, 2, 4, 8)
COPY_EVERY = 20
WAVES = np.cos(np.pi * np.outer(np.arange(32) + 0.5, range(16)) / 32)
FALL_OFF = 40 / (1 + np.hypot(*np.ogrid[:16, :16]))
RELEASE = """
import os, sys, time
from nas_attn.data.prepare import prepare
from nas_attn.data.settings import DataSettings
start, before = time.perf_counter(), sum(os.times()[:4])
prepare(DataSettings(source=sys.argv[1]), progress=False)
print([round(time.perf_counter() - start, 2), round(sum(os.times()[:4]) - before, 2)])
"""


def write_files(folder: Path, count: int) -> None:
    """32×32 colour files like CIFAR's, made of patches at several scales. One in twenty is a copy of the one before."""
    rng = np.random.default_rng(0)
    for label in range(10):
        (folder / str(label)).mkdir(parents=True)
    image = scene(rng)
    for number in range(count):
        if number % COPY_EVERY == COPY_EVERY - 1:
            image = list(CHANGES.values())[number // COPY_EVERY % len(CHANGES)](image)
        else:
            image = scene(rng)
        image.resize((32, 32)).save(folder / str(number // COPY_EVERY % 10) / f"{number}.png", compress_level=1)


def scene(rng: np.random.Generator) -> Image.Image:
    planes = WAVES @ (rng.standard_normal((3, 16, 16)) * FALL_OFF) @ WAVES.T
    return Image.fromarray((128 + planes).clip(0, 255).astype(np.uint8).transpose(1, 2, 0))


def copies_found(dataset: Dataset, folder: str) -> dict:
    """Of the files that `write_files` wrote: the share of copies joined to their originals, and wrong joins."""
    write_split_table(dataset, table := Path(folder).with_suffix(".csv"))
    with table.open(newline="") as file:
        group = {int(Path(row["file"]).stem): row["group"] for row in csv.DictReader(file)}
    joined = [group[number] == group[number - 1] for number in range(COPY_EVERY - 1, len(group), COPY_EVERY)]
    wrong = len(group) - len(set(group.values())) - sum(joined)
    return {"copies_found": round(float(np.mean(joined)), 3), "wrong_joins": wrong}


def timed(work: Callable[[], dict]) -> None:
    start, before = time.perf_counter(), sum(os.times()[:4])
    result = work()
    seconds, cpu = time.perf_counter() - start, sum(os.times()[:4]) - before
    print(json.dumps({"seconds": round(seconds, 2), "cpu_seconds": round(cpu, 2), **result}))


def time_preparation(folder: str) -> None:
    def work() -> dict:
        dataset = prepare(DataSettings(source=folder), progress=False)
        return {"images": sum(map(len, dataset.splits.values())), "cache": str(dataset.folder)}

    timed(work)


def time_image_folder(folder: str) -> None:
    """One pass with a worker for each core, which ordinary training pays in every epoch."""
    from torch.utils.data import ConcatDataset, DataLoader
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import PILToTensor

    def work() -> dict:
        roots = [path for name in ("train", "val", "test") if (path := Path(folder, name)).is_dir()] or [Path(folder)]
        images = ConcatDataset([ImageFolder(root, PILToTensor()) for root in roots])
        loader = DataLoader(images, batch_size=256, num_workers=cores())
        return {"images": sum(len(labels) for _, labels in loader)}

    timed(work)


def hold(cache: str) -> None:
    """Open the cache and read every image, waiting to be measured before and after."""
    print(flush=True)
    sys.stdin.readline()
    dataset = Dataset.open(cache)
    print(sum(int(split.images.max()) for split in dataset.splits.values()), flush=True)
    sys.stdin.readline()


def command(role: str, path: str) -> list[str]:
    return [sys.executable, __file__, "--role", role, "--folder", path]


def run(role: str, path: str) -> dict:
    return json.loads(subprocess.run(command(role, path), stdout=subprocess.PIPE, check=True).stdout)


def added_megabytes(cache: str, count: int) -> float:
    """The proportional set size that reading the data adds, summed over `count` processes that read it at once."""
    readers = [
        subprocess.Popen(command("hold", cache), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        for _ in range(count)
    ]
    totals = []
    for _ in ("before", "after"):
        for reader in readers:
            reader.stdout.readline()
        totals.append(sum(psutil.Process(reader.pid).memory_full_info().pss for reader in readers))
        for reader in readers:
            reader.stdin.write(b"\n")
    for reader in readers:
        reader.wait()
    return round((totals[1] - totals[0]) / 1e6, 1)


def cores() -> int:
    from joblib import cpu_count

    return cpu_count()


def time_release(checkout: str, folder: str) -> dict:
    environment = os.environ | {"PYTHONPATH": checkout, "NAS_ATTN_CACHE": os.environ["NAS_ATTN_CACHE"] + "-release"}
    printed = subprocess.check_output([sys.executable, "-P", "-c", RELEASE, folder], env=environment)
    return dict(zip(("seconds", "cpu_seconds"), json.loads(printed), strict=True))


def main(folder: str | None, files: int, release: str | None, first_only: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NAS_ATTN_CACHE"] = str(Path(scratch, "cache"))
        is_made_up, folder = folder is None, folder or str(Path(scratch, "images"))
        if is_made_up:
            print(f"Writing {files:,} files", file=sys.stderr)
            write_files(Path(folder), files)
        for file in Path(folder).rglob("*.*"):  # so that neither side is the one that warms the disk cache
            if file.is_file():
                file.read_bytes()
        timings = {"first": run("prepare", folder)}
        if release:
            timings["release"] = time_release(release, folder)
        if not first_only:
            timings |= {"again": run("prepare", folder), "image_folder": run("image-folder", folder)}
        cache = timings["first"]["cache"]
        result = {
            "files": timings["first"]["images"],
            "cores": cores(),
            **{f"{name}_{key}": each[key] for name, each in timings.items() for key in ("seconds", "cpu_seconds")},
            "cache_mb": round(sum(file.stat().st_size for file in Path(cache).iterdir()) / 1e6, 1),
        }
        if is_made_up:
            result |= copies_found(prepare(DataSettings(source=folder), progress=False), folder)
        if sys.platform == "linux" and not first_only:
            result["added_pss_mb_by_readers"] = {count: added_megabytes(cache, count) for count in READERS}
        print(json.dumps(result))


if __name__ == "__main__":
    roles = {"prepare": time_preparation, "image-folder": time_image_folder, "hold": hold}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=os.path.abspath, help="class folders of images that share one size")
    parser.add_argument("--files", type=int, default=60_000)
    parser.add_argument("--release", type=os.path.abspath, help="a checkout of 0.1.0, which looks for no copies")
    parser.add_argument("--first-only", action="store_true", help="leave out the repeat, ImageFolder and memory")
    parser.add_argument("--role", choices=roles, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.role:
        roles[arguments.role](arguments.folder)
    else:
        main(arguments.folder, arguments.files, arguments.release, arguments.first_only)
