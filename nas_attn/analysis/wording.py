"""A study's figures and its answer in plain words, for the terminal and the report alike."""

import shlex
from typing import Any

import pandas as pd

from nas_attn.analysis.confirmation import finished_rounds
from nas_attn.analysis.study import Study


def amount(number: float) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= size:
            return f"{number / size:.4g}{unit}"
    return f"{number:g}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def metric_name(study: Study) -> str:
    metric = study.history.study["settings"]["training"]["metric"]
    return {"balanced_accuracy": "balanced accuracy", "macro_f1": "macro-F1"}.get(metric, metric.rpartition(":")[2])


def interval(row: Any, column: str = "gain") -> str:
    return f"{row[column]:+.2f} points (interval {row[f'{column}_low']:+.2f} to {row[f'{column}_high']:+.2f})"


def export_command(study: Study) -> str:
    folder = str(study.folder)
    return shlex.join(
        ["nas-attn", "export", f"./{folder}" if folder.startswith("-") else folder, "--out", "exports/best"]
    )


def answer(study: Study) -> tuple[str, list[str]]:
    """A headline, and the sentences that back it."""
    results = study.results().set_index("id", drop=False)
    recommendation = study.recommendation()
    if recommendation is None:
        errors = study.runs()["error"].dropna()
        if (results["runs"] > 0).any():
            return "No finished network meets the constraints.", []
        return "No run has completed.", [f"The first failure: {error}" for error in errors[:1]]
    row = results.loc[recommendation.id]
    if study.history.study["command"] == "train":
        return f"Trained {row['architecture']}.", [_figures(study, row)]

    judged = results[results["verdict"].notna()]
    tolerance = study.history.study["settings"]["confirm"]["tolerance"]
    name = f"the plain backbone ({row['architecture']})" if row["plain_id"] == row["id"] else row["architecture"]
    name = name.removesuffix(" (plain)")
    if recommendation.conclusive:
        sentences = [f"Recommended: {name}, the cheapest network shown to be within {tolerance:g} points of the best."]
    else:
        sentences = [
            f"Best estimate, inconclusive: {name}. No network is shown to be within {tolerance:g} points of the best."
        ]
    sentences.append(_figures(study, row))
    if pd.notna(row["gain"]):
        sentences.append(f"Against the plain backbone of the same width and depth: {_comparison(row)}")
    others = judged[judged["gain"].notna()].sort_values("gain_low", ascending=False)
    if len(others) and others.index[0] != row["id"] and row["verdict"] != "better":
        best = others.iloc[0]
        sentences.append(
            f"The strongest finalist, {best['architecture']}, against its plain backbone: {_comparison(best)}"
        )
    if (judged["verdict"] == "inconclusive").all() and len(others):
        sentences.append(_what_would_decide(study, others.iloc[0]))
    return _headline(study, set(judged["verdict"]), tolerance), sentences


def _headline(study: Study, verdicts: set[str], tolerance: float) -> str:
    if "better" in verdicts:
        return "Attention helps."
    if not verdicts:
        unfinished = len(study.history.rounds) > len(finished_rounds(study.history))
        return f"This study cannot tell whether attention helps: {'confirmation is unfinished' if unfinished else 'nothing is confirmed'}."
    if "inconclusive" in verdicts:
        return "This study cannot tell whether attention helps."
    return f"Attention does not help: no finalist gains more than {tolerance:g} points."


def _figures(study: Study, row: Any) -> str:
    scores = [
        f"{row[key]:.2f}% on {split}"
        for key, split in (("accuracy", "validation"), ("test_accuracy", "test"))
        if pd.notna(row[key])
    ]
    costs = [f"{amount(row['params'])} parameters", f"{amount(row['macs'])} MACs"]
    costs += [f"{row['latency']:.3g} ms"] if pd.notna(row["latency"]) else []
    costs += [f"E = {row['efficiency']:.1f}"] if pd.notna(row["efficiency"]) else []
    return f"Its {metric_name(study)} is {' and '.join(scores)}, with {', '.join(costs)}."


def _comparison(row: Any) -> str:
    text = f"{interval(row)} on the test split over {row['seeds']} fresh seeds, so {row['verdict']}."
    if pd.notna(row["equal_cost_gain"]) and row["equal_cost_id"] != row["plain_id"]:
        text += f" Against a plain backbone of the same cost: {interval(row, 'equal_cost_gain')}."
    return text


def _what_would_decide(study: Study, row: Any) -> str:
    if pd.notna(row["seeds_needed"]):
        return f"About {row['seeds_needed']} seeds would decide it: run the search again with --set confirm.seeds={row['seeds_needed']}."
    images = study.history.study["data"]["images"]["test"]
    return f"No number of seeds would decide it: {images:,} test images are too few for a difference this small."
