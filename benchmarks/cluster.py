"""What the driver and Ray cost, with stand-in trials that only sleep. The last line printed is JSON.

start    seconds from the quickstart's command to its first trial
slots    16 slots and trials of 10 s: the gap between trials, and the share of time that slots are busy
driver   its CPU time per run through 10,000 instant trials, plus the default sampler's on a space of 17 sites
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import nas_attn
from nas_attn.models.factory import Factory
from nas_attn.runners.worker import make_space
from nas_attn.search.proposer import Proposer
from nas_attn.strategy.search import Search
from nas_attn.study.loading import load_settings

STAND_IN = """
import os, random, time

def train(model, seed):
    start = time.time()
    time.sleep({seconds})
    with open({log!r}, "a") as log:
        log.write(f"{{os.getpid()}} {{start}} {{time.time()}}\\n")
    return dict(accuracy=random.gauss(80, 1))
"""
SIZES = (100, 1000, 10_000)


def stand_in(folder: Path, seconds: float) -> dict:
    (folder / "stand_in.py").write_text(STAND_IN.format(seconds=seconds, log=str(folder / "log")))
    return {"training.function": f"{folder}/stand_in.py:train", "confirm.seeds": 0}


def start(folder: Path) -> dict:
    settings = [f"--set={key}={value}" for key, value in (stand_in(folder, 0) | {"search.trials": 0}).items()]
    began = time.time()
    command = [sys.executable, "-m", "nas_attn", "search", "quickstart", "--out", folder / "study", *settings]
    subprocess.run(command, check=True, capture_output=True)
    return {"first_trial_seconds": round(float(np.loadtxt(folder / "log")[1]) - began, 1)}


def slots(folder: Path, count: int = 16, seconds: int = 10) -> dict:
    settings = stand_in(folder, seconds) | {"cluster.concurrency": count, "search.trials": 9 * count}
    nas_attn.search("quickstart", folder / "study", settings, progress=False)
    workers, starts, ends = np.loadtxt(folder / "log").T
    gaps = [b[0] - a[1] for each in set(workers) for a, b in pairwise(np.column_stack([starts, ends])[workers == each])]
    # From when every slot has its worker until the trials run out.
    first, last = sorted(starts[workers == each][0] for each in set(workers))[count - 1], starts.max()
    busy = (ends.clip(first, last) - starts.clip(first, last)).sum() / (count * (last - first))
    overall = (ends - starts).sum() / (count * (ends.max() - starts.min()))
    figures = {
        "busy": busy,
        "busy_with_start_and_end": overall,
        "median_gap": np.median(gaps),
        "mean_gap": np.mean(gaps),
    }
    return {name: round(float(value), 3) for name, value in figures.items()} | {"workers": len(set(workers))}


def driver(folder: Path) -> dict:
    marks, finish = [], Search.finish

    def timed_finish(self: Search, *arguments: object) -> None:
        finish(self, *arguments)
        marks.append(time.process_time())

    Search.finish = timed_finish
    settings = {"search.trials": SIZES[-1], "search.sampler": "grid", "cluster.concurrency": 2}
    nas_attn.search("quickstart", folder / "study", stand_in(folder, 0) | settings, progress=False)
    Search.finish = finish
    figures = {}
    for size, suggestion in suggestion_seconds().items():
        rest = (marks[size] - marks[size // 2]) / (size - size // 2)
        figures[size] = {"ray_and_ledger": round(rest, 3), **suggestion}
        figures[size]["gpus_fed_with_10_minute_runs"] = int(600 / (rest + suggestion["suggestion"]))
    return figures


def suggestion_seconds() -> dict[int, dict[str, float]]:
    settings = load_settings({"model": "cifar_resnet34", "data": "cifar10"}, {"space.where.per": "block"})
    space, rng = make_space(settings, Factory(settings.model, (3, 32, 32), 10)), np.random.default_rng(0)
    worth = [rng.normal(0, 0.1, len(slot.options)) for slot in space.slots]
    proposer, run, figures = Proposer(space), 0, {}
    with threadpool_limits(1):
        for size in SIZES:
            readings = []
            while run < size + 10:
                began = time.process_time()
                if run < size:
                    proposer.begin(run, point := space.point(0, [rng.integers(len(each)) for each in worth]))
                else:
                    space.architecture(point := proposer.ask(run))
                    readings.append(time.process_time() - began)
                proposer.tell(run, "complete", rng.normal(90, 0.5) + sum(map(np.take, worth, point)))
                run += 1
            figures[size] = {
                "suggestion": round(float(np.mean(readings)), 3),
                "slowest_suggestion": round(max(readings), 3),
            }
    return figures


def main() -> None:
    parts = {"start": start, "slots": slots, "driver": driver}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    results = {}
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            results[name] = parts[name](Path(folder))
        print(name, results[name], flush=True)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
