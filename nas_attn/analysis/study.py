"""Reading a study folder as tables. This runs nothing in the folder and imports no torch."""

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nas_attn.analysis.confirmation import finished_rounds
from nas_attn.analysis.difference import margin_of_mean
from nas_attn.analysis.pareto import efficiency, pareto_ranks
from nas_attn.analysis.recommendation import Recommendation, recommend
from nas_attn.errors import UserError
from nas_attn.study.folder import read_history
from nas_attn.study.records import History

EFFECT_COLUMNS = ["kind", "type", "stage", "name", "value", "effect", "low", "high", "runs"]
RUN_COLUMNS = [
    "run",
    "id",
    "phase",
    "seed",
    "fold",
    "status",
    "accuracy",
    "test_accuracy",
    "log_loss",
    "training_loss",
    "seconds",
    "device",
    "node",
    "error",
]
FINDINGS = [
    "gain", "gain_low", "gain_high", "verdict", "seeds", "seeds_needed",
    "equal_cost_id", "equal_cost_gain", "equal_cost_gain_low", "equal_cost_gain_high",
    "model_gain", "model_gain_low", "model_gain_high", "model_verdict",
    "win", "seeds_to_win", "gate_gain", "gate_gain_low", "gate_gain_high",
]  # fmt: skip
RESULT_COLUMNS = [
    "id", "architecture", "role", "status", "runs", "accuracy", "deviation", "estimate", "params", "macs", "other_ops",
    "latency", "efficiency", "feasible", "on_front", "plain_id", "test_accuracy", "test_deviation", *FINDINGS,
    "estimate_low", "estimate_high", "activity", "recommended", "latency_low", "latency_high", "name",
]  # fmt: skip
_TEXT = ("verdict", "equal_cost_id", "model_verdict", "win")


class Study:
    """A study as it stood when it was opened."""

    def __init__(self, folder: Path, history: History) -> None:
        self.folder, self.history = folder, history

    def __repr__(self) -> str:
        return f"<Study {self.name!r} in {self.folder}: {len(self.history.runs)} runs>"

    @property
    def name(self) -> str:
        return self.history.study.settings.name

    @property
    def cost(self) -> str:
        """What "cheapest" means in this study."""
        return self.history.study.settings.cost

    def results(self) -> pd.DataFrame:
        """One row per architecture, most accurate first."""
        return self._results.copy()

    def runs(self) -> pd.DataFrame:
        """One row per training run."""
        return run_table(self.history)

    def front(self) -> pd.DataFrame:
        """The architectures that no other is estimated to beat in every objective, cheapest first."""
        return self._results[self._results["on_front"]].sort_values(self.cost).reset_index(drop=True)

    def effects(self) -> pd.DataFrame:
        """What each type, stage, position and knob adds to the plain backbone, in points, with 95% intervals."""
        return pd.DataFrame(map(vars, self.history.estimates.effects), columns=EFFECT_COLUMNS)

    def recommendation(self, among: Collection[str] | None = None) -> Recommendation | None:
        """The network that has shown a win, or else the model as given. None if no network is within the limits."""
        table = self._results
        return recommend(table if among is None else table[table["id"].isin(among)], self.history)

    def early_stopping(self) -> pd.DataFrame:
        """For each rung, how well its scores ranked the runs that went on to the end (Spearman's correlation)."""
        searched = [run for run in self.history.runs.values() if run.phase in ("baseline", "search")]
        rows = []
        for epoch in self.history.study.rungs:
            pairs = [(run.curve[epoch - 1][1], run.accuracy) for run in searched if run.status == "complete"]
            ranks = pd.DataFrame(pairs, columns=["rung", "final"], dtype=float).corr("spearman", min_periods=3)
            stopped = sum(run.status == "stopped" and len(run.curve) == epoch for run in searched)
            rows.append((epoch, stopped, len(pairs), ranks.loc["rung", "final"]))
        return pd.DataFrame(rows, columns=["epoch", "stopped", "finished", "correlation"])

    @cached_property
    def _results(self) -> pd.DataFrame:
        return result_table(self.history)


def open_study(folder: str | Path) -> Study:
    history = read_history(Path(folder))
    if not history.sittings:
        raise UserError(f"the study in {folder} has not started yet")
    return Study(Path(folder), history)


