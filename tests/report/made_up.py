"""Studies with chosen scores, written through the real ledger."""

import json

from nas_attn.analysis.study import open_study
from nas_attn.models.site import Site
from nas_attn.study.folder import Ledger
from nas_attn.study.loading import load_settings
from nas_attn.study.records import (
    FORMAT,
    ArchitectureRecord,
    BackboneRecord,
    DataSummary,
    Effect,
    Estimates,
    Finalist,
    Finish,
    Outcome,
    RoundRecord,
    Start,
    StudyRecord,
)

SITES = [
    {"name": f"stage{stage}.block1.{position}", "stage": stage, "block": 1, "position": position}
    | {"channels": 16 * stage, "size": (8, 8), "module": f"layer{stage}", "side": "output"}
    for stage in (1, 2)
    for position in ("pre_add", "after")
]


class MadeUp:
    def __init__(self, folder, overrides=None, classes=("cat", "dog"), test_images=10_000, **fields):
        folder.mkdir(parents=True)
        self.folder, self.ledger = folder, Ledger(folder)
        settings = load_settings("quickstart", overrides)
        images = {"train": 500, "val": 10_000, "test": test_images}
        data = DataSummary(list(classes), (1, 28, 28), images, "f00d")
        record = {"format": FORMAT, "date": "2027-01-01", "command": "search", "settings": settings, "data": data}
        record |= {"versions": {"torch": "2.14"}, "notes": [], "rungs": [], "train_on": "train", "trials": 8}
        self.ledger.append(StudyRecord(**record | fields))
        self.ledger.append(BackboneRecord("plain", {}, [Site(**site) for site in SITES]))
        self.network("plain", 100_000)

    def network(self, name, params, kind=None, **fields):
        attention = {"stage2.block1.pre_add": {"type": kind, "reduction": 4}} if kind else {}
        record = {"id": name, "label": f"{kind}(reduction=4) pre_add@2" if kind else "plain", "backbone": {}}
        record |= {"role": "search" if kind else "plain", "attention": attention, "plain_id": "plain" if kind else name}
        self.ledger.append(
            ArchitectureRecord(**record | {"params": params, "macs": 30 * params, "other_ops": 0} | fields)
        )
        return self

    def run(self, name, accuracy=None, status="complete", phase="search", seed=0, **fields):
        run = len(self.ledger.history.runs)
        self.ledger.append(Start(run, name, phase, seed))
        if status != "unfinished":
            curve = [(1.0, accuracy - 9), (0.6, accuracy - 2), (0.5, accuracy)] if accuracy else []
            outcome = Outcome(status, accuracy, **{"curve": curve, "seconds": 10.0, "device": "a CPU"} | fields)
            self.ledger.append(Finish(run=run, elapsed=10.0 * run, **vars(outcome)))
        return self

    def confirm(self, equal_cost="plain", tolerance=0.5, **scores):
        """Each network's score on each seed, the same on both splits; or the status of a run without one."""
        finalists = [
            Finalist(name, "finalist", "plain", equal_cost, "plain")
            for name in scores
            if name not in ("plain", equal_cost)
        ]
        number, seeds = len(self.ledger.history.rounds) + 1, list(range(len(scores["plain"])))
        self.ledger.append(RoundRecord(number, finalists, len(finalists), seeds, tolerance))
        return self.retrain(**scores)

    def retrain(self, **scores):
        for name, each in scores.items():
            for seed, score in enumerate(each):
                if isinstance(score, str):
                    self.run(name, None, score, "confirm", seed)
                else:
                    samples = {"resampled": [score - 0.3, score + 0.3], "test_resampled": [score - 0.3, score + 0.3]}
                    self.run(name, score, "complete", "confirm", seed, test_accuracy=score, **samples)
        return self

    def open(self):
        return open_study(self.folder)


def usual(folder, overrides=None, **fields):
    """SE helps; ECA is light but slow in MACs; the other types end in each of the bad ways."""
    study = MadeUp(folder, overrides, **fields)
    study.network("se", 104_000, "se").network("eca", 60_000, "eca", macs=9_000_000)
    study.network("cbam", 300_000, "cbam", role="everywhere")
    for kind in ("bam", "gc", "sk", "ca"):
        study.network(kind, 150_000, kind)
    study.run("plain", 90.0).run("se", 92.0).run("eca", 85.0).run("cbam", 87.0)
    study.run("bam", status="failed", error="RuntimeError: shapes differ")
    study.run("gc", status="diverged", error="the loss is not finite", curve=[(None, None)])
    study.run("sk", status="stopped", curve=[(2.0, 30.0)]).run("ca", status="unfinished")
    effects = [
        ("type", "se", None, None, None, 2.0, 3), ("type", "eca", None, None, None, 0.4, 0),
        ("stage", None, "2", None, None, 0.3, 3), ("type_stage", "se", "2", None, None, -1.5, 2),
        ("knob", "se", None, "reduction", 4, 0.7, 2),
    ]  # fmt: skip
    rows = [
        dict(zip(["kind", "type", "stage", "name", "value", "effect", "runs"], row, strict=True)) for row in effects
    ]
    rows = [row | {"low": row["effect"] - 1, "high": row["effect"] + 1} for row in rows]
    study.ledger.append(Estimates(4, 0.2, {}, [Effect(**row) for row in rows]))
    return study.confirm(plain=[90.0, 90.2, 89.8, 90.0], se=[92.0, 92.1, 91.9, 92.0])


def bowl(name, depth):
    """A surface of three by three points, whose corner is not finite."""
    grid = [[None, depth, depth], [depth, 1, depth], [depth, depth, depth]]
    return {"id": name, "run": 0, "loss": grid, "error": grid}


def add_file(made, name, content):
    (made.folder / name).parent.mkdir(exist_ok=True)
    (made.folder / name).write_text(json.dumps(content))


def add_landscape(made):
    surfaces = [bowl("se", 5), bowl("plain", 41)]
    add_file(made, "landscapes/se.json", {"steps": [-1, 0, 1], "images": 9, "surfaces": surfaces})
