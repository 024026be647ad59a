"""Training images per second, against the stock stack and against that stack with autocast and channels-last.

The sides take turns, each in a process of its own. On the CPU that is one thread, as in a trial, and CPU time counts.
`--without-bf16` confines every library to AVX2, as on a CPU without bf16. The last line printed is JSON.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path

if "--without-bf16" in sys.argv:
    os.environ |= {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}

import stock
import torch
from torchvision import datasets, transforms

import nas_attn
from nas_attn.data.settings import DataSettings
from nas_attn.driver.setup import set_up
from nas_attn.runners.interface import Job
from nas_attn.space.architecture import Architecture
from nas_attn.study.loading import load_settings
from nas_attn.tasks.classification.readers.prepare import prepare

CASES = {f"resnet20 {kind}": ("resnet20", kind) for kind in ("none", "se", "ca", "cbam")}
CASES |= {name: (name, "none") for name in ("cifar_mobilenet_v2", "upanet16")}
PRETRAINED = "timm:resnet18.a1_in1k"
SAMPLE = {"source": "fashion-mnist-sample", "image_size": 32, "channels": 3}
ENDLESS, WARM_UP_ROUNDS = 10_000, 2


@dataclass(frozen=True)
class Case:
    name: str
    kind: str = "none"
    device: str = "cpu"
    photographs: Path | None = None
    precision: str = "auto"

    @property
    def batch_size(self) -> int:
        return 16 if self.photographs else 128

    @property
    def steps_per_turn(self) -> int:
        return 60 if self.device == "cuda" else 1

    def ours(self) -> Iterator:
        training = {"epochs": ENDLESS, "batch_size": self.batch_size, "precision": self.precision, "compile": False}
        study = {
            "model": {"name": self.name, "pretrained": bool(self.photographs)},
            "data": self.photographs or SAMPLE,
            "space": {"attention": ["none"]},
            "training": training | {"augment": {"flip": True}, "keep_statistics": False},
        }
        with set_up(load_settings(study), study, progress=False) as setup:
            attention = {"stage*.block*.pre_add": stock.spec(self.kind)} if self.kind != "none" else {}
            return setup.worker(self.device).trainer(Job(0, Architecture.of({}, attention), seed=0)).run()

    def theirs(self, tuned: bool) -> Iterator:
        if self.photographs:
            steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
            transform = transforms.Compose([*steps, transforms.Normalize(0.45, 0.225)])
            data = datasets.ImageFolder(self.photographs, transform)
            model = nas_attn.models.create(self.name, len(data.classes), pretrained=True)
        else:
            split = prepare(DataSettings(**SAMPLE), progress=False).splits["train"]
            data = stock.Arrays(split.images, split.labels, shift=4)
            model = (
                stock.resnet(self.name, [self.kind] * 3)
                if self.name == "resnet20"
                else nas_attn.models.create(self.name)
            )
        workers = min(os.cpu_count(), 8) if self.device == "cuda" else 0
        return stock.Training(ENDLESS, self.batch_size, 1e-4, self.device, workers, tuned).steps(model, data)


def take_turns(case: Case, side: str, pipe: Connection) -> None:
    torch.set_num_threads(1)
    multiprocessing.set_start_method("fork", force=True)  # for a DataLoader's workers, as in an ordinary script
    training = case.ours() if side == "ours" else case.theirs(tuned=side == "tuned")
    clock = time.perf_counter if case.device == "cuda" else time.process_time
    while pipe.recv():
        start = clock()
        list(islice(training, case.steps_per_turn))
        torch.get_device_module(case.device).synchronize()
        pipe.send(clock() - start)


def compare(case: Case, rounds: int) -> dict:
    context, pipes, seconds = multiprocessing.get_context("spawn"), {}, defaultdict(list)
    for side in ["ours", "stock"] + ["tuned"] * (case.precision == "auto"):
        pipes[side], their_end = context.Pipe()
        context.Process(target=take_turns, args=(case, side, their_end)).start()
        their_end.close()
    for _ in range(WARM_UP_ROUNDS + rounds):
        for side, pipe in pipes.items():
            pipe.send(True)
            seconds[side].append(pipe.recv())
    for pipe in pipes.values():
        pipe.send(False)
    medians = {side: statistics.median(each[WARM_UP_ROUNDS:]) for side, each in seconds.items()}
    ours = medians.pop("ours")
    figures = {"images_per_second": round(case.steps_per_turn * case.batch_size / ours)}
    return figures | {f"over_{side}": round(each / ours, 2) for side, each in medians.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photographs", type=Path, help="a folder of classes, for a pretrained ResNet-18")
    parser.add_argument("--without-bf16", action="store_true")
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    precision, results = "float32" if options.without_bf16 else "auto", {}
    cases = {label: (*CASES[label], None) for label in options.cases}
    if options.photographs:
        cases["pretrained resnet18"] = (PRETRAINED, "none", options.photographs)
    for label, (name, kind, photographs) in cases.items():
        results[label] = compare(Case(name, kind, "cpu", photographs, precision), 15 if name == "resnet20" else 5)
        print(f"{label:22}", results[label], flush=True)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
