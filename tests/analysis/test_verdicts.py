import numpy as np
import pytest
from scipy import stats

from nas_attn.analysis.difference import Difference, difference, error_rate, looks_up_to, smallest_effect
from nas_attn.runners.interface import Job
from nas_attn.study.records import DataSummary, Outcome
from tests.simulated import World
from tests.simulated_data import false_wins


def sized(images, **fields):
    return DataSummary([], (1, 8, 8), {"train": 5 * images, "val": images, "test": images}, "", **fields)


def run(accuracy, resampled=None, status="complete"):
    return Outcome(status, test_accuracy=accuracy, test_resampled=[accuracy] * 5 if resampled is None else resampled)


def test_without_image_noise_the_interval_is_the_paired_t_interval():
    tested, plain = [81.0, 82.5, 80.2, 83.0], [80.0, 81.0, 80.5, 81.2]
    gain = difference([(run(a), run(b)) for a, b in zip(tested, plain, strict=True)], sized(10**9))
    expected = stats.ttest_rel(tested, plain).confidence_interval(0.95)
    assert (gain.mean - gain.margin(0.05), gain.mean + gain.margin(0.05)) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(("images", "noise", "seeds"), [(300, 0.2, 6), (3000, 0.2, 6), (3000, 2.0, 6), (3000, 0.7, 2)])
def test_intervals_cover_the_truth_whether_images_or_seeds_are_the_limit(images, noise, seeds):
    covered = []
    for seed in range(300):
        world = World("none", seed, images)
        world.noise[:], world.unstable = noise, None
        points = [(1, 0, 0, 0), (0, 0, 0, 0)]
        jobs = [
            [(Job(0, world.space.architecture(p), number, test=True), p) for p in points] for number in range(seeds)
        ]
        gain = difference([[world.train(*job) for job in pair] for pair in jobs], sized(images))
        covered += [abs(gain.mean) <= gain.margin(0.05)] if gain else []
    assert 0.93 <= np.mean(covered) < 1


def test_a_diverged_seed_counts_against_the_finalist_and_never_for_it():
    good, diverged = (
        [(run(82.0 + step / 10), run(80.0)) for step in range(6)],
        run(None, [], "diverged"),
    )
    assert difference(good, sized(10_000)).verdict(0.05, 0.5) == "better"
    assert difference([*good, (diverged, run(80.0))], sized(10_000)).verdict(0.05, 0.5) == "inconclusive"
    assert difference([*good, (run(82.0), diverged)], sized(10_000)) == difference(good, sized(10_000))


def test_identical_predictions_on_few_images_do_not_show_equivalence():
    gain = difference([(run(90.0), run(90.0))] * 5, sized(30))
    assert (gain.verdict(0.05, 0.5), gain.seeds_to_decide(0.05, 0.5)) == ("inconclusive", None)


@pytest.mark.parametrize(
    ("mean", "verdict"), [(0.4, "better"), (-0.4, "worse"), (0.1, "equivalent"), (0.22, "inconclusive")]
)
def test_verdicts(mean, verdict):
    assert Difference(mean, 1000, 0.0, 0.15**2).verdict(0.05, 0.5) == verdict


def test_the_seeds_said_to_decide_are_the_fewest_that_do():
    needed = Difference(0.6, 4, 1.0, 0.01).seeds_to_decide(0.05, 0.5)
    verdicts = [Difference(0.6, seeds, 1.0, 0.01).verdict(0.05, 0.5) for seeds in (needed - 1, needed)]
    assert verdicts == ["inconclusive", "better"]


def test_all_rounds_together_call_a_network_falsely_better_less_than_once_in_twenty():
    assert error_rate(1, 1) == 0.05
    assert sum(3 * error_rate(number, 3) / 2 for number in range(1, 10_000)) < 0.05


def test_more_images_reveal_smaller_gains():
    assert smallest_effect(30, 3) > 10 > 0.5 > smallest_effect(10_000, 3)


@pytest.mark.parametrize("most", [3, 4, 6, 8, 12, 30])
@pytest.mark.parametrize("alpha", [0.05, 0.005])
def test_all_looks_together_spend_no_more_than_the_error_rate(most, alpha):
    gains = np.random.default_rng(0).standard_normal((200_000, most), dtype=np.float32)
    wrong = False
    for look in looks_up_to(most, 1):
        seen, margin = gains[:, : look.seeds], Difference(0.0, look.seeds, 1.0, 0.0, look.share).margin(alpha)
        wrong |= abs(seen.mean(axis=1)) > margin * seen.std(axis=1, ddof=1)
    assert 0.65 * alpha < wrong.mean() < 1.05 * alpha


def test_a_wide_cluster_looks_less_often():
    assert [[look.seeds for look in looks_up_to(12, step)] for step in (1, 6, 12)] == [
        [3, 4, 5, 6, 7, 8, 10, 12],
        [6, 12],
        [12],
    ]


def test_an_interval_stays_within_what_is_possible():
    assert Difference(9.0, 2, 400.0, 1.0).interval(0.01) == (-100, 100)


@pytest.mark.parametrize("status", ["lost", "out_of_memory", "failed"])
def test_a_run_that_did_not_diverge_by_itself_is_no_evidence(status):
    good = [(run(82.0 + step / 10), run(80.0)) for step in range(6)]
    assert difference([*good, (run(None, [], status), run(80.0))], sized(10_000)) == difference(good, sized(10_000))


def test_patients_are_resampled_whole():
    assert false_wins(200, groups=12, size=40).rate <= 0.05
    assert false_wins(60, groups=12, size=40, knows_groups=False).rate > 0.1


def test_folds_halve_the_interval_and_keep_the_error_rate():
    alone, folded = (false_wins(150, groups=30, size=1, folds=folds) for folds in (1, 6))
    assert folded.rate <= 0.05 and folded.margin < 0.55 * alone.margin
