"""A study's figures and its answer in plain words, for the terminal and the report alike."""

import shlex
from collections import Counter
from typing import Any

import pandas as pd

from nas_attn.analysis.confirmation import MOST_SEEDS, finished_rounds
from nas_attn.analysis.study import Recommendation, Study
from nas_attn.errors import counted
from nas_attn.tasks import TASKS

_LONGEST_NAME = 120
_CONTROL_CODES = dict.fromkeys([*range(32), *range(127, 160)], " ")


def amount(number: float) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= size * 0.99995:  # which rounds up to 1
            return f"{max(number / size, 1):.4g}{unit}"
    return f"{number:g}"


def one_line(text: object) -> str:
    """Without line breaks, or codes that a terminal would obey."""
    return " ".join(str(text).translate(_CONTROL_CODES).split())


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def metric_name(study: Study) -> str:
    metric = study.history.study.settings.training.metric
    return TASKS[study.history.study.settings.task].metrics.get(metric, metric.rpartition(":")[2])


def interval(row: Any, column: str = "gain") -> str:
    return f"{row[column]:+.2f} points (interval {row[f'{column}_low']:+.2f} to {row[f'{column}_high']:+.2f})"


def export_command(study: Study) -> str:
    folder = str(study.folder)
    return shlex.join(
        ["nas-attn", "export", f"./{folder}" if folder.startswith("-") else folder, "--out", "exports/best"]
    )


def answer(study: Study) -> tuple[str, list[str]]:
    """A headline, and the sentences that back it."""
    headline, sentences = _answer(study)
    return one_line(headline), [one_line(sentence) for sentence in sentences]


def _answer(study: Study) -> tuple[str, list[str]]:
    results = study.results().set_index("id", drop=False)
    recommendation = study.recommendation()
    if recommendation is None:
        if (results["runs"] > 0).any():
            return "No trained network meets the constraints.", _incomplete_runs(study)
        errors = [run.error for run in study.history.runs.values() if run.error]
        first = [f"The first failure: {error}" for error in errors[:1]]
        return "No run has completed.", [*_incomplete_runs(study), *first]
    pick = results.loc[recommendation.id]
    if study.history.study.command == "train":
        both = " on the training and validation splits" * (study.history.study.train_on != "train")
        return f"Trained {_name(study, pick)}{both}.", [_figures(study, pick), *_incomplete_runs(study)]

    judged = results[results["verdict"].notna()]
    sentences = [_choice(study, recommendation, pick), _figures(study, pick)]
    if pd.notna(pick["verdict"]):
        sentences.append(f"Against the plain backbone of the same width and depth, it {_comparison(study, pick)}")
    if results["model_gain"].notna().any():
        row = pick if pd.notna(pick["model_gain"]) else results.loc[results["model_gain"].idxmax()]
        verdict = f"{interval(row, 'model_gain')} on the test split: {row['model_verdict']}"
        sentences.append(f"Against the model as given, {_name(study, row)} scores {verdict}.")
    # The finalist that the headline rests on.
    for verdicts in (["better"], ["inconclusive"], ["equivalent", "worse"]):
        if len(candidates := judged[judged["verdict"].isin(verdicts)]):
            is_pick = pick["id"] in candidates.index
            witness = pick if is_pick else candidates.sort_values("gain", ascending=False).iloc[0]
            if not is_pick:
                name = _name(study, witness)
                sentences.append(f"Against its own plain backbone, the finalist {name} {_comparison(study, witness)}")
            if verdicts == ["inconclusive"] and pd.notna(witness["gain"]):
                sentences.append(_what_would_decide(study, witness))
            break
    return _headline(study, judged, pick), [*sentences, *_incomplete_runs(study)]


def _headline(study: Study, judged: pd.DataFrame, pick: Any) -> str:
    finished, better = finished_rounds(study.history), judged[judged["verdict"] == "better"]
    if len(better):
        if (better["equal_cost_gain_high"] < 0).all():
            return "Attention helps, but a plain backbone of the same cost does better."
        return f"Attention helps{', but the pick is a plain backbone' * (pick['plain_id'] == pick['id'])}."
    cannot_tell = "This study cannot tell whether attention helps"
    if len(study.history.rounds) > len(finished):
        return f"{cannot_tell}: confirmation is unfinished."
    if judged.empty:
        return f"{cannot_tell}: no network with attention has been confirmed."
    if (judged["verdict"] == "inconclusive").any():
        return f"{cannot_tell}."
    tolerance = max(each.record.tolerance for each in finished)
    return f"Attention does not help here: no finalist gains more than {_points(tolerance)}."


