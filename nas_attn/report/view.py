"""A study as the report and the figures see it."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from nas_attn.analysis import wording
from nas_attn.analysis.answer import answer
from nas_attn.analysis.difference import margin_of_mean
from nas_attn.analysis.insights import read_insights
from nas_attn.analysis.landscapes import read_landscapes
from nas_attn.analysis.pairs import pairs
from nas_attn.analysis.pareto import efficiency
from nas_attn.analysis.study import Study
from nas_attn.report.formats import records
from nas_attn.report.hypervolume import progress
from nas_attn.report.privacy import private, without_names
from nas_attn.report.standing import standings
from nas_attn.study.records import Effect, Run
from nas_attn.tasks import TASKS
from nas_attn.tasks.info import Insight

Row = dict[str, Any]


class View:
    """A report is made to be shared, so what comes from here names no image, no group and no folder."""

    def __init__(self, study: Study, images: bool = True) -> None:
        self.shows_images = images
        self.study, self.title = study, study.name
        self.history, self.record, self.settings = study.history, study.history.study, study.history.study.settings
        self.task = TASKS[self.settings.task]
        self.metric = wording.metric_name(study)
        self.headline, sentences = answer(study)
        self.sentences = list(map(private, sentences))
        self._shown_folder = Path(study.folder.name) if study.folder.is_absolute() else None
        # Format 1 recorded its notes with the names in them.
        self.notes = [private(without_names(note) if self.record.format == 1 else note) for note in self.record.notes]
        self.recommendation = study.recommendation()
        self.landscapes, damaged = read_landscapes(study)
        self.damaged_landscapes = private(damaged)
        self.statuses = Counter(run.status for run in study.history.runs.values())
        self.has_validation = self.record.train_on == "train"
        metric = self.metric.capitalize() if self.metric.islower() else self.metric
        self.score_title = f"{metric} on {'validation' if self.has_validation else 'test'} (%)"

    def export_command(self, pick: str | None = None) -> str:
        return wording.export_command(self.study, self._shown_folder, pick)

    @cached_property
    def results(self) -> pd.DataFrame:
        """The study's results, with what each network is called, where it is drawn, and how it stands."""
        results = self.study.results()
        results["name"] = results["name"].map(private).astype(object)
        results = results.assign(label=results["name"].fillna(results["architecture"]), **_plotted(results, self))
        is_training = self.record.command == "train"
        return results.assign(
            e=efficiency(results["score"], results["params"].astype(float)), standing=standings(results, is_training)
        )

    @cached_property
    def widths(self) -> pd.DataFrame:
        """The plain backbone at each width."""
        plain = self.results[(self.results["id"] == self.results["plain_id"]) & self.results["score"].notna()]
        return plain.loc[[set(self.history.architectures[name].backbone) <= {"width"} for name in plain["id"]]]

    @cached_property
    def pick(self) -> Row | None:
        """The recommended network's row."""
        return self._rows([self.recommendation.id])[0] if self.recommendation else None

    @cached_property
    def finalists(self) -> list[Row]:
        judged = self.results[self.results["verdict"].notna() | self.results["model_verdict"].notna()]
        return records(judged.sort_values(["recommended", "gain"], ascending=False))

    def gains(self, finalist: Row) -> list[tuple[str, float, float, float]]:
        """What it was compared with, each network once, and its gain over that with the ends of the interval."""
        given = self.history.given and self.history.given.id
        plain, rival = finalist["plain_id"], finalist["equal_cost_id"]
        references = {
            "equal_cost_gain": rival != plain and "a plain backbone of equal cost",
            "model_gain": given not in (plain, rival) and "the model as given",
            "gain": "its plain backbone",
            "gate_gain": "itself with the gates held constant",
        }
        return [
            (title, finalist[gain], finalist[f"{gain}_low"], finalist[f"{gain}_high"])
            for gain, title in references.items()
            if title and finalist[gain] is not None
        ]

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """Every confirmed network against every other."""
        table, labels = pairs(self.study), self.results.set_index("id")["label"]
        return table.assign(network=table["id"].map(labels), against=table["against_id"].map(labels))

    @cached_property
    def progress(self) -> dict[str, list[float]]:
        return progress(self.study)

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

    @property
    def problems(self) -> list[str]:
        """What cannot be drawn, and why."""
        pictures = [f"No pictures of {row['label']}: {each.error}" for row, each in self.insights if each.error]
        return pictures + self.damaged_landscapes

    def slot_label(self, architecture_id: str, slot: str) -> str:
        """The type and site of the module at this path: the layer it replaced, or a name made from its site's."""
        record = self.history.architectures[architecture_id]
        sites = self.history.backbones[record.plain_id].sites
        replaced = {site.name: site.module for site in sites if site.side == "replace"}
        for name, spec in record.attention.items():
            if slot == replaced.get(name, f"attention_slots.at_{name.replace('.', '_')}"):
                return f"{spec['type']} at {name}"
        return slot

    def label(self, architecture_id: str) -> str:
        return self._rows([architecture_id])[0]["label"]

    @property
    def failures(self) -> list[Row]:
        """Runs that went wrong, grouped by cause, the commonest first."""
        groups: dict[tuple[str, str], list[Run]] = {}
        for run in self.history.runs.values():
            if run.status not in ("complete", "stopped", "unfinished"):
                groups.setdefault((run.status, private(run.error or "no cause was recorded")), []).append(run)
        return [
            {"status": status, "cause": cause, "runs": runs, "first": runs[0].id}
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


def _plotted(results: pd.DataFrame, view: View) -> dict[str, pd.Series]:
    """Each network's height in the plots, and the ends of its 95% interval."""
    if view.has_validation:
        return {"score": results["estimate"], "low": results["estimate_low"], "high": results["estimate_high"]}
    score, margin = results["test_accuracy"], margin_of_mean(results["test_deviation"], results["runs"].astype(float))
    return {"score": score, "low": score - margin, "high": score + margin}
