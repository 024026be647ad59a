"""A study as the report's templates see it."""

from collections import Counter
from functools import cached_property
from typing import Any

import yaml

from nas_attn.analysis import wording
from nas_attn.analysis.confirmation import finished_rounds
from nas_attn.analysis.study import Study
from nas_attn.report.formats import records
from nas_attn.report.insights import Insight, read_insights
from nas_attn.study.ledger import Record


class View:
    def __init__(self, study: Study) -> None:
        self.study, self.title = study, study.name
        self.history, self.record, self.settings = study.history, study.history.study, study.history.study["settings"]
        self.results = study.results()
        self.metric = wording.metric_name(study)
        self.headline, self.sentences = wording.answer(study)
        self.export_command = wording.export_command(study)
        self.recommendation = study.recommendation()
        self.confirmed = {member for each in finished_rounds(study.history) for member in each.runs}
        self.statuses = Counter(run["status"] for run in study.history.runs.values())
        self.has_validation = self.record["train_on"] == "train"

    @cached_property
    def pick(self) -> Record | None:
        """The recommended network's row."""
        return self._rows([self.recommendation.id])[0] if self.recommendation else None

    @cached_property
    def finalists(self) -> list[Record]:
        return records(self.results[self.results["verdict"].notna()].sort_values("gain", ascending=False))

    @cached_property
    def effects(self) -> list[Record]:
        return self.history.estimates.get("effects", [])

    @cached_property
    def insights(self) -> list[tuple[Record, Insight]]:
        """Networks with what was recorded of them, each plain backbone ahead of its finalists."""
        found = read_insights(self.study.folder, set(self.results["id"]))
        rows = self._rows(list(found))
        rows.sort(key=lambda row: (row["plain_id"], row["id"] != row["plain_id"]))
        return [(row, found[row["id"]]) for row in rows]

    def slot_label(self, architecture_id: str, slot: str) -> str:
        """The type and site of the module at this path: the layer it replaced, or a name made from its site's."""
        record = self.history.architectures[architecture_id]
        sites = self.history.backbones[record["plain_id"]]["sites"]
        replaced = {site["name"]: site["module"] for site in sites if site["side"] == "replace"}
        for name, spec in record["attention"].items():
            if slot == replaced.get(name, f"attention_slots.at_{name.replace('.', '_')}"):
                return f"{spec['type']} at {name}"
        return slot

    @property
    def failures(self) -> list[Record]:
        """Runs that went wrong, grouped by cause, the commonest first."""
        groups: dict[tuple[str, str], list[Record]] = {}
        for run in self.history.runs.values():
            if run["status"] not in ("complete", "stopped", "unfinished"):
                groups.setdefault((run["status"], run.get("error") or "no cause was recorded"), []).append(run)
        return [
            {"status": status, "cause": cause, "runs": runs, "first": self.history.architectures[runs[0]["id"]]}
            for (status, cause), runs in sorted(groups.items(), key=lambda group: -len(group[1]))
        ]

    @property
    def rungs(self) -> list[Record]:
        return records(self.study.early_stopping())

    @property
    def devices(self) -> dict[str, int]:
        return Counter(run["device"] for run in self.history.runs.values() if run.get("device"))

    @property
    def study_file(self) -> str:
        """Where a study ran changes none of its results, and a cluster's address is nobody else's business."""
        settings = {key: value for key, value in self.settings.items() if key != "cluster"}
        return yaml.safe_dump(_without_gaps(settings), sort_keys=False, allow_unicode=True)

    def _rows(self, ids: list[str]) -> list[Record]:
        return records(self.results[self.results["id"].isin(ids)])


def differences(views: list[View]) -> list[str]:
    """What makes the studies' scores unfit for a direct comparison."""
    traits = {
        "data": [view.record["data"]["fingerprint"] for view in views],
        "metric": [view.metric for view in views],
        "training recipe": [view.settings["training"] for view in views],
        "scored split": [view.has_validation for view in views],
    }
    return [name for name, values in traits.items() if any(value != values[0] for value in values)]


def _without_gaps(settings: Record) -> dict[str, Any]:
    """Unset keys of each section. Deeper down, as among a module's knobs, None is a value."""
    return {
        name: {key: value for key, value in section.items() if value is not None}
        if isinstance(section, dict)
        else section
        for name, section in settings.items()
    }