def _choice(study: Study, recommendation: Recommendation, pick: Any) -> str:
    finished = finished_rounds(study.history)
    if not any(pick["id"] in each.runs for each in finished):
        caution = " A search's best scores tend to flatter." * (
            pick["role"] != "candidate" and len(study.history.runs) > 1
        )
        return f"Best estimate, unconfirmed: {_name(study, pick)}.{caution}"
    near = f"within {_points(finished[-1].record.tolerance)} of the best"
    if recommendation.conclusive:
        return f"Recommended: {_name(study, pick)}. Of the confirmed networks, it is the cheapest shown to be {near}."
    return f"Best estimate, inconclusive: {_name(study, pick)}. It is not shown to be {near}."


def _name(study: Study, row: Any) -> str:
    record = study.history.architectures[row["id"]]
    knobs = "".join(f", {knob}={value}" for knob, value in record.backbone.items())
    if not record.attention:
        return "the plain backbone" + f" ({knobs[2:]})" * bool(knobs)
    if len(record.label) <= _LONGEST_NAME:
        return record.label
    types = ", ".join(sorted({spec["type"] for spec in record.attention.values()}))
    return f"network {row['id']} ({types} at {counted(len(record.attention), 'site')}{knobs})"


def _points(number: float) -> str:
    return f"{number:g} point{'' if number == 1 else 's'}"


def _figures(study: Study, row: Any) -> str:
    scores = [
        f"{row[key]:.2f}% on {split}"
        for key, split in (("accuracy", "validation"), ("test_accuracy", "test"))
        if pd.notna(row[key])
    ]
    costs = [f"{amount(row['params'])} parameters", f"{amount(row['macs'])} MACs"]
    costs += [f"a latency of {row['latency']:.3g} ms"] if pd.notna(row["latency"]) else []
    costs += [f"E = {row['efficiency']:.1f}"] if pd.notna(row["efficiency"]) else []
    basis = f"Its mean {metric_name(study)}" if row["runs"] > 1 else f"In its one complete run, {metric_name(study)}"
    return f"{basis} is {' and '.join(scores)}, with {', '.join(costs[:-1])} and {costs[-1]}."


def _comparison(study: Study, row: Any) -> str:
    if pd.isna(row["gain"]):
        return "cannot be judged: fewer than two confirmation runs of that backbone completed."
    text = f"scores {interval(row)} on the test split over {row['seeds']} fresh seeds: {row['verdict']}."
    last = [each for each in finished_rounds(study.history) if row["id"] in (f.id for f in each.record.finalists)]
    pairs: Any = zip(last[-1].runs[row["id"]], last[-1].runs[row["plain_id"]], strict=True)
    if lost := sum(run.status != "complete" and plain.status == "complete" for run, plain in pairs):
        text += f" That counts {counted(lost, 'run')} that did not complete as 0."
    if pd.notna(row["equal_cost_gain"]) and row["equal_cost_id"] != row["plain_id"]:
        text += f" Against a plain backbone of the same cost: {interval(row, 'equal_cost_gain')}."
    return text


def _what_would_decide(study: Study, row: Any) -> str:
    premise = "If the difference from its own plain backbone stays as it is"
    if pd.notna(seeds := row["seeds_needed"]):
        return f"{premise}, about {seeds} seeds would decide it: run the search again with --set confirm.seeds={seeds}."
    images = counted(study.history.study.data.images["test"], "test image")
    return f"{premise}, even {MOST_SEEDS:,} seeds would not decide it on {images}."


def _incomplete_runs(study: Study) -> list[str]:
    """Early stopping is the user's own wish, so it is mentioned only if it left nothing."""
    statuses = Counter(run.status for run in study.history.runs.values())
    total, expected = statuses.total(), ("complete", "stopped") if statuses["complete"] else ()
    parts = [f"{number:,} {status.replace('_', ' ')}" for status, number in statuses.items() if status not in expected]
    more = " The study is still running, or was interrupted." * ("unfinished" in statuses)
    return [f"Of {counted(total, 'run')}: {', '.join(parts)}.{more}"] if parts else []
