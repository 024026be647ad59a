"""Reading a study folder. This runs nothing in the folder and imports no torch."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from nas_attn.analysis.confirmation import finished_rounds
from nas_attn.analysis.tables import result_table, run_table
from nas_attn.errors import UserError
from nas_attn.study.ledger import History, read_history

EFFECT_COLUMNS = ["kind", "type", "stage", "name", "value", "effect", "low", "high", "runs"]


@dataclass(frozen=True)
class Recommendation:
    id: str
    conclusive: bool
    """Whether it is shown to be within the tolerance of the best. If not, it is only the best estimate."""


class Study:
    """A study as it stood when it was opened."""

    def __init__(self, folder: Path, history: History) -> None:
        self.folder, self.history = folder, history

    def __repr__(self) -> str:
        return f"<Study {self.name!r} in {self.folder}: {len(self.history.runs)} runs>"

    @property
    def name(self) -> str:
        return self.history.study["settings"]["name"]

    @property
    def cost(self) -> str:
        """What "cheapest" means in this study."""
        objectives = self.history.study["settings"]["objectives"]
        return next((name for name in objectives if name in ("params", "macs", "latency")), "params")

    def results(self) -> pd.DataFrame:
        """One row per architecture, most accurate first."""
        return self._results.copy()

    def runs(self) -> pd.DataFrame:
        """One row per training run."""
        return run_table(self.history)

    def front(self) -> pd.DataFrame:
        """The architectures that no other beats in every objective, cheapest first."""
        return self._results[self._results["on_front"]].sort_values(self.cost).reset_index(drop=True)

    def effects(self) -> pd.DataFrame:
        """What each type, stage, position and knob adds to the plain backbone, in points, with 95% intervals."""
        return pd.DataFrame(self.history.estimates.get("effects", []), columns=EFFECT_COLUMNS)

    def recommendation(self, among: Collection[str] | None = None) -> Recommendation | None:
        """The cheapest network shown on validation to be within the tolerance of the best, else the best estimate."""
        table = self._results[(self._results["runs"] > 0) & self._results["feasible"]]
        if among is not None:
            table = table[table["id"].isin(among)]
        if table.empty:
            return None
        table = table.assign(guess=table["estimate"].fillna(table["accuracy"]))
        best_guess = table.sort_values("guess", ascending=False, kind="stable")["id"].iloc[0]
        for last in finished_rounds(self.history)[-1:]:
            confirmed = list(table[table["id"].isin(last.runs)].sort_values([self.cost, "params", "other_ops"])["id"])
            # Limits may have left only the weakest of the confirmed networks, which is then no evidence for it.
            if best_guess not in confirmed and len(confirmed) < 2:
                break
            for member in confirmed:
                if last.is_shown_near_best(member, confirmed):
                    return Recommendation(member, conclusive=len(confirmed) > 1)
            return Recommendation(max(confirmed, key=last.mean_on_validation), conclusive=False)
        return Recommendation(best_guess, conclusive=False)

    def early_stopping(self) -> pd.DataFrame:
        """For each rung, how well its scores ranked the runs that went on to the end (Spearman's correlation)."""
        searched = [run for run in self.history.runs.values() if run["phase"] in ("baseline", "search")]
        rows = []
        for epoch in self.history.study["rungs"]:
            pairs = [(run["curve"][epoch - 1][1], run["accuracy"]) for run in searched if run["status"] == "complete"]
            ranks = pd.DataFrame(pairs, columns=["rung", "final"], dtype=float).corr("spearman", min_periods=3)
            stopped = sum(run["status"] == "stopped" and len(run["curve"]) == epoch for run in searched)
            rows.append((epoch, stopped, len(pairs), ranks.loc["rung", "final"]))
        return pd.DataFrame(rows, columns=["epoch", "stopped", "finished", "correlation"])

    @cached_property
    def _results(self) -> pd.DataFrame:
        return result_table(self.history)


def open_study(folder: str | Path) -> Study:
    history = read_history(Path(folder))
    if not history.study:
        raise UserError(f"the study in {folder} has not started yet")
    return Study(Path(folder), history)
