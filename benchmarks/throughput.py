"""Training images per second, against the stock stack and against that stack with autocast and channels-last.

The sides take turns in one process. On the CPU that is one thread, as in a trial, and CPU time counts.
`--without-bf16` confines every library to AVX2, as on a CPU without bf16. The last line printed is JSON.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

if "--without-bf16" in sys.argv:
    os.environ |= {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}

import stock
import torch
from torchvision import datasets, transforms

import nas_attn
from nas_attn.driver.setup import set_up
from nas_attn.space.architecture import Architecture
from nas_attn.study.job import Job
from nas_attn.study.loading import load_settings

CASES = {f"resnet20 {kind}": ("resnet20", kind) for kind in ("none", "se", "ca", "cbam")}
CASES |= {name: (name, "none") for name in ("cifar_mobilenet_v2", "upanet16")}
PRETRAINED = "timm:resnet18.a1_in1k"
ENDLESS = 10_000


def sides(name: str, kind: str, device: str, photographs: Path | None, precision: str) -> dict[str, Iterator]:
    batch_size = 16 if photographs else 128
    training = {"epochs": ENDLESS, "batch_size": batch_size, "precision": precision, "compile": False}
    study = {
        "model": {"name": name, "pretrained": bool(photographs)},
        "data": photographs or {"source": "fashion-mnist-sample", "image_size": 32, "channels": 3},
        "space": {"attention": ["none"]},
        "training": training | {"augment": {"flip": True}},
    }
    with set_up(load_settings(study), study, progress=False) as setup:
        job = Job(0, Architecture.of({}, {"stage*.block*.pre_add": stock.spec(kind)} if kind != "none" else {}), 0)
        found = {"ours": setup.workbench(device).trainer(job).run()}
    if photographs:
        steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
        data = datasets.ImageFolder(photographs, transforms.Compose([*steps, transforms.Normalize(0.45, 0.225)]))
    else:
        data = stock.Arrays(setup.dataset.splits["train"].images, setup.dataset.splits["train"].labels, shift=4)
    workers = min(os.cpu_count(), 8) if device == "cuda" else 0
    for side in ("stock", "tuned") if precision == "auto" else ("stock",):
        if name == "resnet20":
            model = stock.resnet(name, [kind] * 3)
        else:
            model = nas_attn.models.create(name, len(setup.dataset.classes), pretrained=bool(photographs))
        found[side] = stock.Training(ENDLESS, batch_size, 1e-4, device, workers, side == "tuned").steps(model, data)
    return found


def compare(
    name: str, kind: str, device: str, rounds: int, photographs: Path | None = None, precision: str = "auto"
) -> dict:
    running, steps = sides(name, kind, device, photographs, precision), 60 if device == "cuda" else 1
    clock = time.perf_counter if device == "cuda" else time.process_time
    seconds = {side: [] for side in running}
    for _ in range(1 + rounds):  # the first warms up
        for side, training in running.items():
            start = clock()
            list(islice(training, steps))
            torch.get_device_module(device).synchronize()
            seconds[side].append(clock() - start)
    medians = {side: statistics.median(each[1:]) for side, each in seconds.items()}
    figures = {"images_per_second": round(steps * (16 if photographs else 128) / medians["ours"])}
    return figures | {
        f"over_{side}": round(each / medians["ours"], 2) for side, each in medians.items() if side != "ours"
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photographs", type=Path, help="a folder of classes, for a pretrained ResNet-18")
    parser.add_argument("--without-bf16", action="store_true")
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    torch.set_num_threads(1)
    precision, results = "float32" if options.without_bf16 else "auto", {}
    cases = {label: (*CASES[label], None) for label in options.cases}
    if options.photographs:
        cases["pretrained resnet18"] = (PRETRAINED, "none", options.photographs)
    for label, (name, kind, photographs) in cases.items():
        results[label] = compare(name, kind, "cpu", 15 if name == "resnet20" else 5, photographs, precision)
        print(f"{label:22}", results[label], flush=True)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
