"""The data from which the browser draws a study's figures and tables."""

import json
import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from nas_attn.report.hypervolume import progress
from nas_attn.report.view import View
from nas_attn.study.ledger import Record

_CURVE_POINTS_IN_ALL = 150_000
_MOST_CURVE_POINTS = 300
_SITE_FIELDS = ("name", "stage", "block", "position", "channels", "size")


def payload(view: View) -> dict[str, Any]:
    history, results = view.history, view.results
    runs = list(history.runs.values())
    points = min(max(_CURVE_POINTS_IN_ALL // max(len(runs), 1), 2), _MOST_CURVE_POINTS)
    architectures = [history.architectures[name] for name in results["id"]]
    return {
        "title": view.title,
        "metric": view.metric,
        "split": "validation" if view.has_validation else "test",
        "cost": view.study.cost,
        "limits": view.settings["constraints"],
        "references": view.settings["references"],
        "recommended": view.recommendation and view.recommendation.id,
        "conclusive": view.recommendation and view.recommendation.conclusive,
        "networks": _columns(results.assign(**_plotted(view)))
        | {key: [record[key] for record in architectures] for key in ("attention", "backbone")},
        "runs": _columns(view.study.runs().drop(columns="node"))
        | {"curve": [_curve(run, _MOST_CURVE_POINTS if run["phase"] == "confirm" else points) for run in runs]},
        "sites": {
            name: [{key: site[key] for key in _SITE_FIELDS} for site in record["sites"]]
            for name, record in history.backbones.items()
        },
        "progress": progress(view.study),
    }


def _plotted(view: View) -> dict[str, pd.Series]:
    """Each network's height in the plots and, if it was retrained, half its mean's 95% interval over seeds."""
    results, prefix = view.results, "" if view.has_validation else "test_"
    runs = results["runs"].clip(lower=2).astype(float)
    margin = stdtrit(runs - 1, 0.975) * results[f"{prefix}deviation"] / np.sqrt(runs)
    retrained = results["id"].isin(view.confirmed) | (view.record["command"] == "train")
    return {"score": results[f"{prefix}accuracy"], "margin": margin.where(retrained), "retrained": retrained}


def _columns(table: pd.DataFrame) -> dict[str, list[Any]]:
    return {
        str(name): json.loads(values.to_json(orient="values", double_precision=4)) for name, values in table.items()
    }


def _curve(run: Record, most: int) -> list[Any]:
    """The first epoch shown, the step to the next, and at most `most` points, which end with the last epoch."""
    curve = run.get("curve") or []
    step = max(math.ceil(len(curve) / most), 1)
    first = (len(curve) - 1) % step
    return [first + 1, step, curve[first::step]]
