"""The search's core, with simulated training."""

import pytest

from nas_attn.analysis.confirmation import finished_rounds
from nas_attn.analysis.estimates import accuracy_model, scored_runs
from nas_attn.analysis.study import Study
from nas_attn.errors import StudyError
from nas_attn.strategy.exploration import Exploration, Halving, default_trials
from nas_attn.strategy.search import Search
from nas_attn.study.folder import Ledger
from nas_attn.study.loading import load_settings
from nas_attn.study.records import DataSummary, DeviceCheck, Outcome, StudyRecord
from tests.simulated import STUDY, World, claims, conduct

SMALL = {"search.trials": 12, "confirm.seeds": 3}


def world(scenario="interactions"):
    return World(scenario, seed=1, images=1000)


def outcomes(history):
    return [(run.id, run.phase, run.seed, run.status, run.accuracy) for run in history.runs.values()]


@pytest.mark.parametrize("sampler", ["default", "tpe", "nsga2", "random", "grid"])
def test_a_search_interrupted_again_and_again_ends_like_an_uninterrupted_one(tmp_path, sampler):
    settings = SMALL | {"search.sampler": sampler, "confirm.seeds": "auto"}
    for most_runs in (0, 2, 9, 16, 17, 21, 29, 31, None):
        resumed = conduct(world(), Ledger(tmp_path), settings, most_runs)
    whole = conduct(world(), Ledger(None), settings)
    assert outcomes(resumed) == outcomes(whole)
    assert resumed.rounds == whole.rounds


def test_confirmation_uses_fresh_paired_seeds_that_are_recorded_first(tmp_path):
    ledger = Ledger(None)
    history = conduct(world(), ledger, SMALL, most_runs=18)
    assert len(history.rounds) == 1
    assert Study(tmp_path, history).results()["verdict"].isna().all()
    conduct(world(), ledger, SMALL)
    (finished,) = finished_rounds(history)
    searched = {run.seed for run in history.runs.values() if run.phase != "confirm"}
    for name in history.architectures:
        seeds = [run.seed for run in history.runs.values() if run.id == name and run.phase != "confirm"]
        assert seeds == sorted(searched)[: len(seeds)]
    assert searched.isdisjoint(finished.record.seeds)
    for name in finished.members:
        assert [run.seed for run in finished.runs(name, finished.looks[-1])] == finished.record.seeds
    assert Study(tmp_path, history).results()["verdict"].notna().sum() == 3


def test_running_again_adds_nothing_and_more_seeds_reuse_the_old_at_a_stricter_level():
    ledger = Ledger(None)
    before = outcomes(conduct(world(), ledger, SMALL))
    assert outcomes(conduct(world(), ledger, SMALL)) == before
    history = conduct(world(), ledger, SMALL | {"confirm.seeds": 5})
    first, second = finished_rounds(history)
    assert len(history.runs) == len(before) + 2 * len(second.members)
    assert second.alpha < first.alpha


def test_candidates_are_confirmed_without_a_search(tmp_path):
    settings = {"search.trials": 0, "confirm.seeds": 3, "candidates": [{"attention": {"stage2.block1.after": "se"}}]}
    results = Study(tmp_path, conduct(world(), Ledger(None), settings)).results().set_index("role")
    assert sorted(results.index) == ["candidate", "plain"]
    assert results.loc["candidate", "seeds"] == 3


def test_finalists_are_chosen_by_estimate_and_not_by_the_luckiest_run():
    lucky = world("none")
    lucky.main[2::5], lucky.unstable, train = 1.0, None, lucky.train  # ECA helps everywhere; SE is lucky once
    lucky.train = lambda job, point: Outcome("complete", 89.9) if job.run == 1 else train(job, point)
    history = conduct(lucky, Ledger(None), {"search.trials": 40, "confirm.seeds": 2, "confirm.finalists": 1})
    chosen = history.architectures[history.rounds[0].finalists[0].id]
    assert sum(spec["type"] == "eca" for spec in chosen.attention.values()) >= 3


