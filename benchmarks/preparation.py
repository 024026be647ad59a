"""How long many small files take to prepare, and what the cache costs in memory as readers are added.

    python benchmarks/preparation.py [--folder IMAGES] [--files 60000]

Without --folder, distinct PNG files are written from the embedded sample. Every timing is a fresh process, and
leaves out its imports. The last line printed is JSON. Memory is measured on Linux only.
"""

import argparse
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
from nas_attn.tasks.classification.readers.named import SAMPLE_FILE
from nas_attn.tasks.classification.readers.prepare import prepare

READERS = (1, 2, 4, 8)


def write_files(folder: Path, count: int) -> None:
    """32×32 colour files like CIFAR's, each channel another image of the class."""
    with np.load(SAMPLE_FILE) as sample:
        images, labels = np.pad(sample["x_train"], ((0, 0), (2, 2), (2, 2))), sample["y_train"]
    rng = np.random.default_rng(0)
    for label in range(10):
        (folder / str(label)).mkdir(parents=True)
        members = np.flatnonzero(labels == label)
        for number in range(label, count, 10):
            pixels = images[rng.choice(members, 3)].transpose(1, 2, 0)
            Image.fromarray(pixels).save(folder / str(label) / f"{number}.png", compress_level=1)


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


def main(folder: str | None, files: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NAS_ATTN_CACHE"] = str(Path(scratch, "cache"))
        if folder is None:
            folder = str(Path(scratch, "images"))
            print(f"Writing {files:,} files", file=sys.stderr)
            write_files(Path(folder), files)
        for file in Path(folder).rglob("*.*"):  # so that neither side is the one that warms the disk cache
            if file.is_file():
                file.read_bytes()
        first, again, baseline = run("prepare", folder), run("prepare", folder), run("image-folder", folder)
        cache = first["cache"]
        result = {
            "files": first["images"],
            "cores": cores(),
            **{
                f"{name}_{key}": timing[key]
                for name, timing in (("first", first), ("again", again), ("image_folder", baseline))
                for key in ("seconds", "cpu_seconds")
            },
            "cache_mb": round(sum(file.stat().st_size for file in Path(cache).iterdir()) / 1e6, 1),
        }
        if sys.platform == "linux":
            result["added_pss_mb_by_readers"] = {count: added_megabytes(cache, count) for count in READERS}
        print(json.dumps(result))


if __name__ == "__main__":
    roles = {"prepare": time_preparation, "image-folder": time_image_folder, "hold": hold}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=os.path.abspath, help="class folders of images that share one size")
    parser.add_argument("--files", type=int, default=60_000)
    parser.add_argument("--role", choices=roles, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.role:
        roles[arguments.role](arguments.folder)
    else:
        main(arguments.folder, arguments.files)
