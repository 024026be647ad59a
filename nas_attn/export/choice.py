"""Which of a study's architectures to export."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from nas_attn.analysis.answer import answer, comparisons
from nas_attn.analysis.recommendation import Recommendation
from nas_attn.analysis.study import Study, on_front
from nas_attn.analysis.wording import amount
from nas_attn.errors import UserError, unknown
from nas_attn.study.records import ArchitectureRecord
from nas_attn.study.settings import AmountLimit, absolute

RULES = ("recommended", "efficiency", "accuracy", "front", "plain")


@dataclass(frozen=True)
class Limits:
    accuracy: float | None = None
    params: float | str | None = None
    macs: float | str | None = None

    @classmethod
    def read(cls, accuracy: float | str | None, params: float | str | None, macs: float | str | None) -> "Limits":
        return cls(_percent(accuracy), _count("--max-params", params), _count("--max-macs", macs))

    def admit(self, table: pd.DataFrame, given: ArchitectureRecord | None) -> pd.DataFrame:
        # Training on the validation split leaves only a test score.
        scores = table["accuracy"].fillna(table["test_accuracy"])
        if self.accuracy and self.accuracy < 1 < scores.max():
            raise UserError(f"--min-accuracy is in percent: write {100 * self.accuracy:g}, not {self.accuracy:g}")
        kept = table if self.accuracy is None else table[scores >= self.accuracy]
        for cost, limit in (("params", self.params), ("macs", self.macs)):
            if isinstance(limit, str) and not given:
                raise UserError(f"--max-{cost} {limit}: this folder does not hold the model as given")
            kept = kept if limit is None else kept[kept[cost] <= absolute(limit, given.cost(cost) if given else 0)]
        if kept.empty:
            raise UserError(
                f"no network meets the limits together. On offer: at most {scores.max():.2f}%, "
                f"at least {amount(table['params'].min())} parameters and {amount(table['macs'].min())} MACs"
            )
        return kept


@dataclass(frozen=True)
class Choice:
    row: Any
    """The architecture's row of `Study.results()`."""
    remarks: list[str]
    """What whoever uses it should know about the evidence."""


def choose(study: Study, pick: str, limits: Limits) -> list[Choice]:
    table, rule, remarks = study.results(), pick.strip().lower(), []
    eligible = table[(table["runs"] > 0) & table["feasible"]]
    if rule == "plain":
        given = study.history.given
        if not (given and (eligible := table[(table["id"] == given.id) & (table["runs"] > 0)]).size):
            raise UserError(f"{study.folder} has no complete run of the model as given")
    if rule in RULES and eligible.empty:
        cause = "finished network meets the study's constraints" if table["runs"].any() else "run has completed"
        raise UserError(f"{study.folder} has nothing to export: no {cause}")
    table = limits.admit(eligible if rule in RULES else _named(table, rule), study.history.given)
    if rule == "recommended":
        recommendation = study.recommendation(among=list(table["id"]))
        if recommendation is None:
            raise UserError(
                "the network that was trained last is unfinished or beyond the limits; name one with --pick"
            )
        table = table[table["id"] == recommendation.id]
        remarks = [_recommendation_remark(study, recommendation)]
    elif rule == "front":
        if table["estimate"].notna().all():
            table = table[on_front(table, study.history.study.settings.objectives)]
        table = table.sort_values([study.cost, "params"])
    elif rule in ("efficiency", "accuracy"):
        table = table.sort_values(rule, ascending=False, kind="stable")[:1]
        remarks = [f"It has the highest {rule} on validation, so that figure is optimistic."]
    if study.history.study.command == "train":
        return [Choice(row, []) for _, row in table.iterrows()]
    return [Choice(row, remarks + _evidence(study, row)) for _, row in table.iterrows()]


def _named(table: pd.DataFrame, prefix: str) -> pd.DataFrame:
    matches = table[[bool(prefix) and each.startswith(prefix) for each in table["id"]]]
    if matches.empty:
        raise UserError(f"{unknown('--pick', prefix, [*RULES, *table['id']])} `nas-attn results` lists the ids.")
    if len(matches) > 1:
        raise UserError(f"--pick {prefix} fits {len(matches)} ids, such as {', '.join(matches['id'][:3])}; type more")
    return matches


def _recommendation_remark(study: Study, recommendation: Recommendation) -> str:
    if recommendation == study.recommendation():
        return answer(study)[0]
    if recommendation.win:
        return "Of the networks within the limits, it is the cheapest of the best that have shown a win."
    return "No network within the limits has shown a win, so this pick is only the safest estimate."


def _evidence(study: Study, row: Any) -> list[str]:
    remarks = [] if row["feasible"] else ["It breaks the study's constraints."]
    if row["id"] == row["plain_id"]:
        return [*remarks, "This is the plain backbone, with no attention added."]
    if pd.isna(row["verdict"]):
        return [*remarks, "It has no verdict: it was not compared with its plain backbone on fresh seeds."]
    return [*remarks, *comparisons(study, row["id"]), *["That is not a win."] * pd.isna(row["win"])]


def _percent(value: float | str | None) -> float | None:
    try:
        return None if value is None else float(str(value).strip().removesuffix("%"))
    except ValueError:
        raise UserError(f"--min-accuracy: cannot read {value!r}; write it in percent, like 92.5") from None


def _count(option: str, value: float | str | None) -> float | str | None:
    try:
        return TypeAdapter(AmountLimit).validate_python(value)
    except ValidationError:
        raise UserError(f"{option}: cannot read {value!r}; write a number above 0, like 300k, 1.5M or 0.5x") from None