def run_table(history: History) -> pd.DataFrame:
    table = pd.DataFrame(
        [[getattr(run, column) for column in RUN_COLUMNS] for run in history.runs.values()], columns=RUN_COLUMNS
    )
    return table.astype(dict.fromkeys(["accuracy", "test_accuracy", "log_loss", "training_loss", "seconds"], float))


def result_table(history: History) -> pd.DataFrame:
    """Best first. Only complete runs count towards the figures."""
    runs = run_table(history)
    complete = runs[runs["status"] == "complete"].groupby("id")
    known = ["id", "label", "role", "params", "macs", "other_ops", "latency", "latency_low", "latency_high", "plain_id"]
    rows = [[getattr(record, key) for key in known] for record in history.architectures.values()]
    table = pd.DataFrame(rows, columns=known).rename(columns={"label": "architecture"}).set_index("id", drop=False)
    table = table[table.index.isin(set(runs["id"]))].astype(
        dict.fromkeys(["latency", "latency_low", "latency_high"], float)
    )
    table["name"] = table["id"].map(history.names).astype(object)
    table["runs"] = complete.size().reindex(table.index, fill_value=0)
    table["status"] = runs.groupby("id")["status"].last().reindex(table.index).mask(table["runs"] > 0, "complete")
    for prefix in ("", "test_"):
        table[f"{prefix}accuracy"] = complete[f"{prefix}accuracy"].mean().reindex(table.index)
        table[f"{prefix}deviation"] = complete[f"{prefix}accuracy"].std().reindex(table.index)
    table[["estimate", "estimate_low", "estimate_high"]] = _estimates(history, table)
    activities = [(run.id, run.activity) for run in history.runs.values() if run.activity is not None]
    table["activity"] = (
        pd.DataFrame(activities, columns=["id", "activity"]).groupby("id")["activity"].median().astype(float)
    )
    table["efficiency"] = efficiency(table["accuracy"], table["params"].astype(float))

    settings = history.study.settings
    table["feasible"] = True
    for name, limit in history.limits.items():
        table["feasible"] &= ~(table[name] > limit)
    table["on_front"] = on_front(table, settings.objectives)

    findings: dict[str, dict[str, Any]] = {}
    for finished in finished_rounds(history):
        findings |= {finalist.id: finished.findings(finalist) for finalist in finished.record.finalists}
    found = pd.DataFrame(list(findings.values()), index=list(findings), columns=FINDINGS).reindex(table.index)
    for column in FINDINGS:
        table[column] = found[column].astype("Int64" if "seeds" in column else object if column in _TEXT else float)
    for finalist in (finalist for record in history.rounds for finalist in record.finalists):
        if finalist.id in table.index and finalist.role != "plain":
            table.loc[finalist.id, "role"] = finalist.role
    table = table.reset_index(drop=True).sort_values(["accuracy", "params", "id"], ascending=[False, True, True])
    pick = recommend(table, history)
    table["recommended"] = table["id"] == (pick and pick.id)
    return table[RESULT_COLUMNS].reset_index(drop=True)


def _estimates(history: History, table: pd.DataFrame) -> pd.DataFrame:
    """As recorded. A network that is newer than the record has the mean of its own runs."""
    recorded, margin = history.estimates, margin_of_mean(table["deviation"], table["runs"].astype(float))
    own = pd.concat(
        [table["accuracy"], table["accuracy"] - margin, table["accuracy"] + margin], axis=1, ignore_index=True
    )
    own[[1, 2]] = own[[1, 2]].clip(own[0].clip(upper=0), own[0].clip(lower=100), axis=0)
    known = {name: (score, *recorded.intervals.get(name, (None, None))) for name, score in recorded.accuracy.items()}
    modelled = pd.DataFrame(list(known.values()), index=list(known), columns=range(3), dtype=float)
    return pd.concat([modelled, own[~own.index.isin(list(known))]]).reindex(table.index)


def on_front(table: pd.DataFrame, objectives: Sequence[str]) -> np.ndarray:
    # Latency is measured once the search is over and the device idle; until then the front does without it.
    objectives = [name for name in objectives if name != "latency" or table["latency"].notna().any()]
    table = table.assign(accuracy=table["estimate"], efficiency=efficiency(table["estimate"], table["params"]))
    eligible = (table["feasible"] & table[objectives].notna().all(axis=1)).to_numpy(dtype=bool)
    is_on = np.zeros(len(table), dtype=bool)
    is_on[eligible] = pareto_ranks(table[eligible], objectives) == 0
    return is_on
