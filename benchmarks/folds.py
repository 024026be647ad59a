"""False wins and the width of intervals, in real training of two networks that are known to be equally good.

One network is the other with its stem's channels in reverse order, which only relabels weights that are drawn alike.
Each study has 200 images of its own from the embedded sample. The last line printed is JSON.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from torch import Tensor, nn

import nas_attn
from nas_attn.data.settings import DataSettings
from nas_attn.tasks.classification.readers.prepare import prepare

IMAGES = 200


@nas_attn.attention.register("reverse")
class Reverse(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return x.flip(1)


def finding(images: np.ndarray, labels: np.ndarray, seed: int, overrides: dict) -> tuple[bool, float]:
    """Whether a win is claimed, and half the interval's width."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "images.npz"), x=images, y=labels)
        study = {
            "model": {"name": "resnet8", "stem_stride": 2},
            "data": Path(folder, "images.npz"),
            "space": {"attention": ["none"]},
            "candidates": [{"attention": {"stem": "reverse"}}],
            "training": {"epochs": 8, "batch_size": 32, "learning_rate": 0.01, "augment": False},
            "search": {"trials": 0, "seed": seed},
            "cluster": {"runner": "local", "cpus_per_trial": 1},
        }
        results = nas_attn.search(study, Path(folder, "study"), overrides, progress=False).results()
    row = results.set_index("role").loc["candidate"]
    return bool(results["win"].notna().any()), (row["gain_high"] - row["gain_low"]) / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=40, choices=range(4, 46))
    train = prepare(DataSettings(source="fashion-mnist-sample", image_size=14), progress=False).splits["train"]
    parts = [slice(number * IMAGES, (number + 1) * IMAGES) for number in range(parser.parse_args().studies)]
    samples = [(train.images[part], train.labels[part], seed) for seed, part in enumerate(parts)]
    summary = {"studies": len(samples), "false_wins": sum(finding(*each, {})[0] for each in samples)}
    for folds in ("auto", 1):
        margins = [finding(*each, {"confirm.seeds": 12, "data.folds": folds})[1] for each in samples[:4]]
        summary[f"margin_with_12_seeds_and_folds_{folds}"] = round(float(np.mean(margins)), 2)
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
