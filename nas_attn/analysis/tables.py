"""A history as tables: one row per run, and one per architecture."""

from typing import Any

import numpy as np
import pandas as pd

from nas_attn.analysis.confirmation import finished_rounds
from nas_attn.analysis.pareto import efficiency, pareto_ranks
from nas_attn.study.ledger import History

RUN_COLUMNS = [
    "run",
    "id",
    "phase",
    "seed",
    "status",
    "accuracy",
    "test_accuracy",
    "seconds",
    "device",
    "node",
    "error",
]
FINDINGS = [
    "gain", "gain_low", "gain_high", "verdict", "seeds", "seeds_needed",
    "equal_cost_id", "equal_cost_gain", "equal_cost_gain_low", "equal_cost_gain_high",
    "model_gain", "model_gain_low", "model_gain_high", "model_verdict",
]  # fmt: skip
RESULT_COLUMNS = [
    "id", "architecture", "role", "status", "runs", "accuracy", "deviation", "estimate", "params", "macs", "other_ops",
    "latency", "efficiency", "feasible", "on_front", "plain_id", "test_accuracy", "test_deviation", *FINDINGS,
]  # fmt: skip
_TEXT = ("verdict", "equal_cost_id", "model_verdict")


def run_table(history: History) -> pd.DataFrame:
    table = pd.DataFrame(
        [[run.get(column) for column in RUN_COLUMNS] for run in history.runs.values()], columns=RUN_COLUMNS
    )
    return table.astype(dict.fromkeys(["accuracy", "test_accuracy", "seconds"], float))


def result_table(history: History) -> pd.DataFrame:
    """Best first. Only complete runs count towards the figures."""
    runs = run_table(history)
    complete = runs[runs["status"] == "complete"].groupby("id")
    known = ["id", "label", "role", "params", "macs", "other_ops", "latency", "plain_id"]
    rows = [[record.get(key) for key in known] for record in history.architectures.values()]
    table = pd.DataFrame(rows, columns=known).rename(columns={"label": "architecture"}).set_index("id", drop=False)
    table = table[table.index.isin(set(runs["id"]))].astype({"latency": float})
    table["runs"] = complete.size().reindex(table.index, fill_value=0)
    table["status"] = runs.groupby("id")["status"].last().reindex(table.index).mask(table["runs"] > 0, "complete")
    for prefix in ("", "test_"):
        table[f"{prefix}accuracy"] = complete[f"{prefix}accuracy"].mean().reindex(table.index)
        table[f"{prefix}deviation"] = complete[f"{prefix}accuracy"].std().reindex(table.index)
    table["estimate"] = pd.Series(history.estimates.get("accuracy", {}), dtype=float).reindex(table.index)
    table["efficiency"] = efficiency(table["accuracy"], table["params"].astype(float))

    settings = history.study["settings"]
    table["feasible"] = True
    for name, limit in settings["constraints"].items():
        if limit is not None:
            table["feasible"] &= ~(table[name] > limit)
    table["on_front"] = _on_front(table, settings["objectives"])

    findings: dict[str, dict[str, Any]] = {}
    for finished in finished_rounds(history):
        findings |= {finalist["id"]: finished.findings(finalist) for finalist in finished.record["finalists"]}
    found = pd.DataFrame(list(findings.values()), index=list(findings), columns=FINDINGS).reindex(table.index)
    for column in FINDINGS:
        table[column] = found[column].astype("Int64" if "seeds" in column else object if column in _TEXT else float)
    for finalist in (finalist for record in history.rounds for finalist in record["finalists"]):
        if finalist["id"] in table.index and finalist["role"] != "plain":
            table.loc[finalist["id"], "role"] = finalist["role"]
    table = table.reset_index(drop=True).sort_values(["accuracy", "params", "id"], ascending=[False, True, True])
    return table[RESULT_COLUMNS].reset_index(drop=True)


def _on_front(table: pd.DataFrame, objectives: list[str]) -> np.ndarray:
    # Latency is measured once the search is over and the device idle; until then the front does without it.
    objectives = [name for name in objectives if name != "latency" or table["latency"].notna().any()]
    eligible = (table["feasible"] & table[objectives].notna().all(axis=1)).to_numpy(dtype=bool)
    on_front = np.zeros(len(table), dtype=bool)
    on_front[eligible] = pareto_ranks(table[eligible], objectives) == 0
    return on_front
