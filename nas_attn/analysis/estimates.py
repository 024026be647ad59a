"""Each network's expected validation score, from all runs."""

from collections import defaultdict
from collections.abc import Collection
from statistics import fmean, stdev

import numpy as np
from scipy.special import stdtrit
from scipy.stats import linregress, spearmanr

from nas_attn.analysis.difference import margin_of_mean
from nas_attn.analysis.effects import effects
from nas_attn.analysis.surrogate import Surrogate
from nas_attn.space.domain import Domain
from nas_attn.study.records import Estimates, History, Run

_RUNS_FOR_A_LINE, _LEAST_AGREEMENT = 10, 0.5


def scored_runs(history: History, phases: Collection[str] = ("baseline", "search", "confirm")) -> list[Run]:
    return [run for run in history.runs.values() if run.phase in phases and run.status == "complete"]


def accuracy_model(domain: Domain, history: History, runs: list[Run], with_log_loss: bool = False) -> Surrogate | None:
    """Fitted to those of the runs whose networks are in the space, if there are any.

    Log loss ranks networks a little better, but would bias their estimates, so it is only for choosing among them.
    """
    if not (runs := [run for run in runs if history.architectures[run.id].point]):
        return None
    scores, losses = (np.array([getattr(run, name) for run in runs], float) for name in ("accuracy", "log_loss"))
    if with_log_loss and len(runs) >= _RUNS_FOR_A_LINE and np.ptp(losses) * np.ptp(scores) > 0:  # NaN if any is missing
        line = linregress(losses, scores)
        # A user's own metric, or a few collapsed runs, may have little to do with the loss of the others.
        if spearmanr(losses, scores).statistic < -_LEAST_AGREEMENT:
            scores = (scores + line.intercept + line.slope * losses) / 2
    points = [history.architectures[run.id].point or () for run in runs]
    return Surrogate.fit(domain, points, scores, [run.seed for run in runs])


def estimates(domain: Domain, history: History) -> Estimates:
    """A network outside the space has only its own runs, less the luck that their seeds gave to the others."""
    runs = scored_runs(history)
    if not (model := accuracy_model(domain, history, runs)):
        return Estimates(len(runs))
    points = {run.id: point for run in runs if (point := history.architectures[run.id].point)}
    means, deviations = model.predict(list(points.values()))
    margins = stdtrit(max(2, len(model.points) / 2), 0.975) * deviations
    found = dict(zip(points, zip(means.tolist(), margins.tolist(), strict=True), strict=True))
    luck, outside = defaultdict(list), defaultdict(list)
    for run in (run for run in runs if run.id in points):
        luck[run.seed].append((run.accuracy or 0.0) - found[run.id][0])
    for run in (run for run in runs if run.id not in points):
        outside[run.id].append((run.accuracy or 0.0) - float(np.median(luck.get(run.seed, [0.0]))))
    for name, scores in outside.items():
        deviation = stdev(scores) if len(scores) > 1 else model.noise
        found[name] = fmean(scores), margin_of_mean(deviation, len(scores))

    # A user's own metric may leave the range of a percentage, and then no limit is known.
    is_percentage = all(0 <= (run.accuracy or 0.0) <= 100 for run in runs)

    def possible(score: float) -> float:
        return round(float(np.clip(score, 0, 100) if is_percentage else score), 4)

    accuracy = {name: possible(mean) for name, (mean, _) in found.items()}
    intervals = {name: (possible(mean - margin), possible(mean + margin)) for name, (mean, margin) in found.items()}
    return Estimates(len(runs), model.noise, accuracy, effects(model), intervals)