@pytest.mark.parametrize(("gain", "recommends_plain"), [(0.0, True), (3.0, False)])
def test_the_recommendation_is_a_winner_or_else_the_model_as_given(tmp_path, gain, recommends_plain):
    quiet = World("none", seed=2)
    quiet.main[1], quiet.noise[:], quiet.unstable = gain, 0.05, None
    history = conduct(quiet, Ledger(None), {"search.trials": 20, "confirm.seeds": 6, "confirm.tolerance": 1})
    recommendation = Study(tmp_path, history).recommendation()
    assert recommendation.conclusive
    assert (not history.architectures[recommendation.id].attention) == recommends_plain


def test_a_planted_effect_is_found_and_confirmed():
    planted = World("planted", seed=0)
    found = claims(planted, conduct(planted, Ledger(None), {"search.trials": 50}))
    assert found["true_win"] and not found["false_win"]


def test_log_loss_tells_apart_networks_of_equal_accuracy_for_the_choice_of_finalists():
    history = conduct(world("none"), Ledger(None), {"search.trials": 12, "confirm.seeds": 0})
    runs = scored_runs(history)
    for number, run in enumerate(runs):
        run.accuracy, run.log_loss = 80 + number, 1 - number / 50
    runs[3].log_loss -= 0.1
    point = [history.architectures[runs[3].id].point]
    plain, informed = (accuracy_model(world().space, history, runs, each).predict(point)[0] for each in (False, True))
    assert informed > plain + 0.1


def confirmed(gain, **overrides):
    """A study of a quiet world in which SE in the first slot gains this much."""
    quiet = World("none", seed=2)
    quiet.main[1], quiet.noise[:], quiet.unstable = gain, 0.1, None
    return conduct(quiet, Ledger(None), {"search.trials": 20} | overrides)


@pytest.mark.parametrize(("gain", "wins"), [(-0.5, False), (3.0, True)])
def test_confirmation_stops_once_the_answer_is_known(tmp_path, gain, wins):
    history = confirmed(gain)
    assert max(look.seeds for look in finished_rounds(history)[0].ends.values()) <= 8
    assert bool(Study(tmp_path, history).recommendation().win) == wins


def test_a_number_of_seeds_is_trained_in_full_even_after_an_early_stop():
    quiet, ledger = World("none", seed=2), Ledger(None)
    conduct(quiet, ledger, {"search.trials": 6})
    first, second = finished_rounds(conduct(quiet, ledger, {"search.trials": 6, "confirm.seeds": 12}))
    assert min(look.seeds for look in first.ends.values()) < 12 == min(look.seeds for look in second.ends.values())


def test_a_cheaper_network_that_loses_nothing_is_a_finalist_and_the_pick(tmp_path):
    narrow = World("narrow", seed=3)
    narrow.noise[:], narrow.unstable = 0.1, None
    narrow.truth_of = lambda network, point: 85 - 2 * bool(network.backbone) + 2.5 * ("'eca'" in str(network.attention))
    history = conduct(narrow, Ledger(None), {"search.trials": 25, "confirm.finalists": 2})
    recommendation = Study(tmp_path, history).recommendation()
    assert any(history.architectures[each.id].backbone for each in history.rounds[0].finalists)
    assert recommendation.win and recommendation.conclusive


def test_a_winner_that_brings_convolutions_is_trained_again_with_constant_gates(tmp_path):
    placed = {"stage3.block1.replace": "sk", "stage1.block1.after": "se"}
    quiet = World("none", seed=2)
    quiet.truth_of = lambda network, point: 85 + 3 * bool(network.attention)
    study = Study(tmp_path, conduct(quiet, Ledger(None), {"search.trials": 0, "candidates": [{"attention": placed}]}))
    (pick,) = study.results().query("recommended").itertuples()
    constant = study.history.architectures[study.history.ablations[pick.id]]
    assert constant.attention == {"stage3.block1.replace": {"type": "sk", "gate": False}}
    assert pick.gate_gain_low < 0 < pick.gate_gain_high
    assert (study.runs()["id"] == constant.id).sum() == pick.seeds


