"""Kill a real search at 50 random moments and tear its ledger at every byte; count the runs lost or doubled.

The driver is killed 34 times with the in-process runner and 4 times with Ray, and a Ray worker 12 times.
The last line printed is JSON.
"""

import json
import multiprocessing
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
import torch

import nas_attn
from nas_attn.study.folder import FILE_NAME, Ledger

STUDY = {
    "model": {"name": "resnet8", "width": 0.5, "stem_stride": 2},
    "data": {"source": "fashion-mnist-sample", "image_size": 14, "max_train": 512, "max_val": 200, "max_test": 200},
    "space": {"attention": ["none", "se", "eca"]},
    "training": {"epochs": 3},
    "search": {"trials": 40},
    "confirm": {"seeds": 8},
    "cluster": {"runner": "local", "checkpoint_every": 0.05},
}
rng = random.Random(0)


class Witness:
    """Remembers every finished run that it has seen in a ledger."""

    def __init__(self, folder: Path) -> None:
        self.path, self.seen, self.kills = folder / FILE_NAME, set(), 0

    def lines(self) -> list[bytes]:
        return self.path.read_bytes().split(b"\n")[:-1] if self.path.exists() else []

    def finished(self) -> list[bytes]:
        lines = [line for line in self.lines() if line.startswith(b'{"kind":"finish"')]
        self.seen.update(lines)
        return lines

    def kill(self, process: psutil.Process) -> None:
        self.finished()
        process.kill()
        self.kills += 1

    def verdict(self) -> dict[str, int]:
        lines = self.finished()
        runs = nas_attn.open_study(self.path.parent).runs()
        times = Counter(json.loads(line)["run"] for line in lines)
        return {
            "kills": self.kills,
            "runs": len(runs),
            "lost": len(self.seen.difference(lines)),
            "doubled": sum(times.values()) - len(times) + int(runs.duplicated(["id", "seed"]).sum()),
            "not_complete": int((runs["status"] != "complete").sum()),
        }


def search(folder: Path) -> str:
    return nas_attn.search(STUDY, folder, progress=False).runs().drop(columns="seconds").to_json()


def in_process(folder: Path, undisturbed: str, kills: int = 34) -> dict:
    witness = Witness(folder)
    while witness.kills < kills:
        before = len(witness.lines())
        driver = multiprocessing.get_context("fork").Process(target=search, args=(folder,))
        driver.start()
        while len(witness.lines()) == before:
            time.sleep(0.005)
        driver.join(rng.uniform(0, 0.35))
        if not driver.is_alive():
            break
        witness.kill(psutil.Process(driver.pid))
        driver.join()
    return {"same_as_undisturbed": search(folder) == undisturbed, **witness.verdict()}


def with_ray(folder: Path, driver_kills: int = 4, worker_kills: int = 3) -> dict:
    witness, file = Witness(folder), folder.with_suffix(".yaml")
    log = folder.with_suffix(".log")
    file.write_text(json.dumps(STUDY | {"search": {"trials": 100_000}, "cluster": {"checkpoint_every": 0.05}}))
    command = [sys.executable, "-m", "nas_attn", "search", file, "--out", folder]

    def wait_for_a_run_and_a_bit() -> None:
        before = len(witness.finished())
        while len(witness.finished()) == before:
            if driver.poll() is not None:
                raise RuntimeError(f"the driver ended with status {driver.returncode}:\n{log.read_text()[-4000:]}")
            time.sleep(0.05)
        time.sleep(rng.uniform(0, 0.3))

    for _ in range(driver_kills):
        driver = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=log.open("w"))
        for _ in range(worker_kills):
            workers = []
            while not workers:
                wait_for_a_run_and_a_bit()
                workers = [
                    each for each in driver.children(recursive=True) if each.name().partition(".")[0] == "ray::Run"
                ]
            witness.kill(rng.choice(workers))
        wait_for_a_run_and_a_bit()
        ray_processes = driver.children(recursive=True)
        witness.kill(driver)
        psutil.wait_procs([driver, *ray_processes], timeout=10)
    subprocess.run([*command, "--set=search.trials=1"], check=True, capture_output=True)
    return witness.verdict()


def torn(folder: Path, undisturbed: str) -> dict:
    """At every byte the other runs must survive, and a few of the tears are resumed to the end."""
    path = folder / FILE_NAME
    whole = path.read_bytes()
    expected, begins = list(Ledger(folder).history.runs.values()), whole.rindex(b"\n", 0, -1) + 1
    resumed, harmed = rng.sample(range(begins, len(whole)), 5), 0
    for length in range(begins, len(whole)):
        path.write_bytes(whole[:length])
        *kept, last = Ledger(folder).history.runs.values()
        harmed += (
            kept != expected[:-1]
            or last.status != "unfinished"
            or (length in resumed and search(folder) != undisturbed)
        )
    return {"tears": len(whole) - begins, "harmed": harmed}


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        undisturbed = search(Path(scratch, "whole"))
        results = {"in_process": in_process(Path(scratch, "killed"), undisturbed)}
        results["torn"] = torn(Path(scratch, "whole"), undisturbed)
        print(results, flush=True)
        results["ray"] = with_ray(Path(scratch, "ray"))
    print(json.dumps(results))


if __name__ == "__main__":
    main()
