from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nas_attn.errors import UserError
from nas_attn.search.parameters import Parameters
from nas_attn.search.proposer import SAMPLERS, Proposer
from nas_attn.space.domain import Slot
from tests.analysis.toy_domain import CBAM_PRE, NONE, OPTIONS, SE4, Toy

pytestmark = pytest.mark.filterwarnings("error")


def drain(proposer, limit):
    points = []
    while len(points) < limit and (point := proposer.ask(len(points))) is not None:
        proposer.tell(len(points), "complete", 80 + hash(point) % 7 / 10)
        points.append(point)
    return points


@pytest.mark.parametrize("sampler", SAMPLERS)
@settings(derandomize=True, max_examples=2, deadline=None, database=None)
@given(seed=st.integers(1, 2**32), workers=st.integers(2, 4))
def test_a_replayed_history_gives_the_same_proposal(sampler, seed, workers):
    domain, rng = Toy(4, costs=2, limit=1120), np.random.default_rng(seed)
    original, history, flying = Proposer(domain, sampler, seed), [("begin", 0, (0, 0, 0, 0))], [0]
    original.begin(0, (0, 0, 0, 0))
    for run in range(1, 70 if sampler == "nsga2" else 24):
        point, resumed = original.ask(run), Proposer(domain, sampler, seed)
        if run % 2:
            for method, *arguments in history:
                getattr(resumed, method)(*arguments)
            assert resumed.ask(run) == point
        history.append(("begin", run, point))
        flying.append(run)
        while len(flying) >= workers:
            status = str(rng.choice(["complete", "stopped", "diverged", "failed"], p=[0.85, 0.05, 0.05, 0.05]))
            history.append(("tell", flying.pop(rng.integers(len(flying))), status, round(80 + rng.normal(), 1)))
            original.tell(*history[-1][1:])


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_small_space_is_exhausted_exactly(sampler):
    domain = Toy(2, limit=1050)
    every = domain.canonical(np.array(list(product(range(6), repeat=2))))
    expected = set(map(tuple, every[domain.feasible(every)].tolist()))
    points = drain(Proposer(domain, sampler, max_runs=lambda point: 2), 100)
    assert Counter(points) == dict.fromkeys(expected, 2 if sampler == "default" else 1)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_nothing_is_feasible(sampler):
    assert Proposer(Toy(limit=0), sampler).ask(0) is None


@pytest.mark.parametrize("sampler", ["default", "random", "nsga2"])
def test_a_sliver_of_a_huge_space_is_found_when_the_first_point_is_outside_it(sampler):
    class Sliver(Toy):
        def feasible(self, points):
            return super().feasible(points) & (points != NONE).all(axis=1)

    domain = Sliver(26, limit=1050)
    points = drain(Proposer(domain, sampler), 8)
    assert len(points) == 8 and len(set(points)) > 3 and domain.feasible(np.array(points)).all()


def test_the_grid_is_lazy_and_spreads_over_every_slot():
    points = np.array(drain(Proposer(Toy(26), "grid"), 40))
    assert len(np.unique(points, axis=0)) == 40
    assert all(len(set(column)) >= 4 for column in points.T)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_seeds_differ(sampler):
    assert drain(Proposer(Toy(8), sampler, 0), 3) != drain(Proposer(Toy(8), sampler, 1), 3)


def test_an_accuracy_that_is_not_finite_counts_as_diverged():
    proposer = Proposer(Toy(1))
    for run in range(5):
        proposer.ask(run)
        proposer.tell(run, "complete", float("nan"))
    assert proposer.ask(5) is None


def test_an_unknown_sampler():
    with pytest.raises(UserError, match="nsga2"):
        Proposer(Toy(), "nsga")


def test_a_knob_exists_only_under_its_type():
    parameters = Parameters(Toy())
    assert parameters.params((NONE, SE4, CBAM_PRE)) == {
        "site0.type": "none",
        "site1.type": "se",
        "site1.se.reduction": "4",
        "site2.type": "cbam",
        "site2.cbam.position": "pre_add",
    }


def test_parameters_name_every_option_when_combinations_are_missing():
    domain = Toy(1)
    knobs = [("mid", 2), ("mid", 4), ("after", 4), ("after", 8)]
    options = tuple({"type": "ca", "position": position, "reduction": reduction} for position, reduction in knobs)
    domain.slots = [Slot("site", OPTIONS + options, "stage"), Slot("depth", ({"value": (1, 2)}, {"value": None}))]
    parameters = Parameters(domain)
    for point in product(range(10), range(2)):
        params = parameters.params(point)
        assert parameters.point(params) == point
        assert all(choice in parameters.distributions[name].choices for name, choice in params.items())
