"""Searching a table of recorded training runs, and judging the search on the runs that it was not served."""

from collections import Counter
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd
from optuna.samplers import BaseSampler, GPSampler

from nas_attn.analysis.kernel import Floats
from nas_attn.analysis.surrogate import Surrogate
from nas_attn.errors import UserError
from nas_attn.search.proposer import Proposer
from nas_attn.space.domain import Domain, Point, Points, Slot

BUDGETS = 200


def _slot(name: str, values: list[str]) -> Slot:
    """A column that holds `none` is an attention slot. The order of `values` becomes that of the options."""
    if any(value.lower() == "none" for value in values):
        values.sort(key=lambda value: value.lower() != "none")
        return Slot(name, tuple({"type": value.lower()} for value in values), stage=name)
    numbers = pd.to_numeric(pd.Series(values), errors="coerce")
    if numbers.isna().any():
        return Slot(name, tuple({"value": value} for value in values))
    values.sort(key=float)
    return Slot(name, tuple({"value": float(value)} for value in values))


class Table(Domain):
    """A table as a search space. A combination that it lacks stands for the nearest row that it has."""

    def __init__(self, path: Path) -> None:
        frame = pd.read_csv(path, dtype=str, keep_default_na=False, skipinitialspace=True).rename(columns=str.lower)
        choices = frame.filter(regex="^choice_").map(str.strip)
        runs = frame.filter(regex="^accuracy_").apply(pd.to_numeric, errors="coerce")
        if choices.empty or runs.shape[1] < 2 or "params" not in frame:
            raise UserError(f"{path} needs the columns choice_0.., params, and at least accuracy_0 and accuracy_1")
        params = pd.to_numeric(frame["params"], errors="coerce")
        usable = (runs.count(axis=1) >= 2) & (params > 0) & ~choices.duplicated()
        choices, runs, params = choices[usable], runs[usable], params[usable]
        # Rows with the same size and the same runs are one network: serving both would replay a run.
        network = pd.concat([params, runs], axis=1).groupby(["params", *runs], dropna=False, sort=False).ngroup()
        if network.nunique() < 9:
            raise UserError(f"{path} needs at least 9 architectures with two runs or more")
        values = {name: sorted(set(choices[name])) for name in choices}
        self.slots = [_slot(name, values[name]) for name in values]
        points = np.column_stack([pd.Index(values[name]).get_indexer(choices[name]) for name in values])
        self._rows = dict(zip(map(tuple, points.tolist()), network, strict=True))
        first = ~network.duplicated().to_numpy()
        self.points, self.params, self.runs = points[first], params.to_numpy(float)[first], runs.to_numpy(float)[first]
        self.shares_seeds = all("seed" in name for name in runs)
        self.budgets = np.linspace(np.quantile(params, 0.05), params.max(), BUDGETS)

    def row(self, point: Point) -> int:
        if point not in self._rows:
            self._rows[point] = int((self.points != point).sum(axis=1).argmin())
        return self._rows[point]

    def rows(self, points: Points) -> list[int]:
        return [self.row(tuple(point)) for point in points.tolist()]

    def canonical(self, points: Points) -> Points:
        return self.points[self.rows(points)]

    def costs(self, points: Points) -> Floats:
        return self.params[self.rows(points), None]

    def agreement(self) -> float:
        """The rank correlation between one run and the mean of the others, averaged over the choice of that run."""
        frame = pd.DataFrame(self.runs)
        return float(np.nanmean([frame[run].corr(frame.drop(columns=run).mean(axis=1), "spearman") for run in frame]))


