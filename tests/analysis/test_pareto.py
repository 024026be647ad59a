from hypothesis import given, settings
from hypothesis import strategies as st

from nas_attn.analysis.pareto import efficiency, pareto_ranks


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=1, max_size=20), st.integers(1, 3))
def test_the_first_front_is_exactly_what_nothing_dominates(rows, count):
    names = ["accuracy", "params", "macs"]
    ranks = pareto_ranks(dict(zip(names, zip(*rows, strict=True), strict=True)), names[:count])
    losses = [(-accuracy, *costs)[:count] for accuracy, *costs in rows]
    for rank, loss in zip(ranks, losses, strict=True):
        dominated = any(other != loss and all(a <= b for a, b in zip(other, loss, strict=True)) for other in losses)
        assert (rank > 0) == dominated


def test_efficiency_is_that_of_the_upanets_paper():
    assert round(efficiency(94.90, 1.51e6), 1) == 62.8
