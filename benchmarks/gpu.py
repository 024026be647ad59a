"""Whole runs per GPU-hour, against the tuned stock stack, offline from the embedded sample.

Both search five types in the three stages of ResNet-20, and Ray's start counts on both sides. The last line is JSON.
"""

import argparse
import json
import tempfile
from functools import partial

import stock
import torch

import nas_attn
from nas_attn.data.settings import DataSettings
from nas_attn.tasks.classification.readers.prepare import prepare

DATA = {"source": "fashion-mnist-sample", "image_size": 32, "channels": 3, "max_train": 8000, "max_val": 2000}


def summary(runs: list[dict]) -> dict[str, float]:
    seconds, accuracy = max(run["elapsed"] for run in runs), sum(run["accuracy"] for run in runs) / len(runs)
    return {"runs": len(runs), "per_hour": round(3600 * len(runs) / seconds), "accuracy": round(accuracy, 2)}


def theirs(epochs: int, trials: int, slots: int) -> dict[str, float]:
    splits = prepare(DataSettings(**DATA), progress=False).splits
    arrays = {name: stock.Arrays(splits[name].images, splits[name].labels, 4 * (name == "train")) for name in splits}
    training = stock.Training(epochs, 128, 2e-3, "cuda")
    return summary(stock.search(partial(stock.resnet, "resnet20"), arrays, training, trials, 0, slots))


def ours(epochs: int, trials: int) -> dict[str, float]:
    study = {
        "model": "resnet20",
        "data": DATA,
        "space": stock.equivalent_space(),
        "training": {"epochs": epochs, "batch_size": 128, "augment": {"shift": 4, "flip": True}},
        "search": {"trials": trials - 1},  # the plain network is one more
        "confirm": {"seeds": 0},
    }
    with tempfile.TemporaryDirectory() as folder:
        history = nas_attn.search(study, folder, progress=False).history
    return summary([vars(run) for run in history.runs.values() if run.status == "complete"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--trials", type=int, default=48)
    parser.add_argument("--slots", type=int, nargs="*", default=[4, 8], help="the stock stack's trials on the GPU")
    options = parser.parse_args()
    results = {"ours": ours(options.epochs, options.trials)}
    for slots in options.slots:
        print(results, flush=True)
        results[f"stock with {slots}"] = theirs(options.epochs, options.trials, slots)
    print(json.dumps({"gpu": torch.cuda.get_device_name()} | results))


if __name__ == "__main__":
    main()