class Replay:
    """One repeat. Each architecture's runs are served in a shuffled order, each at most once, and never the last.

    If the table's columns are seeds, as in `accuracy_seed0`, that order is the same for all architectures.
    """

    def __init__(self, table: Table, repeat: int) -> None:
        self.table = table
        draws = np.random.default_rng(repeat).random(table.runs.shape[table.shares_seeds :])
        self.order = np.argsort(draws + np.isnan(table.runs), axis=1)
        self.runs = np.take_along_axis(table.runs, self.order, axis=1)
        # What a seed gives to every network says nothing for or against any of them.
        self._luck = (np.nanmean(self.runs, axis=0) - np.nanmean(self.runs)) * table.shares_seeds
        # The reference front leaves out only the first run, so that it is the same for every sampler.
        truth = np.nanmean((self.runs - self._luck)[:, 1:], axis=1)
        within = [truth[table.params <= budget] for budget in table.budgets]
        self._best, self._blind = np.array([each.max() for each in within]), np.array([each.mean() for each in within])
        self._served: Counter[int] = Counter()
        self.history: list[tuple[int, float, int]] = []

    def max_runs(self, point: Point) -> int:
        return int(np.isfinite(self.runs[self.table.row(point)]).sum()) - 1

    def serve(self, point: Point) -> float:
        row = self.table.row(point)
        if self._served[row] >= self.max_runs(point):
            raise RuntimeError(f"{point} has no run left to serve")
        self.history.append((row, self.runs[row, self._served[row]], self._served[row]))
        self._served[row] += 1
        return self.history[-1][1]

    def regret(self, rows: Points, estimates: Floats) -> float:
        """The front regret of recommending, for each budget, the affordable one of `rows` with the best estimate."""
        truth = np.array([np.nanmean((self.runs[row] - self._luck)[self._served[row] :]) for row in rows])
        affordable = self.table.params[rows] <= self.table.budgets[:, None]
        recommended = truth[np.where(affordable, estimates, -np.inf).argmax(axis=1)]
        # With nothing to recommend, a search is as good as a blind pick.
        return float(np.mean(self._best - np.where(affordable.any(axis=1), recommended, self._blind)))


class GaussianProcessProposer(Proposer):
    """Optuna's `GPSampler`, which is served like the other stock samplers."""

    def _stock(self, seed: int) -> BaseSampler:
        return GPSampler(seed=seed)


def search(table: Table, sampler: str, repeat: int, checkpoints: list[int]) -> dict[str, list[float]]:
    """The front regret after each of these numbers of trials, picking by the best run and by the accuracy model."""
    replay = Replay(table, repeat)
    kind, name = (GaussianProcessProposer, "random") if sampler == "gp" else (Proposer, sampler)
    proposer = kind(table, name, seed=repeat, max_runs=replay.max_runs, shared_seeds=table.shares_seeds)
    regrets = {"run": [], "model": []}
    for trial in range(1, checkpoints[-1] + 1):
        if (point := proposer.ask(trial)) is not None:
            proposer.tell(trial, "complete", replay.serve(point))
        if trial in checkpoints:
            rows, scores, seeds = map(np.array, zip(*replay.history, strict=True))
            model = Surrogate.fit(table, table.points[rows], scores, seeds if table.shares_seeds else None)
            regrets["run"].append(replay.regret(rows, scores))
            regrets["model"].append(replay.regret(rows, model.predict(table.points[rows])[0]))
    return regrets


def summary(checkpoints: list[int], regrets: dict[str, Floats]) -> dict[str, object]:
    """The speedup, which is 0 if the default sampler never reaches the best stock sampler's median regret.

    On a noisy table the median can dip that low by luck, so `speedup_sustained` counts from when it stays there.
    """
    medians = {name: np.median(each, axis=0) for name, each in regrets.items()}
    rival = min((name for name in medians if name != "default"), key=lambda name: medians[name][-1])
    reached = medians["default"] <= medians[rival][-1]
    needed = next(compress(checkpoints, reached), None)
    sustained = next(compress(checkpoints, np.logical_and.accumulate(reached[::-1])[::-1]), None)
    return {
        "speedup": round(checkpoints[-1] / needed, 2) if needed else 0.0,
        "speedup_sustained": round(checkpoints[-1] / sustained, 2) if sustained else 0.0,
        "trials": checkpoints[-1],
        "trials_needed": needed,
        "best_stock": rival,
        "regret": {name: round(float(median[-1]), 4) for name, median in medians.items()},
    }
