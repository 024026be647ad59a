"""Train a whole small attention space on Fashion-MNIST, five seeds each, into tables/fashion-attention.csv.

The recipe, data and backbone are the quickstart's. Rows are appended as they finish, so the script resumes.
"""

import csv
import tempfile
from itertools import product
from pathlib import Path

import torch

from nas_attn.driver.setup import set_up
from nas_attn.runners.interface import Job
from nas_attn.space.architecture import Architecture
from nas_attn.study.folder import FolderStore
from nas_attn.study.loading import load_settings

TABLE = Path(__file__).parent / "tables" / "fashion-attention.csv"
GATES = ["none", "se", "eca", "cbam", "ca"]
CHOICES = [GATES, GATES, [*GATES, "m3att"]]
KNOBS = {"se": {"reduction": 4}, "cbam": {"reduction": 8}, "ca": {"reduction": 8}}
SEEDS = 5


def main() -> None:
    torch.set_num_threads(1)
    if not TABLE.exists():
        names = [f"choice_{n}" for n in range(len(CHOICES))] + ["params"] + [f"accuracy_{n}" for n in range(SEEDS)]
        TABLE.write_text(",".join(names) + "\n")
    done = len(TABLE.read_text().splitlines()) - 1
    with set_up(load_settings("quickstart"), "quickstart", False) as setup, tempfile.TemporaryDirectory() as scratch:
        worker, store = setup.worker("cpu"), FolderStore(Path(scratch))
        for row, kinds in list(enumerate(product(*CHOICES)))[done:]:
            attention = {
                f"stage{stage}.block1.pre_add": {"type": kind, **KNOBS.get(kind, {})}
                for stage, kind in enumerate(kinds, start=1)
                if kind != "none"
            }
            network = Architecture.of({}, attention)
            # No two runs share a seed, so a sampler learns nothing about one from the luck of another.
            outcomes = [list(worker.run(Job(0, network, row * SEEDS + n), store))[-1] for n in range(SEEDS)]
            with TABLE.open("a", newline="") as file:
                cells = [
                    *kinds,
                    setup.space.catalog.counts(network)["params"],
                    *(f"{o.accuracy:.2f}" for o in outcomes),
                ]
                csv.writer(file, lineterminator="\n").writerow(cells)


if __name__ == "__main__":
    main()
