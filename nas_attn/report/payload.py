"""A study as the page's scripts see it."""

import json
import math
from typing import Any

import numpy as np
import pandas as pd

from nas_attn.analysis.landscapes import MEASURES, Landscape
from nas_attn.analysis.spreadsheet import NOT_TEXT
from nas_attn.report.diagram import outline
from nas_attn.report.formats import records
from nas_attn.report.privacy import private
from nas_attn.report.standing import STANDINGS
from nas_attn.report.view import View
from nas_attn.study.records import Run

_CURVE_POINTS_IN_ALL = 150_000
_MOST_CURVE_POINTS = 300


def payload(view: View) -> dict[str, Any]:
    history, results = view.history, view.results
    runs = list(history.runs.values())
    points = min(max(_CURVE_POINTS_IN_ALL // max(len(runs), 1), 2), _MOST_CURVE_POINTS)
    architectures = [history.architectures[name] for name in results["id"]]
    return {
        "title": view.title,
        "metric": view.metric,
        "scoreTitle": view.score_title,
        "hasValidation": view.has_validation,
        "cost": view.study.cost,
        "constraints": history.limits,
        "references": [each.model_dump() for each in view.settings.references],
        "recommended": view.recommendation and view.recommendation.id,
        "given": history.given and history.given.id,
        "widths": view.widths["id"].tolist(),
        "standings": STANDINGS,
        "notText": NOT_TEXT.pattern,
        # The scripts put the label together again, which spares a second copy of every long one.
        "networks": _columns(results.drop(columns="label"))
        | {key: [getattr(record, key) for record in architectures] for key in ("attention", "backbone")}
        | {"command": [view.export_command(name) for name in results["id"]]},
        "runs": _columns(view.study.runs().drop(columns="node").assign(error=[private(run.error) for run in runs]))
        | {"curve": [_curve(run, _MOST_CURVE_POINTS if run.phase == "confirm" else points) for run in runs]},
        "outlines": {name: outline(record.sites) for name, record in history.backbones.items()},
        "progress": view.progress,
        "pairs": records(view.pairs),
        "landscapes": list(map(_landscape, view.landscapes)),
    }


def _landscape(landscape: Landscape) -> dict[str, Any]:
    scales = [scale for measure in MEASURES for scale in landscape.scales(measure)]
    return {
        "steps": landscape.steps,
        "ids": [surface.id for surface in landscape.surfaces],
        "scales": [vars(each) | {"grids": _with_gaps(each.grids)} for each in scales],
    }


def _with_gaps(values: np.ndarray) -> list[Any]:
    """JSON has no NaN."""
    return json.loads(json.dumps(values.round(5).tolist()), parse_constant=lambda _: None)


def _columns(table: pd.DataFrame) -> dict[str, list[Any]]:
    return {
        str(name): json.loads(values.to_json(orient="values", double_precision=4)) for name, values in table.items()
    }


def _curve(run: Run, most: int) -> list[Any]:
    """The first epoch shown, the step to the next, and at most `most` points, which end with the last epoch."""
    curve = run.curve
    step = max(math.ceil(len(curve) / most), 1)
    first = (len(curve) - 1) % step
    return [first + 1, step, curve[first::step]]