@pytest.fixture
def phase():
    ledger = Ledger(None)
    ledger.append(StudyRecord(load_settings(STUDY), DataSummary([], (1, 8, 8), {}, ""), trials=24))
    return Exploration(Search(load_settings(STUDY), world().space, ledger, runner=None))


def test_a_lost_run_is_tried_again_and_then_left_for_the_next_sitting(phase):
    for _ in range(4):
        assert phase.ask().run == 0
        phase.tell(0, Outcome("lost", error="the node died"))
    phase.tell(0, Outcome("complete", 99.0))  # told twice
    assert (phase.history.runs[0].status, phase.ask().run) == ("lost", 1)
    assert "lost 4 times: the node died" in phase.history.runs[0].error
    resumed = Exploration(phase.search)
    assert resumed.ask().run == 0
    resumed.tell(0, Outcome("complete", 80.0))
    assert (phase.history.runs[0].accuracy, phase.history.runs[0].error) == (80.0, None)
    assert Exploration(phase.search).ask().run == 1


def test_a_run_out_of_memory_gets_a_gpu_to_itself_and_then_a_hint(phase):
    for exclusive in (False, True):
        job = phase.ask()
        assert (job.run, job.exclusive) == (0, exclusive)
        phase.tell(0, Outcome("out_of_memory", error="CUDA out of memory."))
    assert "training.batch_size" in phase.history.runs[0].error


def test_a_search_whose_first_runs_all_fail_stops_with_their_error(phase):
    with pytest.raises(StudyError, match=r"3 have failed.*KeyError"):
        while job := phase.ask():
            phase.tell(job.run, Outcome("failed", error="KeyError: 'x'"))


def test_early_stopping_spares_a_poor_run_that_nothing_dominates():
    halving = Halving([1], ["params"])
    assert all(halving.keep(run, [(1.0, 80.0 + run)], [100.0]) for run in range(4))
    assert not halving.keep(4, [(1.0, 70.0)], [100.0])
    assert halving.keep(5, [(1.0, 10.0)], [99.0])
    assert halving.keep(6, [(1.0, 10.0), (1.0, 10.0)], [100.0])


def test_later_runs_that_fail_or_stop_first_do_not_end_a_search_whose_baseline_still_trains(phase):
    jobs = [phase.ask() for _ in range(8)]
    for job in jobs[1:]:
        phase.tell(job.run, Outcome("failed", error="KeyError") if job.run % 2 else Outcome("stopped"))
    phase.tell(0, Outcome("complete", 80.0))
    assert phase.ask().run == 8


def test_with_slots_to_spare_two_thirds_of_the_trials_wait_for_results(phase):
    width, jobs = phase.width, list(iter(phase.ask, None))
    phases = [phase.history.runs[job.run].phase for job in jobs]
    assert (phases.count("search"), len(jobs)) == (8, width)
    phase.tell(jobs[-1].run, Outcome("complete", 80.0))
    assert len(list(iter(phase.ask, None))) == 1
    assert [default_trials(slots) for slots in (2, 8, 64, 10**4)] == [24, 24, 192, 1000]


def test_the_first_check_of_a_device_holds_for_all_its_runs(phase):
    first, second = phase.ask(), phase.ask()
    phase.tell(first.run, DeviceCheck("a GPU", {"channels-last": "failed"}))
    phase.tell(second.run, DeviceCheck("a GPU", {}))
    again = [phase.ask(), phase.ask()]
    assert {job.run for job in again} == {first.run, second.run}
    assert [list(job.checks.done["a GPU"].without) for job in again] == [["channels-last"]] * 2
