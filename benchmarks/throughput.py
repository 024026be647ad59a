"""The time of a training step, against the tuned stock stack's. The last line printed is JSON.

backbones   the plain networks
types       ResNet-20 with each type of attention in every block
replacing   the quickstart's network with a module for each block's last convolution, against our own plain network
fine-tuning a whole run of a pretrained ResNet-18 at 64 pixels, scoring included, against the stock loop's steps alone

The sides take turns, each in a process of its own. On the CPU that is one thread, as in a trial, and CPU time counts.
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, islice
from multiprocessing.connection import Connection
from pathlib import Path

import stock
import torch

import nas_attn
from nas_attn.data.settings import DataSettings
from nas_attn.driver.setup import Setup, set_up
from nas_attn.runners.interface import Job
from nas_attn.space.architecture import Architecture
from nas_attn.study.folder import FolderStore
from nas_attn.study.loading import load_settings
from nas_attn.tasks.classification.readers.prepare import prepare

PRETRAINED = "timm:resnet18.a1_in1k"
SAMPLE = {"source": "fashion-mnist-sample", "image_size": 32, "channels": 3}
ENDLESS, WARM_UP_ROUNDS, BATCH_SIZE = 10_000, 1, 128
PAIRWISE = ("nonlocal", "danet", "rga")
"""Their tables of pairs would take gigabytes in the first stage, so they leave it plain."""


@dataclass(frozen=True)
class Case:
    name: str
    kind: str = "none"
    device: str = "cpu"

    @property
    def steps_per_turn(self) -> int:
        return 40 if self.device == "cuda" else 1

    @property
    def kinds(self) -> list[str]:
        return ["none" if self.kind in PAIRWISE else self.kind, self.kind, self.kind]

    def ours(self) -> Iterator:
        training = {"epochs": ENDLESS, "batch_size": BATCH_SIZE, "compile": False, "augment": {"flip": True}}
        study = {"model": self.name, "data": SAMPLE, "space": {"attention": ["none"]}, "training": training}
        settings = load_settings(
            *(("quickstart", {"training.epochs": ENDLESS}) if self.name == "quickstart" else [study])
        )
        attention = {
            f"stage{number}.block*.{stock.position(kind)}": {"type": kind} | stock.KNOBS.get(kind, {})
            for number, kind in enumerate(self.kinds, 1)
            if kind != "none"
        }
        with set_up(settings, study, progress=False) as setup:
            return setup.worker(self.device).trainer(Job(0, Architecture.of({}, attention), seed=0)).run()

    def theirs(self) -> Iterator:
        split = prepare(DataSettings(**SAMPLE), progress=False).splits["train"]
        model = stock.resnet(self.name, self.kinds) if self.name == "resnet20" else nas_attn.models.create(self.name)
        data = stock.Arrays(split.images, split.labels, shift=4)
        return stock.Training(ENDLESS, BATCH_SIZE, 1e-4, self.device).steps(model, data)


@dataclass(frozen=True)
class FineTuning:
    """A turn is a run."""

    photographs: Path
    device: str
    steps_per_turn = 1

    def set_up(self) -> Setup:
        data = {"source": self.photographs, "image_size": 64, "max_train": 400, "max_val": 100}
        study = {"model": {"name": PRETRAINED, "pretrained": True}, "data": data, "space": {"attention": ["none"]}}
        with set_up(load_settings(study), study, progress=False) as setup:
            return setup

    def ours(self) -> Iterator:
        worker = self.set_up().worker(self.device)
        with tempfile.TemporaryDirectory() as folder:
            for run in count():
                yield list(worker.run(Job(run, Architecture.of({}, {}), seed=0), FolderStore(Path(folder))))

    def theirs(self) -> Iterator:
        setup = self.set_up()
        recipe, split = setup.settings.training, setup.dataset.splits["train"]
        model = nas_attn.models.create(PRETRAINED, len(setup.dataset.classes), pretrained=True)
        training = stock.Training(recipe.epochs, recipe.batch_size, recipe.learning_rate, self.device)
        while True:
            yield list(training.steps(model, stock.Arrays(split.images, split.labels, shift=4)))


def take_turns(pipe: Connection) -> None:
    torch.set_num_threads(1)
    while message := pipe.recv():
        if message != "turn":
            case, side = message
            training = getattr(case, side)()
        clock = time.perf_counter if case.device == "cuda" else time.process_time
        start = clock()
        list(islice(training, case.steps_per_turn))
        torch.get_device_module(case.device).synchronize()
        pipe.send(clock() - start)


@contextmanager
def two_processes() -> Iterator[list[Connection]]:
    context, pipes = multiprocessing.get_context("spawn"), []
    for _ in range(2):
        near, far = context.Pipe()
        context.Process(target=take_turns, args=(far,), daemon=True).start()
        far.close()
        pipes.append(near)
    yield pipes
    for pipe in pipes:
        pipe.send(None)


def compare(pipes: list[Connection], ours: Case | FineTuning, other: tuple, rounds: int) -> dict[str, float]:
    """The milliseconds of our step or run, and the other side's median time over ours."""
    seconds: list[list[float]] = [[], []]
    for messages in [[(ours, "ours"), other]] + [["turn"] * 2] * (WARM_UP_ROUNDS - 1 + rounds):
        for pipe, message, taken in zip(pipes, messages, seconds, strict=True):
            pipe.send(message)
            taken.append(pipe.recv())
    mine, theirs = (statistics.median(each[WARM_UP_ROUNDS:]) for each in seconds)
    return {"milliseconds": round(1000 * mine / ours.steps_per_turn, 1), "speed": round(theirs / mine, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", default=["backbones", "types", "replacing", "fine-tuning"])
    parser.add_argument("--only", nargs="+", help="some of the backbones and types")
    parser.add_argument("--photographs", type=Path, help="a folder of classes, which fine-tuning needs")
    options, results, device = parser.parse_args(), {}, "cuda" if torch.cuda.is_available() else "cpu"
    parts = {
        "backbones": {name: Case(name, "none", device) for name in ("resnet20", "cifar_mobilenet_v2", "upanet16")},
        "types": {kind: Case("resnet20", kind, device) for kind in list(nas_attn.attention.TYPES)[1:]},
        "replacing": {kind: Case("quickstart", kind, device) for kind in ("sk", "psa", "ma", "m3att")},
        "fine-tuning": {"resnet18": FineTuning(options.photographs, device)} if options.photographs else {},
    }
    for part in options.parts:
        results[part] = found = {}
        with two_processes() as pipes:
            for label, case in parts[part].items():
                if options.only is None or label in options.only:
                    other = (Case("quickstart", "none", device), "ours") if part == "replacing" else (case, "theirs")
                    found[label] = compare(pipes, case, other, 25 if part == "replacing" else 3)
                    print(f"{part:10} {label:20}", found[label], flush=True)
        if found:
            found["geometric_mean"] = round(statistics.geometric_mean(each["speed"] for each in found.values()), 2)
    print(json.dumps({"device": device} | results))


if __name__ == "__main__":
    main()
