"""Tables as text."""

import json

import pandas as pd

from nas_attn.analysis.study import Study

_BRIEF = ["id", "role", "runs", "accuracy", "params", "macs", "latency", "efficiency", "on_front", "test_accuracy"]
_BRIEF += ["gain", "gain_low", "gain_high", "verdict", "status", "architecture"]


def render(study: Study, form: str, runs: bool = False) -> str:
    table = study.runs() if runs else study.results()
    if form == "csv":
        return table.to_csv(index=False, lineterminator="\n").rstrip("\n")
    if form == "json":
        return json.dumps(json.loads(table.to_json(orient="records")), indent=1)
    return aligned(table) if runs else brief(table)


def brief(results: pd.DataFrame) -> str:
    """The main columns of a table of architectures, for a terminal."""
    return aligned(results[_BRIEF].drop(columns=["status"] * bool((results["status"] == "complete").all())))


def aligned(table: pd.DataFrame) -> str:
    """Columns that are empty throughout are left out."""
    columns = []
    for name, values in table.dropna(axis=1, how="all" if len(table) else "any").items():
        is_number = values.dtype.kind in "iuf"
        cell = "{:.2f}".format if values.dtype.kind == "f" else lambda value: " ".join(str(value).split())
        cells = [
            str(name),
            *("" if gap else cell(value) for value, gap in zip(values.tolist(), values.isna(), strict=True)),
        ]
        width = max(map(len, cells))
        columns.append([each.rjust(width) if is_number else each.ljust(width) for each in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))
