import numpy as np
import pytest

from nas_attn.analysis.kernel import CURVES, SEED_TERMS, Features, PooledKernel, random_points
from nas_attn.analysis.surrogate import MAX_ARCHITECTURES, Scale, Surrogate
from nas_attn.space.domain import Slot
from tests.analysis.toy_domain import ECA, NONE, Toy

pytestmark = pytest.mark.filterwarnings("error")


def sample(domain, count, truth, noise=0.3):
    rng = np.random.default_rng(0)
    points = random_points(domain, rng, count)
    return points, truth(points) + noise * rng.normal(size=count)


def eca_helps(points):
    return 80 + 0.5 * (points == ECA).sum(axis=1)


def test_estimates_beat_single_runs_and_the_noise_is_found():
    points, accuracies = sample(Toy(4), 100, eca_helps)
    model = Surrogate.fit(Toy(4), points, accuracies)
    mean, sd = model.predict(points)
    assert np.std(mean - eca_helps(points)) < 0.15
    assert np.mean(np.abs(mean - eca_helps(points)) < 2 * sd) > 0.9
    assert model.noise == pytest.approx(0.3, rel=0.2)


def test_evidence_carries_over_to_a_site_where_the_type_was_never_tried():
    points, accuracies = sample(Toy(8), 150, eca_helps)
    kept = points[:, 7] != ECA
    mean, _ = Surrogate.fit(Toy(8), points[kept], accuracies[kept]).predict([(NONE,) * 8, (NONE,) * 7 + (ECA,)])
    assert mean[1] - mean[0] == pytest.approx(0.5, abs=0.25)


def test_collapsed_runs_do_not_drown_the_rest():
    points, accuracies = sample(Toy(4), 100, eca_helps)
    accuracies[[10, 50, 90]] = 10
    model = Surrogate.fit(Toy(4), points, accuracies)
    assert np.median(np.abs(model.predict(points)[0] - eca_helps(points))) < 0.2
    assert model.noise < 0.5


@pytest.mark.parametrize("count", [1, 2, 40])
def test_equal_accuracies(count):
    points, accuracies = sample(Toy(), count, lambda points: 75.0, noise=0)
    model = Surrogate.fit(Toy(), points, accuracies)
    mean, sd = model.predict([(3, 3, 3), tuple(points[0])])
    assert mean == pytest.approx([75, 75])
    assert (sd > 0).all() and 0 < model.noise < 1


@pytest.mark.parametrize("values", [("relu", "gelu", "silu"), (0.5, 2, 1), ((3, 5), (3,), None)])
def test_backbone_values_of_any_kind(values):
    domain = Toy(2, widths=values)
    points, accuracies = sample(domain, 60, lambda points: 80.0 + 2 * (points[:, 2] == 1))
    mean, _ = Surrogate.fit(domain, points, accuracies).predict([(0, 0, 0), (0, 0, 1), (0, 0, 2)])
    assert mean == pytest.approx([80, 82, 80], abs=0.4)


def test_a_space_of_one_point():
    domain = Toy(1)
    domain.slots = [Slot("site", ({"type": "none"},), "stage")]
    model = Surrogate.fit(domain, [(0,)] * 4, [79, 81, 79, 81])
    assert model.predict([(0,)])[0] == pytest.approx([80])
    assert 0.7 < model.noise < 1.5


def test_the_model_stays_bounded_and_keeps_repeated_and_new_points():
    points, accuracies = sample(Toy(16), 1500, eca_helps)
    points[1] = points[0]
    kept = Surrogate.fit(Toy(16), points, accuracies).architectures
    assert len(kept) == MAX_ARCHITECTURES
    assert {tuple(points[0]), tuple(points[-1])} <= set(map(tuple, kept))


@pytest.mark.parametrize("accuracies", [[], [float("nan")]])
def test_unusable_runs_are_refused(accuracies):
    with pytest.raises(ValueError, match="at least one run"):
        Surrogate.fit(Toy(), [(0, 0, 0)] * len(accuracies), accuracies)


def test_scores_keep_the_order_and_can_be_undone():
    accuracies = np.array([0, 10, 60, 79, 80, 80.1, 80.2, 80.3, 80.4, 80.5, 80.6, 81, 82, 99])
    scale = Scale.of(accuracies)
    assert (np.diff(scale.scores(accuracies)) > 0).all()
    assert scale.accuracies(scale.scores(accuracies))[0] == pytest.approx(accuracies, abs=1e-6)


def test_the_kernels_forms_agree():
    domain, rng = Toy(widths=(1, 2, 3), costs=2), np.random.default_rng(0)
    features = Features(domain)
    rows = np.column_stack([features(random_points(domain, rng, 12)), rng.integers(3, size=12), rng.random(12)])
    kernel = PooledKernel(features, rng.random(len(features.groups) + CURVES + SEED_TERMS + 1))
    matrix, gradient = kernel(rows, eval_gradient=True)
    assert kernel(rows) == pytest.approx(matrix)
    assert kernel.diag(rows) == pytest.approx(np.diag(matrix))
    for term, step in enumerate(1e-6 * np.eye(len(kernel.theta))):
        moved = kernel.clone_with_theta(kernel.theta + step)(rows)
        assert (moved - matrix) / 1e-6 == pytest.approx(gradient[..., term], abs=1e-4)
