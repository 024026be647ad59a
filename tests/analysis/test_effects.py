import numpy as np
import pytest

from nas_attn.analysis.effects import contrasts, effects, true_effects
from nas_attn.analysis.kernel import random_points
from nas_attn.analysis.surrogate import Surrogate
from nas_attn.search.proposer import Proposer
from tests.analysis.toy_domain import CBAM_PRE, ECA, SE4, Toy


def label(effect):
    return effect.kind, effect.type, effect.stage, effect.name, effect.value


def truth(points):
    eca = points[:, :3] == ECA
    return 80.0 + 3 * eca[:, 1] - (eca[:, 1] & eca[:, 2]) + 2 * (points[:, 2] == SE4) + 4 * points[:, 3]


def test_the_contrasts_mean_what_they_say():
    domain = Toy(widths=(0.5, 1.0))
    found = dict(zip(map(label, contrasts(domain)), true_effects(domain, truth), strict=True))
    assert {key: value for key, value in found.items() if value} == pytest.approx(
        {
            ("type", "eca", None, None, None): 2,
            ("type", "se", None, None, None): 1,
            ("type_stage", "eca", "stage1", None, None): 3,
            ("type_stage", "se", "stage2", None, None): 1,
            ("stage", None, "stage1", None, None): 1,
            ("stage", None, "stage2", None, None): 1 / 3,
            ("position", None, None, "position", "after"): 1,
            ("knob", "se", None, "reduction", 4): 2,
            ("backbone", None, None, "width", 1.0): 4,
        }
    )
    assert len(found) == 3 + 3 + 9 + 2 + 2 + 1


def test_many_runs_recover_every_effect():
    domain, rng = Toy(widths=(0.5, 1.0)), np.random.default_rng(0)
    points = random_points(domain, rng, 600)
    found = effects(Surrogate.fit(domain, points, truth(points) + 0.1 * rng.normal(size=600)))
    assert [each.effect for each in found] == pytest.approx(true_effects(domain, truth), abs=0.4)
    runs = {label(each): each.runs for each in found}
    assert runs["type_stage", "eca", "stage1", None, None] == (points[:, 1] == ECA).sum()
    assert runs["position", None, None, "position", "pre_add"] == (points[:, :3] == CBAM_PRE).any(axis=1).sum()


def test_one_run_claims_nothing():
    found = effects(Surrogate.fit(Toy(), [(0, 0, 0)], [80]))
    assert found and all(each.runs == 0 and -50 < each.low < -1 and 1 < each.high < 50 for each in found)


@pytest.mark.parametrize("planted", [0, 1])
def test_intervals_cover_the_truth_after_an_adaptive_search(planted):
    domain, covered, focus = Toy(), [], []

    def accuracy(points):
        return 80 + planted * ((points[:, 1] == ECA) + 0.3 * (points[:, 0] > 0) * (points[:, 2] > 0))

    for seed in range(10):
        proposer, rng, points, accuracies = Proposer(domain, seed=seed), np.random.default_rng(seed), [], []
        for run in range(60):
            if run < 4:  # a study starts with the plain backbone
                proposer.begin(run, (0, 0, 0))
            points.append((0, 0, 0) if run < 4 else proposer.ask(run))
            accuracies.append(accuracy(np.array(points[-1:]))[0] + rng.normal() * (0.6 if points[-1][2] else 0.4))
            proposer.tell(run, "complete", accuracies[-1])
        found = effects(Surrogate.fit(domain, points, accuracies))
        covered += [
            each.low <= true <= each.high for each, true in zip(found, true_effects(domain, accuracy), strict=True)
        ]
        focus += [each for each in found if label(each)[:3] == ("type_stage", "eca", "stage1")]
    assert np.mean(covered) >= 0.93
    assert np.mean([each.effect for each in focus]) == pytest.approx(planted, abs=0.35)
    one_run_against_another = 2 * 1.96 * np.hypot(0.4, 0.6)
    assert np.median([each.high - each.low for each in focus]) < one_run_against_another
