"""Tables as text: for a terminal, for other programs, and in the form of an attention paper's."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from nas_attn.analysis.spreadsheet import as_csv
from nas_attn.analysis.study import Study
from nas_attn.analysis.wording import amount, metric_name, one_line
from nas_attn.errors import unknown

_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "&%$#_{}"}
    # After a row's closing \\, a bracket or star would be read as its argument.
    | {each: f"{{{each}}}" for each in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "−": "$-$", "Δ": r"$\Delta$", "×": r"$\times$"}
)
FORMS = ("table", "csv", "json", "markdown", "latex")
_BRIEF = ["id", "role", "runs", "accuracy", "estimate", "params", "macs", "latency", "efficiency", "on_front"]
_BRIEF += ["test_accuracy", "gain", "gain_low", "gain_high", "verdict", "win", "status", "name", "architecture"]


@dataclass(frozen=True)
class Column:
    title: str
    cells: list[str]
    is_number: bool = True


def of_results(study: Study) -> list[Column]:
    """Networks with a test score come first. Changes are against the plain backbone of the same width, seed by seed."""
    table = study.results().sort_values("test_accuracy", key=pd.isna, kind="stable")
    scores = study.runs().groupby(["id", "seed"], as_index=False)["accuracy"].mean().merge(table[["id", "plain_id"]])
    pairs = scores.merge(scores, left_on=["plain_id", "seed"], right_on=["id", "seed"], suffixes=("", "_plain"))
    changes = (pairs["accuracy"] - pairs["accuracy_plain"]).groupby(pairs["id"]).mean()
    table["change"] = table["id"].map(changes).where(table["id"] != table["plain_id"])
    table["win"] = table["win"].map(
        {"both": "cheaper, more accurate", "more_accurate": "more accurate", "cheaper": "cheaper"}
    )
    table["status"] = table["status"].where(table["status"] != "complete").mask(table["recommended"], "recommended")
    table["architecture"] = table["name"].fillna(table["architecture"])
    metric = metric_name(study)
    return _filled(
        Column("Network", _cells(table, one_line, "architecture"), is_number=False),
        Column("Params", _cells(table, amount, "params")),
        Column("MACs", _cells(table, amount, "macs")),
        Column("Latency (ms)", _cells(table, "{:.2f}".format, "latency")),
        Column("Runs", _cells(table, str, "runs")),
        Column(f"Val. {metric} (%)", _cells(table, _spread, "accuracy", "deviation")),
        Column("E", _cells(table, "{:.1f}".format, "efficiency")),
        Column("Δ val.", _cells(table, _signed, "change")),
        Column(f"Test {metric} (%)", _cells(table, _spread, "test_accuracy", "test_deviation")),
        Column("Δ test (interval)", _cells(table, _interval, "gain", "gain_low", "gain_high")),
        Column("Verdict", _cells(table, one_line, "verdict"), is_number=False),
        Column("Win", _cells(table, one_line, "win"), is_number=False),
        Column("Status", _cells(table, one_line, "status"), is_number=False),
    )


def of_runs(study: Study) -> list[Column]:
    table, columns = study.runs(), []
    for name, values in table.items():
        show = "{:.2f}".format if values.dtype.kind == "f" else one_line
        columns.append(Column(name, _cells(table, show, name), values.dtype.kind in "iuf"))
    return _filled(*columns)


def markdown(columns: list[Column]) -> str:
    head, *body = _rows(columns, lambda text: re.sub(r"[\\`*_\[\]<>|~$&]|:(?=//)", r"\\\g<0>", text))
    rule = ["--:" if column.is_number else ":--" for column in columns]
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *body])


def latex(columns: list[Column]) -> str:
    head, *body = (" & ".join(row) + r" \\" for row in _rows(columns, lambda text: text.translate(_LATEX)))
    layout = "".join("r" if column.is_number else "l" for column in columns)
    opening = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{layout}}}", r"\toprule", head, r"\midrule"]
    return "\n".join([*opening, *body, r"\bottomrule", r"\end{tabular}"])


def _rows(columns: list[Column], escape: Callable[[str], str]) -> list[tuple[str, ...]]:
    return list(zip(*(map(escape, [one_line(column.title), *column.cells]) for column in columns), strict=True))


def _cells(table: pd.DataFrame, show: Callable[..., str], *names: str) -> list[str]:
    rows = zip(*(table[name].tolist() for name in names), strict=True)
    return ["" if gap else show(*row) for row, gap in zip(rows, table[names[0]].isna().tolist(), strict=True)]


def _filled(*columns: Column) -> list[Column]:
    return [column for column in columns if any(column.cells) or not column.cells]


def _signed(number: float) -> str:
    return f"{number:+.2f}".replace("-", "−")


def _spread(mean: float, deviation: float) -> str:
    return f"{mean:.2f}" if pd.isna(deviation) else f"{mean:.2f} ± {deviation:.2f}"


def _interval(gain: float, low: float, high: float) -> str:
    return f"{_signed(gain)} ({_signed(low)}, {_signed(high)})"


def render(study: Study, form: str, runs: bool = False) -> str:
    if form not in FORMS:
        raise unknown("format", form, FORMS)
    if form in ("markdown", "latex"):
        columns = of_runs(study) if runs else of_results(study)
        return markdown(columns) if form == "markdown" else latex(columns)
    table = study.runs() if runs else study.results()
    if form == "csv":
        return as_csv(table).rstrip("\n")
    if form == "json":
        return "[" + ",".join(f"\n{json.dumps(row)}" for row in records(table)) + "\n]"
    return aligned(table) if runs else brief(table)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows of plain Python values, with None for gaps."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def brief(results: pd.DataFrame) -> str:
    """The main columns of a table of architectures, for a terminal."""
    results = results.assign(role=results["role"].mask(results["recommended"], "recommended"))
    return aligned(
        results[_BRIEF]
        .rename(columns={"latency": "latency (ms)"})
        .drop(columns=["status"] * bool((results["status"] == "complete").all()))
    )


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
