"""Train 225 networks, on the same three seeds each, into tables/fashion-attention.csv.

The types, widths, recipe, data and backbone are the quickstart's.
Rows are appended as they finish, so the script resumes.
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
TYPES = ["none", "se", "eca", "sk", "psa"]
CHOICES = [[0.5, 0.75, 1.0], ["none", "eca", "sk"], TYPES, TYPES]
"""The width, then the type in each stage."""
KNOBS = {"se": {"reduction": 4}}
SEEDS = 3
SETTINGS = {"data.version": 1, "cluster.checkpoint_every": "9d"}
"""The subset that the table was drawn from; and no checkpoints, since every job has the same number."""
FIGURES = {
    "accuracy": lambda outcome: f"{outcome.accuracy:.2f}",
    "log_loss": lambda outcome: f"{outcome.log_loss:.4f}",
    "training_loss": lambda outcome: f"{outcome.curve[-1][0]:.4f}",
}


def architecture(width: float, *kinds: str) -> Architecture:
    attention = {
        f"stage{stage}.block1.{'replace' if kind in ('sk', 'psa') else 'pre_add'}": {
            "type": kind,
            **KNOBS.get(kind, {}),
        }
        for stage, kind in enumerate(kinds, start=1)
        if kind != "none"
    }
    return Architecture.of({"width": width}, attention)


def main() -> None:
    torch.set_num_threads(1)
    if not TABLE.exists():
        names = [f"choice_{n}" for n in range(len(CHOICES))] + ["params"]
        names += [f"{figure}_seed{seed}" for figure in FIGURES for seed in range(SEEDS)]
        TABLE.write_text(",".join(names) + "\n")
    done = len(TABLE.read_text().splitlines()) - 1
    settings = load_settings("quickstart", SETTINGS)
    with set_up(settings, "quickstart", False) as setup, tempfile.TemporaryDirectory() as scratch:
        worker, store = setup.worker("cpu"), FolderStore(Path(scratch))
        for choices in list(product(*CHOICES))[done:]:
            network = architecture(*choices)
            outcomes = [list(worker.run(Job(0, network, seed), store))[-1] for seed in range(SEEDS)]
            figures = [show(outcome) for show in FIGURES.values() for outcome in outcomes]
            with TABLE.open("a", newline="") as file:
                row = [*choices, setup.space.catalog.counts(network)["params"], *figures]
                csv.writer(file, lineterminator="\n").writerow(row)


if __name__ == "__main__":
    main()
