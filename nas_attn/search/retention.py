"""Keeping only the weights that an export is likely to ask for."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

from nas_attn.analysis.pareto import pareto_ranks
from nas_attn.study.folder import checkpoint_name, weights_name
from nas_attn.study.ledger import History, Record

_FRONTS_KEPT = 2
"""Repeated runs move the means, so the second front can become the first."""


class Retention:
    """One file per architecture, that of its best run on validation: for the fronts, plain backbones and finalists."""

    def __init__(self, history: History, folder: Path) -> None:
        self._history, self._folder = history, folder
        self._accuracies: defaultdict[str, list[float]] = defaultdict(list)
        self._kept: dict[str, Record] = {}
        self._pinned: set[str] = set()
        present = {f"{file.parent.name}/{file.name}" for file in folder.glob("*/*.safetensors")}
        for run in history.runs.values():
            if run["status"] != "unfinished" and checkpoint_name(run["run"]) in present:
                self._remove(checkpoint_name(run["run"]))
            if run["status"] == "complete":
                self._note(run, weights_name(run["run"]) in present)

    def update(self, run: Record) -> None:
        self._remove(checkpoint_name(run["run"]))
        if run["status"] != "complete":
            self._remove(weights_name(run["run"]))
            return
        self._note(run, has_weights=True)
        records = [self._history.architectures[each] for each in self._kept]
        columns = {name: [record[name] for record in records] for name in ("params", "macs")}
        columns["accuracy"] = [fmean(self._accuracies[each]) for each in self._kept]
        for record, rank in zip(records, pareto_ranks(columns, list(columns)), strict=True):
            if rank >= _FRONTS_KEPT and record["id"] not in self._pinned:
                self._remove(weights_name(self._kept.pop(record["id"])["run"]))

    def _note(self, run: Record, has_weights: bool) -> None:
        name = run["id"]
        self._accuracies[name].append(run["accuracy"] or 0.0)
        is_plain_baseline = run["phase"] == "baseline" and not self._history.architectures[name]["attention"]
        if run["phase"] in ("confirm", "train") or is_plain_baseline:
            self._pinned.add(name)
        if has_weights:
            best, *beaten = sorted(filter(None, (self._kept.get(name), run)), key=lambda each: -(each["accuracy"] or 0))
            self._kept[name] = best
            for each in beaten:
                self._remove(weights_name(each["run"]))

    def _remove(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)
