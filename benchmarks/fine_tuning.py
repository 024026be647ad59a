"""What `training.attention_steps` does on real photographs: a pretrained ResNet-18 at 64 pixels, on 400 images.

The plain backbone's recipe does not depend on that key, so it is trained once. The last line printed is JSON.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from scipy import stats

from nas_attn.driver.setup import set_up
from nas_attn.runners.interface import Job
from nas_attn.space.architecture import Architecture
from nas_attn.study.folder import FolderStore
from nas_attn.study.loading import load_settings
from nas_attn.study.records import Outcome


def outcomes(study: dict, steps: int, kinds: list[str], seeds: int) -> dict[str, list[Outcome]]:
    settings = load_settings(study, {"training.attention_steps": steps})
    with set_up(settings, study, False) as setup, tempfile.TemporaryDirectory() as scratch:
        worker, store = setup.worker("cpu"), FolderStore(Path(scratch))
        networks = {kind: Architecture.of({}, {"stage*.block*.pre_add": {"type": kind}}) for kind in kinds}
        return {
            kind: [list(worker.run(Job(0, network, seed, test=True), store))[-1] for seed in range(seeds)]
            for kind, network in networks.items()
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path, help="a folder of classes")
    parser.add_argument("--seeds", type=int, default=3)
    options, summary = parser.parse_args(), {}
    torch.set_num_threads(1)
    study = {
        "model": {"name": "timm:resnet18.a1_in1k", "pretrained": True},
        "data": {"source": options.photographs, "image_size": 64, "max_train": 400, "max_val": 1000, "max_test": 20},
        "space": {"attention": ["none"]},
        "cluster": {"checkpoint_every": "9d"},  # every job has the same number
    }
    before = outcomes(study, 0, ["none", "se", "cbam"], options.seeds)
    plain = np.array([each.accuracy for each in before.pop("none")])
    for steps, runs in ((0, before), (1000, outcomes(study, 1000, ["se", "cbam"], options.seeds))):
        for kind, own in runs.items():
            gains = np.array([each.accuracy for each in own]) - plain
            figures = {"gain": gains.mean(), "error": stats.sem(gains), "activity": np.mean([o.activity for o in own])}
            summary[f"{kind}, {steps}"] = {name: round(float(each), 3) for name, each in figures.items()}
    print(json.dumps({"plain": round(plain.mean(), 2)} | summary))


if __name__ == "__main__":
    main()
