"""The default sampler: it models accuracy alone, and picks the run that adds most to the front."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState
from sklearn import config_context

from nas_attn.analysis.kernel import Features, Floats, random_points
from nas_attn.analysis.surrogate import Scale, Surrogate
from nas_attn.search.acquisition import Budgets, Options
from nas_attn.search.candidates import Finder, admissible, as_array, grid, mutate, size
from nas_attn.search.parameters import Parameters
from nas_attn.space.domain import Domain, Point

STARTUP_RUNS = 5
REFIT_GROWTH = 1.3
POOL = 2048
BATCH = 128
ROUNDS = 2
PARENTS = 16
MAX_GUESSES = 200
PENALTIES = {TrialState.RUNNING: 0.0, TrialState.PRUNED: 1.0, TrialState.FAIL: 2.0}
"""A run without an accuracy is taken to score this many standard deviations below its prediction."""
LATEST_RUNS = 1000


class SpaceExhausted(RuntimeError):
    """No feasible point is left to run."""


class Observation(NamedTuple):
    point: Point
    state: TrialState
    accuracy: float | None
    seed: int


class FailingTraits:
    """The traits (a type, a type at a site, a knob's value, ...) to avoid in one suggestion.

    The trait that best explains the failures is blamed, then the best for the rest, and so on. Each is avoided with the
    posterior probability that it fails more often than not, so one that was blamed wrongly gets another chance.
    """

    def __init__(self, features: Features, outcomes: list[tuple[Point, bool]], rng: np.random.Generator) -> None:
        """`outcomes` holds each finished run's point, and whether it failed."""
        self._features = features
        self._traits: list[int] = []
        outcomes = outcomes[-LATEST_RUNS:]
        failed = np.array([failure for _, failure in outcomes], dtype=bool)
        if failed.sum() < 2:
            return
        traits = features.traits(as_array(features.domain, [point for point, _ in outcomes]))
        successes, unexplained = traits[~failed].sum(axis=0), traits[failed]
        while (failures := unexplained.sum(axis=0)).max(initial=0) >= 2:
            worst = np.argmax(failures / (failures + successes + 2) + 1e-9 * rng.random(len(failures)))
            if failures[worst] <= max(1, successes[worst]):
                break
            if rng.beta(failures[worst], successes[worst] + 2) > 0.5:
                self._traits.append(int(worst))
            unexplained = unexplained[~unexplained[:, worst]]

    def cleared(self, points: list[Point]) -> list[Point]:
        """The points that have none of the traits."""
        if not self._traits or not points:
            return points
        suspect = self._features.traits(as_array(self._features.domain, points))[:, self._traits].any(axis=1)
        return [points[at] for at in np.flatnonzero(~suspect)]


class FrontSampler(BaseSampler):
    """An Optuna sampler for one study whose first objective is accuracy in percent, and whose costs `domain` knows.

    The objective gets its point from `sampler.parameters.suggest(trial)`. `max_runs` caps the runs of each point.
    `shared_seeds` promises that the k-th run of every point is trained with the same, k-th seed.
    """

    def __init__(
        self, domain: Domain, seed: int = 0, max_runs: Callable[[Point], int] | None = None, shared_seeds: bool = False
    ) -> None:
        self.domain, self.seed, self.max_runs, self.shared_seeds = domain, seed, max_runs, shared_seeds
        self.parameters = Parameters(domain)
        self._features = Features(domain)
        self._finder = Finder(domain, seed)
        self._donors = random_points(domain, np.random.default_rng(seed), POOL)
        self._listed = size(domain) <= 2 * BATCH
        pool = list(dict.fromkeys(grid(domain, seed))) if size(domain) <= POOL else admissible(domain, self._donors)
        self._pool = pool
        self._pool_costs = domain.costs(as_array(domain, pool)) if pool else domain.costs(self._donors[:1])[:0]
        self._points: dict[int, Point] = {}
        self._variances: tuple[list[Observation], Floats] = [], np.empty(0)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return dict(self.parameters.distributions)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        point = self.propose(study, np.random.default_rng([self.seed, trial.number]))
        if point is None:
            raise SpaceExhausted("no feasible point is left to run")
        return self.parameters.params(point)

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise ValueError(f"{param_name!r} is not a parameter of the sampled point; use `parameters.suggest(trial)`")

    def propose(self, study: Study, rng: np.random.Generator) -> Point | None:
        """The point to run next, or None if there is none."""
        runs = self._runs(study)
        complete = [run for run in runs if run.state == TrialState.COMPLETE]
        counts = Counter(run.point for run in runs)
        lost = Counter(run.point for run in runs if run.state in (TrialState.FAIL, TrialState.PRUNED))

        def is_open(point: Point) -> bool:
            count = counts.get(point, 0)
            # A point is given up once most of its runs were lost.
            return not count or (2 * lost[point] <= count and (not self.max_runs or count < self.max_runs(point)))

        finished = [(run.point, run.state == TrialState.FAIL) for run in runs if run.state.is_finished()]
        failing = FailingTraits(self._features, finished, rng)
        drawn = [self._pool[at] for at in rng.permutation(len(self._pool))[: None if self._listed else BATCH]]
        drawn = failing.cleared(drawn)
        chosen = None
        if len(complete) < STARTUP_RUNS:
            chosen = next((point for point in drawn if point not in counts), None)
        if chosen is None and complete:
            with config_context(assume_finite=True, skip_parameter_validation=True):
                ranked = self._ranked(self._model(complete, runs, failing), drawn, failing, counts, rng)
            chosen = next(filter(is_open, ranked), None)
        if chosen is None:
            chosen = self._finder.any(rng, list(counts), lambda point: point not in counts)
        if chosen is None and counts:
            repeatable = filter(is_open, admissible(self.domain, as_array(self.domain, list(counts))))
            chosen = min(repeatable, key=counts.__getitem__, default=None)
        return chosen

    def _runs(self, study: Study) -> list[Observation]:
        runs, counts = [], Counter[Point]()
        for trial in study.get_trials(deepcopy=False, states=(TrialState.COMPLETE, *PENALTIES)):
            with suppress(KeyError):  # a trial that has not yet been given its point
                if trial.number not in self._points:
                    self._points[trial.number] = self.parameters.point(trial.params)
                point, accuracy = self._points[trial.number], trial.values[0] if trial.values else None
                counts[point] += 1
                runs.append(Observation(point, trial.state, accuracy, counts[point] * self.shared_seeds))
        return runs

    def _fit(self, complete: list[Observation], variances: Floats | None = None) -> Surrogate:
        accuracies = np.array([run.accuracy for run in complete])
        scale = Scale.of(accuracies)
        points = as_array(self.domain, [run.point for run in complete])
        scaled = None if variances is None else variances / scale.unit**2
        seeds = np.array([run.seed for run in complete])
        return Surrogate(self._features, points, seeds, scale.scores(accuracies), scale, scaled)

    def _model(self, complete: list[Observation], runs: list[Observation], failing: FailingTraits) -> Surrogate:
        # The variances come from a prefix whose length depends only on the number of runs, so a resumed search
        # finds the same ones.
        length = STARTUP_RUNS
        while (longer := int(length * REFIT_GROWTH) + 2) <= len(complete):
            length = longer
        if self._variances[0] != complete[:length]:
            early = self._fit(complete[:length])
            self._variances = complete[:length], early.variances * early.scale.unit**2
        model = self._fit(complete, self._variances[1])
        unscored = [run for run in runs if run.state != TrialState.COMPLETE][-MAX_GUESSES:]
        # A failure that a failing trait explains says nothing against the rest of its network.
        cleared = set(failing.cleared([run.point for run in unscored]))
        unscored = [run for run in unscored if run.state != TrialState.FAIL or run.point in cleared]
        if not unscored:
            return model
        points = as_array(self.domain, [run.point for run in unscored])
        seeds = np.array([run.seed for run in unscored])
        means, deviations = model.process.predict(model.rows(points, seeds), return_std=True)
        penalties = np.array([PENALTIES[run.state] for run in unscored])
        scores = np.append(model.scores, means - penalties * np.sqrt(deviations**2 + model.variances[-1]))
        points, seeds = np.concatenate([model.points, points]), np.append(model.seeds, seeds)
        return Surrogate(self._features, points, seeds, scores, model.scale, model.variances)

    def _ranked(
        self,
        model: Surrogate,
        drawn: list[Point],
        failing: FailingTraits,
        counts: Counter[Point],
        rng: np.random.Generator,
    ) -> list[Point]:
        """A shortlist of new points and repeats, the most valuable first."""
        domain = self.domain
        tried = admissible(domain, model.architectures)
        if not tried:
            return []
        budgets = Budgets(np.concatenate([self._pool_costs, domain.costs(as_array(domain, tried))]), rng)
        options = Options(model, budgets, tried, drawn)
        for _ in range(0 if self._listed else ROUNDS):
            parents = as_array(domain, options.most_promising(PARENTS))
            options.add(failing.cleared(admissible(domain, mutate(domain, rng, parents, self._donors, BATCH))))
        return options.shortlist(lambda point: (counts[point] + 1) * self.shared_seeds)
