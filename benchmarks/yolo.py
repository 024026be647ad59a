"""One Ultralytics yaml on BCCD, trained by its own trainer and by nas_attn, and each result scored by both.

Usage: python benchmarks/yolo.py FOLDER TRAINER [SEED...], where TRAINER is one of `TRAINERS`.

BCCD is data/bccd under NAS_ATTN_TEST_DATA, and FOLDER gets a copy in YOLO's format and the runs. `ultralytics` has that
library's defaults, with the images cached in memory and no plots. `ultralytics-tuned` also gets what suits a short run
on a CPU: a step after every batch, and validation only at the end. `nas_attn-short` has fewer epochs than the others.
The clock is the CPU time of one thread. A run that FOLDER has already is only scored.
"""

import copy
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import torch

import nas_attn
from nas_attn.driver.setup import set_up
from nas_attn.export.trained import restore, trained_model
from nas_attn.study.loading import load_settings
from nas_attn.tasks.detection.metric import OVERLAPS, Matches
from nas_attn.tasks.detection.ultralytics.offline import import_offline
from nas_attn.tasks.detection.ultralytics.way_back import as_yolo
from nas_attn.training.scoring import predict

MODEL, SIDE, EPOCHS, BATCH = "yolo11n.yaml", 128, 40, 16
NAMES = ["WBC", "RBC", "Platelets"]
TRAINERS = {
    "ultralytics": {},
    "ultralytics-tuned": {"nbs": BATCH, "val": False},
    "nas_attn": {},
    "nas_attn-short": {"training.epochs": 28},
}


def in_yolo_format(voc: Path, folder: Path) -> Path:
    description = folder / "data.yaml"
    for split in ("train", "val", "test") if not description.exists() else ():
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for name in (voc / f"ImageSets/Main/{split}.txt").read_text().split():
            root, lines = ElementTree.parse(voc / f"Annotations/{name}.xml"), []
            width, height = (float(root.findtext(f"size/{side}", "")) for side in ("width", "height"))
            for each in root.iterfind("object"):
                x0, y0, x1, y1 = (float(each.findtext(f"bndbox/{e}", "")) for e in ("xmin", "ymin", "xmax", "ymax"))
                shares = (x0 + x1) / 2 / width, (y0 + y1) / 2 / height, (x1 - x0) / width, (y1 - y0) / height
                if min(shares) > 0:
                    lines.append(" ".join(map(str, [NAMES.index(each.findtext("name", "")), *shares])))
            (folder / f"labels/{split}/{name}.txt").write_text("\n".join(lines))
            (folder / f"images/{split}/{name}.jpg").write_bytes((voc / f"JPEGImages/{name}.jpg").read_bytes())
    description.write_text(f"train: images/train\nval: images/val\ntest: images/test\nnames: {json.dumps(NAMES)}\n")
    return description


def train_with_ultralytics(data: Path, out: Path, seed: int, more: dict[str, object]) -> None:
    from ultralytics import YOLO

    given = {"data": data, "imgsz": SIDE, "epochs": EPOCHS, "batch": BATCH, "seed": seed, "device": "cpu"}
    YOLO(MODEL).train(**given | {"cache": "ram", "plots": False, "amp": False, "save_dir": out} | more)


def study(model: object, data: Path, seed: int = 0) -> dict[str, Any]:
    return {
        "model": f"ultralytics:{model}",
        "data": {"source": str(data), "image_size": SIDE},
        "space": {"attention": ["none"]},
        "training": {"epochs": EPOCHS, "batch_size": BATCH},
        "search": {"seed": seed},
        "cluster": {"runner": "local", "cpus_per_trial": 1, "gpus_per_trial": 0},
    }


def scores(run: Path, data: Path) -> Iterator[str]:
    """mAP at 0.5, and from 0.5 to 0.95, on the test split, of the run's last weights."""
    from ultralytics import YOLO

    weights = run / "weights/last.pt"
    given = study(weights if weights.exists() else MODEL, data)
    workers = {}
    for name, size in (("nas_attn", SIDE), ("nas_attn in a square", (SIDE, SIDE))):
        with set_up(load_settings(given, {"data.image_size": size}), given, progress=False) as setup:
            workers[name] = worker = setup.worker("cpu")
    if weights.exists():
        model, yolo = worker.build(setup.space.catalog.base.architecture({}), seed=0), YOLO(weights)
    else:
        opened = nas_attn.open_study(run)
        model = trained_model(opened, opened.results()["id"].item(), restore(opened, None, False), False).model
        names = [(name, worker.data.dataset.classes.index(name)) for name in NAMES]
        yolo = as_yolo(copy.deepcopy(model), names, SIDE, None)
    for name, worker in workers.items():
        labels = worker.data["test"].labels.numpy()
        found = predict(model, worker.task, worker.data, "test", torch.arange(len(labels)), BATCH).numpy()
        ours = [Matches(found, labels, len(NAMES), each).score(np.arange(len(labels))) for each in OVERLAPS.values()]
        yield f"by {name}: {ours[0]:.1f} and {ours[1]:.1f}"
    for rect in (False, True):  # a square, or its default: bars of half a stride on every side
        box = yolo.val(data=data, split="test", rect=rect, plots=False, save_dir=run.parent / "val").box
        yield f"by val(rect={rect}): {100 * box.map50:.1f} and {100 * box.map:.1f}"


if __name__ == "__main__":
    import_offline()
    torch.set_num_threads(1)
    torch.set_num_threads = lambda count: None  # the library would take every core, and their waiting would count
    root, trainer = Path(sys.argv[1]).resolve(), sys.argv[2]
    data = in_yolo_format(Path(os.environ["NAS_ATTN_TEST_DATA"], "data/bccd"), root / "bccd")
    for seed in map(int, sys.argv[3:] or "012"):
        start, run = time.process_time(), root / f"{trainer}-{seed}"
        if not run.exists():
            if trainer.startswith("nas_attn"):
                with TemporaryDirectory() as cache, mock.patch.dict(os.environ, NAS_ATTN_CACHE=cache):
                    nas_attn.train(study(MODEL, data, seed), {}, run, TRAINERS[trainer], progress=False)
            else:
                train_with_ultralytics(data, run, seed, TRAINERS[trainer])
            print(f"{run.name}: {time.process_time() - start:.0f} s", file=sys.stderr)
        for line in scores(run, data):
            print(f"{run.name}: {line}", file=sys.stderr)
