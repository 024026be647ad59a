"""A study as the report's templates and scripts see it."""

import json
import math
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

import moocore
import numpy as np
import pandas as pd
import yaml
from scipy.special import stdtrit

from nas_attn.analysis import wording
from nas_attn.analysis.answer import answer
from nas_attn.analysis.insights import read_insights
from nas_attn.analysis.pareto import MAXIMISED, efficiency
from nas_attn.analysis.study import Study
from nas_attn.report.formats import records
from nas_attn.report.privacy import private, without_names
from nas_attn.study.records import Effect, Run
from nas_attn.tasks import TASKS
from nas_attn.tasks.info import Insight

Row = dict[str, Any]
_CURVE_POINTS_IN_ALL = 150_000
_MOST_CURVE_POINTS = 300
_SITE_FIELDS = ("name", "stage", "block", "position", "channels", "size")
_STEPS = 200


class View:
    """A report is made to be shared, so what comes from here names no image, no group and no folder."""

    def __init__(self, study: Study, images: bool = True) -> None:
        self.shows_images = images
        self.study, self.title = study, study.name
        self.history, self.record, self.settings = study.history, study.history.study, study.history.study.settings
        self.results, self.task = study.results(), TASKS[self.settings.task]
        self.metric = wording.metric_name(study)
        self.headline, sentences = answer(study)
        self.sentences = list(map(private, sentences))
        self.export_command = wording.export_command(
            study, Path(study.folder.name) if study.folder.is_absolute() else None
        )
        # Format 1 recorded its notes with the names in them.
        self.notes = [private(without_names(note) if self.record.format == 1 else note) for note in self.record.notes]
        self.recommendation = study.recommendation()
        self.statuses = Counter(run.status for run in study.history.runs.values())
        self.has_validation = self.record.train_on == "train"

    @cached_property
    def pick(self) -> Row | None:
        """The recommended network's row."""
        return self._rows([self.recommendation.id])[0] if self.recommendation else None

    @cached_property
    def finalists(self) -> list[Row]:
        judged = self.results[self.results["verdict"].notna() | self.results["model_verdict"].notna()]
        return records(judged.sort_values(["recommended", "gain"], ascending=False))

    @cached_property
    def effects(self) -> list[Effect]:
        return self.history.estimates.effects

    @cached_property
    def insights(self) -> list[tuple[Row, Insight]]:
        """Networks with what was recorded of them, each plain backbone ahead of its finalists."""
        found = read_insights(self.study)
        for insight in found.values():
            insight.error = private(insight.error)
        rows = self._rows(list(found))
        rows.sort(key=lambda row: (row["plain_id"], row["id"] != row["plain_id"]))
        return [(row, found[row["id"]]) for row in rows]

    @cached_property
    def score_tables(self) -> list[tuple[Row, dict[str, pd.DataFrame]]]:
        found = [(row, insight.tables(self.record.data.classes)) for row, insight in self.insights]
        return sorted((each for each in found if each[1]), key=lambda each: not each[0]["recommended"])

    def slot_label(self, architecture_id: str, slot: str) -> str:
        """The type and site of the module at this path: the layer it replaced, or a name made from its site's."""
        record = self.history.architectures[architecture_id]
        sites = self.history.backbones[record.plain_id].sites
        replaced = {site.name: site.module for site in sites if site.side == "replace"}
        for name, spec in record.attention.items():
            if slot == replaced.get(name, f"attention_slots.at_{name.replace('.', '_')}"):
                return f"{spec['type']} at {name}"
        return slot

    @property
    def failures(self) -> list[Row]:
        """Runs that went wrong, grouped by cause, the commonest first."""
        groups: dict[tuple[str, str], list[Run]] = {}
        for run in self.history.runs.values():
            if run.status not in ("complete", "stopped", "unfinished"):
                groups.setdefault((run.status, private(run.error or "no cause was recorded")), []).append(run)
        return [
            {"status": status, "cause": cause, "runs": runs, "first": self.history.architectures[runs[0].id]}
            for (status, cause), runs in sorted(groups.items(), key=lambda group: -len(group[1]))
        ]

    @property
    def rungs(self) -> list[Row]:
        return records(self.study.early_stopping())

    @property
    def devices(self) -> dict[str, int]:
        return Counter(run.device for run in self.history.runs.values() if run.device)

    @property
    def study_file(self) -> str:
        """Where a study ran changes none of its results, and a cluster's address is nobody else's business."""
        settings = self.settings.model_dump(mode="json", exclude={"cluster"})
        return yaml.safe_dump(private(_without_gaps(settings)), sort_keys=False, allow_unicode=True)

    def _rows(self, ids: list[str]) -> list[Row]:
        return records(self.results[self.results["id"].isin(ids)])


