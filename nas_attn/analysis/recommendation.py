"""The one pick that the headline, the front, the table and the export share."""

from dataclasses import dataclass

import pandas as pd

from nas_attn.study.records import History


@dataclass(frozen=True)
class Recommendation:
    id: str
    conclusive: bool
    """For a winner, whether it is also shown to lose nothing. Otherwise, whether every finalist is ruled out."""
    win: str | None = None


def recommend(results: pd.DataFrame, history: History) -> Recommendation | None:
    """The test split decides which networks may be picked; among those, only validation and cost choose."""
    table = results[(results["runs"] > 0) & results["feasible"]]
    if history.study.command == "train" and history.runs:  # the folder may hold earlier trainings
        table = table[table["id"] == (history.study.network or list(history.runs.values())[-1].id)]
    if table.empty:
        return None
    settings = history.study.settings
    tolerance = history.rounds[-1].tolerance if history.rounds else settings.confirm.tolerance
    table = table.sort_values("estimate", ascending=False, kind="stable")
    given = table[table["id"] == (history.given and history.given.id)]
    winners = table[table["win"].notna()]
    if given.empty:  # the limits rule it out, so no winner has to match it
        sure = likely = winners
    else:
        low, high = (against_model(winners, given["id"].item(), end) for end in ("_low", "_high"))
        sure = winners[low > -tolerance]
        likely = winners[(winners["estimate"] >= given["estimate"].item() - tolerance) & ~(high < 0)]
    for conclusive, pool in ((True, sure), (False, likely)):
        if len(pool):
            near_best = pool[pool["estimate"] >= pool["estimate"].max() - tolerance]
            pick = near_best.sort_values([settings.cost, "params", "other_ops"], kind="stable").iloc[0]
            return Recommendation(pick["id"], conclusive, pick["win"])
    if given.empty:
        plain = table[table["id"] == table["plain_id"]]
        return Recommendation((plain if len(plain) else table)["id"].iloc[0], conclusive=False)
    return Recommendation(given["id"].item(), conclusive=is_ruled_out(results, given["id"].item(), tolerance))


def against_model(results: pd.DataFrame, given: str, end: str = "") -> pd.Series:
    """Each finalist's gain over the model as given, or the `_low` or `_high` end of its interval."""
    return results[f"model_gain{end}"].fillna(results[f"gain{end}"].where(results["plain_id"] == given))


def against_rival(results: pd.DataFrame, given: str, end: str = "") -> pd.Series:
    """The same over its rival: the plain backbone of its cost, or else the model as given."""
    rival = results[f"equal_cost_gain{end}"].where(results["equal_cost_id"].notna(), against_model(results, given, end))
    return rival.where(results["id"] != results["plain_id"])


def is_ruled_out(results: pd.DataFrame, given: str, tolerance: float) -> bool:
    """Whether there are finalists with attention, and each is shown to gain no more than the tolerance."""
    judged = results[results["verdict"].notna()]
    return bool(len(judged) and (against_rival(judged, given, "_high") <= tolerance).all())
