"""The GPU ratios, offline, from the embedded sample: training throughput, and whole runs per GPU-hour.

Both stacks share the GPU among four trials. Without a GPU this is a rehearsal on the CPU, at a size that measures
nothing. The last line printed is JSON.
"""

import json
import os
import tempfile
from functools import partial

import stock
import throughput
import torch

import nas_attn
from nas_attn.data.settings import DataSettings
from nas_attn.tasks.classification.readers.prepare import prepare

SLOTS = 4


def runs_per_hour(device: str, trials: int, epochs: int, images: int) -> dict[str, float]:
    """Ray's start counts on both sides."""
    data = {
        "source": "fashion-mnist-sample",
        "image_size": 32,
        "channels": 3,
        "max_train": images,
        "max_val": images // 4,
    }
    splits = prepare(DataSettings(**data), progress=False).splits
    arrays = {name: stock.Arrays(splits[name].images, splits[name].labels, 4 * (name == "train")) for name in splits}
    slots, workers = (SLOTS, max(os.cpu_count() // SLOTS, 1)) if device == "cuda" else (1, 0)
    training = stock.Training(epochs, 128, 2e-3, device, workers)
    theirs = stock.search(partial(stock.resnet, "resnet20"), arrays, training, trials, 0, slots)
    study = {
        "model": "resnet20",
        "data": data,
        "space": stock.equivalent_space(),
        "training": {"epochs": epochs, "batch_size": 128, "augment": {"shift": 4, "flip": True}},
        "search": {"trials": 10_000, "time": max(theirs[-1]["elapsed"], 30)}
        if device == "cuda"
        else {"trials": trials},
        "confirm": {"seeds": 0},
    }
    with tempfile.TemporaryDirectory() as folder:
        history = nas_attn.search(study, folder, progress=False).history
    ours = [vars(run) for run in history.runs.values() if run.status == "complete"]
    sides = {"stock": theirs, "ours": ours}
    rates = {side: 3600 * len(runs) / max(run["elapsed"] for run in runs) for side, runs in sides.items()}
    accuracies = {f"{side}_accuracy": sum(run["accuracy"] for run in runs) / len(runs) for side, runs in sides.items()}
    return {
        name: round(value, 2)
        for name, value in (rates | {"ratio": rates["ours"] / rates["stock"]} | accuracies).items()
    }


def main() -> None:
    on_gpu = torch.cuda.is_available()
    device, results = "cuda" if on_gpu else "cpu", {"gpu": torch.cuda.get_device_name() if on_gpu else None}
    results["runs_per_hour"] = runs_per_hour(device, *((16, 15, 8000) if on_gpu else (2, 1, 256)))
    print("runs per hour", results["runs_per_hour"], flush=True)
    for label, (name, kind) in list(throughput.CASES.items())[: None if on_gpu else 1]:
        results[label] = throughput.compare(throughput.Case(name, kind, device), rounds=3 if on_gpu else 1)
        print(f"{label:22}", results[label], flush=True)
    if not on_gpu:
        print("No GPU: this was a rehearsal, and its figures mean nothing.")
    print(json.dumps(results))


if __name__ == "__main__":
    main()