def differences(views: list[View]) -> list[str]:
    """What makes the studies' scores unfit for a direct comparison."""
    traits: dict[str, list[Any]] = {
        "data": [view.record.data.fingerprint for view in views],
        "metric": [view.metric for view in views],
        "training recipe": [view.settings.training for view in views],
        "scored split": [view.has_validation for view in views],
    }
    return [name for name, values in traits.items() if any(value != values[0] for value in values)]


def _without_gaps(settings: Row) -> dict[str, Any]:
    """Unset keys of each section. Deeper down, as among a module's knobs, None is a value."""
    return {
        name: {key: value for key, value in section.items() if value is not None}
        if isinstance(section, dict)
        else section
        for name, section in settings.items()
    }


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
        "limits": history.limits,
        "references": [each.model_dump() for each in view.settings.references],
        "recommended": view.recommendation and view.recommendation.id,
        "given": history.given and history.given.id,
        "networks": _columns(results.assign(**_plotted(view)))
        | {key: [getattr(record, key) for record in architectures] for key in ("attention", "backbone")},
        "runs": _columns(view.study.runs().drop(columns="node").assign(error=[private(run.error) for run in runs]))
        | {"curve": [_curve(run, _MOST_CURVE_POINTS if run.phase == "confirm" else points) for run in runs]},
        "sites": {
            name: [{key: getattr(site, key) for key in _SITE_FIELDS} for site in record.sites]
            for name, record in history.backbones.items()
        },
        "progress": progress(view.study),
    }


def _plotted(view: View) -> dict[str, pd.Series]:
    """Each network's height in the plots, and the ends of its 95% interval."""
    results = view.results
    if view.has_validation:
        return {"score": results["estimate"], "low": results["estimate_low"], "high": results["estimate_high"]}
    runs, score = results["runs"].clip(lower=2).astype(float), results["test_accuracy"]
    margin = stdtrit(runs - 1, 0.975) * results["test_deviation"] / np.sqrt(runs)
    return {"score": score, "low": score - margin, "high": score + margin}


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


def progress(study: Study) -> dict[str, list[float]]:
    """Training seconds, and the hypervolume reached by then in percent of the search's last.

    A network enters with its first complete run, at its estimate. Each objective is scaled to its range in
    the study, costs logarithmically, and the reference point lies a tenth of that range beyond the worst.
    """
    history, results = study.history, study.results()
    spent = 0.0
    found_at: dict[str, float] = {}
    for run in (history.runs[number] for event, number in history.order if event == "finish"):
        if run.phase in ("baseline", "search"):
            spent += run.seconds
            if run.status == "complete":
                found_at.setdefault(run.id, spent)
    objectives = [name for name in history.study.settings.objectives if results[name].notna().any()]
    results = results.assign(
        accuracy=results["estimate"], efficiency=efficiency(results["estimate"], results["params"])
    )
    table = results[results["feasible"]].set_index("id")[objectives].reindex(list(found_at)).dropna()
    if table.empty:
        return {"seconds": [], "share": []}
    losses = pd.DataFrame({name: -table[name] if name in MAXIMISED else np.log1p(table[name]) for name in objectives})
    scaled = ((losses - losses.min()) / (losses.max() - losses.min())).fillna(0).to_numpy()
    # Early finds matter most, so the steps grow.
    ends = np.unique(np.geomspace(1, len(scaled), _STEPS).round().astype(int))
    volumes = np.array([moocore.hypervolume(scaled[:end], ref=np.full(len(objectives), 1.1)) for end in ends])
    shares = (100 * volumes / volumes[-1]).round(2).tolist()
    return {"seconds": [*(found_at[table.index[end - 1]] for end in ends), spent], "share": [*shares, shares[-1]]}
