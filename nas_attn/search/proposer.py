"""What to train next, from any of the samplers, as a pure function of the seed and the runs so far."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import optuna
from optuna.exceptions import ExperimentalWarning
from optuna.samplers import BaseSampler, NSGAIISampler, RandomSampler, TPESampler
from optuna.study import StudyDirection
from optuna.trial import TrialState, create_trial

from nas_attn.errors import unknown
from nas_attn.search.candidates import Finder, admissible, as_array
from nas_attn.search.parameters import Parameters
from nas_attn.search.sampler import FrontSampler
from nas_attn.space.domain import Domain, Point

SAMPLERS = ("default", "tpe", "nsga2", "random", "grid")
STATES = {
    "complete": TrialState.COMPLETE,
    "stopped": TrialState.PRUNED,
    "diverged": TrialState.FAIL,
    "failed": TrialState.FAIL,
}
RETRIES = 16
POPULATION = 20


class _Flat(dict[str, Any]):
    """A mapping of immutable values. Optuna deep-copies every trial, which would be most of a replay's time."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Flat":
        return _Flat(self)


class Proposer:
    """Proposes points and learns from their runs. To resume, replay `begin` and `tell` in their order.

    Only the default sampler repeats a point, and only it reads `max_runs` and `shared_seeds`.
    """

    def __init__(
        self,
        domain: Domain,
        sampler: str = "default",
        seed: int = 0,
        max_runs: Callable[[Point], int] | None = None,
        shared_seeds: bool = False,
    ) -> None:
        if sampler not in SAMPLERS:
            raise unknown("sampler", sampler, SAMPLERS)
        self._domain, self._name, self._seed = domain, sampler, seed % 2**64
        self._parameters = Parameters(domain)
        self._finder = Finder(domain, self._seed)
        self._sampler = (
            FrontSampler(domain, self._seed, max_runs, shared_seeds) if sampler == "default" else self._stock(0)
        )
        costs = domain.costs(domain.canonical(as_array(domain, [(0,) * len(domain.slots)]))).shape[1]
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        directions = [StudyDirection.MAXIMIZE] + [StudyDirection.MINIMIZE] * costs
        self._study = optuna.create_study(directions=directions, sampler=self._sampler)
        optuna.logging.set_verbosity(verbosity)
        self._trials = 0
        self._generation = 0
        self._in_flight: dict[int, tuple[int, Point]] = {}
        self._begun: dict[Point, None] = {}

    def ask(self, run: int) -> Point | None:
        """A canonical, feasible point, whose run is now in flight; None if there is none left."""
        rng = np.random.default_rng([self._seed, run])
        if isinstance(self._sampler, FrontSampler):
            point = self._sampler.propose(self._study, rng)
        else:
            point = self._finder.next_in_grid(self._is_new) if self._name == "grid" else self._sample(rng)
            if point is None:
                point = self._finder.any(rng, list(self._begun), self._is_new)
        if point is not None:
            self.begin(run, point)
        return point

    def begin(self, run: int, point: Point) -> None:
        """Note a run in flight whose point was chosen elsewhere."""
        if run in self._in_flight:
            raise ValueError(f"run {run} is already in flight")
        trial = create_trial(state=TrialState.RUNNING)
        trial.params = _Flat(self._parameters.params(point))
        trial.distributions = _Flat({name: self._parameters.distributions[name] for name in trial.params})
        self._study.add_trial(trial)
        self._in_flight[run] = self._trials, point
        self._begun[tuple(point)] = None
        self._trials += 1
        self._settle_generation()

    def tell(self, run: int, status: str, accuracy: float | None) -> None:
        """Note how a run ended. A stopped run's accuracy is not comparable with the others, and is not used."""
        state, values = STATES[status], None
        number, point = self._in_flight.pop(run)
        if state == TrialState.COMPLETE:
            if accuracy is None or not math.isfinite(accuracy):
                state = TrialState.FAIL
            else:
                values = [accuracy, *self._domain.costs(as_array(self._domain, [point]))[0]]
        self._study.tell(number, values, state)

    def _is_new(self, point: Point) -> bool:
        return point not in self._begun

    def _settle_generation(self) -> None:
        """Give the newest trial its generation, and that its parents. NSGA-II would do so only while sampling."""
        if isinstance(self._sampler, NSGAIISampler):
            generation = self._sampler.get_trial_generation(self._study, self._study.get_trials(deepcopy=False)[-1])
            if generation > self._generation:
                self._sampler.get_parent_population(self._study, generation)
                self._generation = generation

    def _stock(self, seed: int) -> BaseSampler:
        if self._name == "nsga2":
            return NSGAIISampler(population_size=POPULATION, seed=seed)
        if self._name == "tpe":
            with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
                return TPESampler(multivariate=True, group=True, seed=seed)
        return RandomSampler(seed)

    def _sample(self, rng: np.random.Generator) -> Point | None:
        """A stock sampler's first suggestion that is new and feasible."""
        self._study.sampler = self._stock(int(rng.integers(2**32)))
        for _ in range(RETRIES):
            draft = self._study.ask()
            self._trials += 1
            self._settle_generation()
            suggested = as_array(self._domain, [self._parameters.suggest(draft)])
            # Samplers ignore failed trials, so drafts leave nothing that a replay would lack.
            self._study.tell(draft, state=TrialState.FAIL)
            for point in filter(self._is_new, admissible(self._domain, self._domain.canonical(suggested))):
                return point
        return None
