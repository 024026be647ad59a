from collections import Counter

import numpy as np
import optuna
import pytest

from nas_attn.analysis.surrogate import Surrogate
from nas_attn.search.acquisition import knowledge_gradient
from nas_attn.search.proposer import Proposer
from nas_attn.search.sampler import FrontSampler
from tests.analysis.toy_domain import CBAM_PRE, ECA, Toy

pytestmark = pytest.mark.filterwarnings("error")


def truth(points):
    return 80 + (np.array(points)[:, 4:8] == ECA).sum(axis=1) / 2


def search(domain, trials, outcome):
    proposer, rng, runs = Proposer(domain), np.random.default_rng(0), []
    for run in range(trials):
        point = proposer.ask(run)
        runs.append((point, *outcome(point, rng)))
        proposer.tell(run, *runs[-1][1:])
    return runs


def recommended(domain, runs):
    points, _, accuracies = zip(*(run for run in runs if run[1] == "complete"), strict=True)
    return points[Surrogate.fit(domain, points, accuracies).predict(points)[0].argmax()]


@pytest.mark.parametrize("costs", [1, 3])
def test_it_finds_the_best_of_a_huge_space(costs):
    domain = Toy(26, costs=costs)
    runs = search(domain, 100, lambda point, rng: ("complete", truth([point])[0] + 0.3 * rng.normal()))
    assert truth([recommended(domain, runs)]) == 82


@pytest.mark.parametrize("bad", [("diverged", None), ("failed", None), ("complete", 10.0)])
def test_it_leaves_a_type_that_never_trains(bad):
    def outcome(point, rng):
        return bad if max(point) >= CBAM_PRE else ("complete", truth([point])[0] + 0.3 * rng.normal())

    runs = search(Toy(16), 70, outcome)
    assert sum(run[1:] == bad for run in runs) <= 15
    assert truth([recommended(Toy(16), runs)]) >= 81.5


def test_it_repeats_contenders_before_trying_everything():
    runs = search(Toy(), 60, lambda point, rng: ("complete", 80 + 2 * (point[1] == ECA) + rng.normal()))
    counts = Counter(run[0] for run in runs)
    favourite, repeats = counts.most_common(1)[0]
    assert repeats >= 3 and favourite[1] == ECA


def test_runs_in_flight_are_spread_out():
    proposer = Proposer(Toy(4))
    for run in range(15):
        proposer.tell(run, "complete", 80.0 + proposer.ask(run).count(ECA))
    assert len({proposer.ask(run) for run in range(15, 23)}) >= 7


def test_it_works_in_an_ordinary_optuna_study():
    domain = Toy(8, limit=1100)
    sampler, points = FrontSampler(domain), []

    def objective(trial):
        points.append(sampler.parameters.suggest(trial))
        return truth(points[-1:])[0], domain.costs(np.array(points[-1:]))[0, 0]

    study = optuna.create_study(directions=["maximize", "minimize"], sampler=sampler)
    study.optimize(objective, n_trials=30)
    assert domain.feasible(np.array(points)).all()
    assert max(trial.values[0] for trial in study.best_trials) == 82


def test_a_run_is_worth_more_the_more_budgets_it_can_improve():
    means, covariance = np.array([0.0, -0.5, -0.5, -0.5]), np.diag([1e-9, 1, 1, 1e-9])
    incumbent, cheap, dear, known = knowledge_gradient(
        means, covariance / np.sqrt(np.diag(covariance) + 0.1), np.array([0, 0, 16, 0]), 1
    )
    assert cheap == pytest.approx(2 * dear) and cheap == pytest.approx(0.18, abs=0.03)
    assert [incumbent, known] == pytest.approx([0, 0], abs=1e-6)
