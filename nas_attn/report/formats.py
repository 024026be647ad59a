"""Tables as text."""

import json
import re
from typing import Any

import pandas as pd

from nas_attn.analysis.study import Study
from nas_attn.analysis.wording import one_line
from nas_attn.errors import unknown
from nas_attn.report import paper

FORMS = ("table", "csv", "json", "markdown", "latex")
_BRIEF = ["id", "role", "runs", "accuracy", "params", "macs", "latency", "efficiency", "on_front", "test_accuracy"]
_BRIEF += ["gain", "gain_low", "gain_high", "verdict", "status", "architecture"]
# Where a spreadsheet would see a formula, also if it splits cells at semicolons or tabs; or a number or date.
_NOT_TEXT = re.compile(r"(?:^|(?<=[;\t]))(?=[ \n\"]*[=+\-@])|^(?=\t)|^(?=\d[\d.,/:eE%-]*$)")


def render(study: Study, form: str, runs: bool = False) -> str:
    if form not in FORMS:
        raise unknown("format", form, FORMS)
    if form in ("markdown", "latex"):
        columns = paper.of_runs(study) if runs else paper.of_results(study)
        return paper.markdown(columns) if form == "markdown" else paper.latex(columns)
    table = study.runs() if runs else study.results()
    if form == "csv":
        texts = {str(name): values.map(_kept_as_text) for name, values in table.items() if values.dtype.kind == "O"}
        return table.assign(**texts).to_csv(index=False, lineterminator="\n").rstrip("\n")
    if form == "json":
        return "[" + ",".join(f"\n{json.dumps(row)}" for row in records(table)) + "\n]"
    return aligned(table) if runs else brief(table)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows of plain Python values, with None for gaps."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def brief(results: pd.DataFrame) -> str:
    """The main columns of a table of architectures, for a terminal."""
    return aligned(results[_BRIEF].drop(columns=["status"] * bool((results["status"] == "complete").all())))


def aligned(table: pd.DataFrame) -> str:
    """Columns that are empty throughout are left out."""
    columns = []
    for name, values in table.dropna(axis=1, how="all" if len(table) else "any").items():
        is_number = values.dtype.kind in "iuf"
        cell = "{:.2f}".format if values.dtype.kind == "f" else one_line
        cells = [
            str(name),
            *("" if gap else cell(value) for value, gap in zip(values.tolist(), values.isna(), strict=True)),
        ]
        width = max(map(len, cells))
        columns.append([each.rjust(width) if is_number else each.ljust(width) for each in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def _kept_as_text(value: object) -> object:
    return _NOT_TEXT.sub("'", value.replace("\r", "\n")) if isinstance(value, str) else value
