import shlex

import pytest

from nas_attn.analysis.answer import answer
from nas_attn.analysis.wording import amount, export_command, metric_name
from nas_attn.study.records import Ablation, Estimates
from tests.report.made_up import MadeUp

PLAIN = [90.0, 90.2, 89.8, 90.0]


@pytest.fixture
def study(tmp_path):
    return MadeUp(tmp_path / "study").network("se", 104_000, "se").network("eca", 100_010, "eca")


def told(study):
    headline, sentences = answer(study.open())
    assert "nan" not in " ".join(sentences).lower().split()
    return headline, " ".join(sentences)


def test_a_gain_is_stated_with_its_interval_and_cost(study):
    headline, text = told(study.confirm(plain=PLAIN, se=[92.0, 92.1, 91.9, 92.0]))
    row = study.open().results().iloc[0]
    assert headline == "Found a better network: more accurate than the model as given."
    assert text.startswith("Recommended: se(reduction=4) pre_add@2.")
    assert f"+2.00 points (interval {row.gain_low:+.2f} to {row.gain_high:+.2f})" in text
    assert "104k parameters" in text and "4 fresh seeds" in text and text.endswith("Next: export it.")


def test_no_gain_is_the_headline_with_the_tolerance_that_was_tested(study):
    headline, text = told(study.confirm(tolerance=1, plain=PLAIN, se=[90.0, 90.1, 89.9, 90.0], eca=[80, 80.1, 80, 80]))
    assert headline == "No win: no finalist gains more than 1 point over its plain rival."
    assert text.startswith("Recommended: the model as given") and "best finalist, se(" in text
    assert "Next: a wider space" in text


@pytest.mark.parametrize(
    ("se", "column"), [([89, 91.5, 88.5, 90.5], "seeds_needed"), ([90, 92.5, 89.5, 91.5], "seeds_to_win")]
)
def test_the_seeds_needed_are_those_of_the_undecided_finalist(study, se, column):
    headline, text = told(study.confirm(plain=PLAIN, se=se, eca=[80, 80.1, 80, 80]))
    needed = study.open().results().set_index("id").loc["se", column]
    assert headline == "No win was shown. This study cannot tell whether attention helps."
    assert text.endswith(f"--set confirm.seeds={needed}.")


def test_the_seeds_needed_are_those_against_the_rival_even_if_the_own_backbone_is_settled(study):
    study.network("wide", 104_000, backbone={"width": 1.02})
    text = told(study.confirm("wide", plain=PLAIN, se=[92, 92.1, 91.9, 92], wide=[93.5, 91, 93.5, 92]))[1]
    assert "would decide it" in text


def test_too_few_images_are_named(tmp_path):
    study = MadeUp(tmp_path / "s", test_images=50).network("se", 104_000, "se")
    assert "would not decide it on 50 test images" in told(study.confirm(plain=PLAIN, se=[90.1, 90.2, 90, 90.1]))[1]


def test_a_gain_that_a_wider_plain_backbone_beats_is_no_win(study):
    study.network("wide", 104_000, backbone={"width": 1.02})
    headline, text = told(study.confirm("wide", plain=PLAIN, se=[92, 92.1, 91.9, 92], wide=[95, 95.1, 95, 95]))
    assert headline.startswith("No win") and "Recommended: the model as given" in text
    assert "-3.02 points" in text and "against the plain network of the same cost" in text


def shifted(by):
    return [score + by + jitter for score, jitter in zip(PLAIN, (0.02, -0.02, 0.01, -0.01), strict=True)]


@pytest.mark.parametrize(
    ("finalist", "rival", "win", "pick", "conclusive", "words"),
    [
        (0, -2, "both", "sk", True, "as accurate as the model as given with 45% fewer parameters, and more accurate"),
        (2, -2, "both", "sk", True, "more accurate than the model as given with 45% fewer"),
        (0, 0, "cheaper", "sk", True, "as accurate as the model as given with 45% fewer parameters."),
        (-0.47, -2, "more_accurate", "plain", False, "falls short of the model as given"),
        (-3, -5, "more_accurate", "plain", False, "falls short of the model as given"),
        (-2, -2, None, "plain", True, "No win"),
        (0, 2, None, "plain", True, "No win"),
    ],
)
def test_each_kind_of_win(study, finalist, rival, win, pick, conclusive, words):
    study.network("sk", 55_000, "sk").network("narrow", 55_000, backbone={"width": 0.74})
    study.confirm("narrow", plain=PLAIN, sk=shifted(finalist), narrow=[score + rival for score in PLAIN])
    results, recommendation = study.open().results().set_index("id"), study.open().recommendation()
    assert results["win"].dropna().to_dict() == ({"sk": win} if win else {})
    assert (recommendation.id, recommendation.conclusive) == (pick, conclusive)
    assert results.index[results["recommended"]].tolist() == [pick]
    assert words in told(study)[0]


def test_a_win_over_the_rival_counts_though_the_model_as_given_is_undecided(study):
    study.network("sk", 55_000, "sk").network("narrow", 55_000, backbone={"width": 0.74})
    study.confirm("narrow", plain=[89, 91, 89, 91], sk=shifted(0), narrow=[score - 1 for score in PLAIN])
    headline, text = told(study)
    assert headline == "Found a better network: more accurate than the plain network of the same cost."
    assert "not shown to be within 0.5 points of the model as given" in text


def test_of_two_winners_within_the_tolerance_the_cheaper_is_picked(study):
    assert study.confirm(plain=PLAIN, se=shifted(2.3), eca=shifted(2)).open().recommendation().id == "eca"


@pytest.mark.parametrize(
    ("constant", "words"),
    [(0, "so that much of its gain is attention"), (2, "convolutions alone"), (4, "the gates take away")],
)
def test_the_answer_says_how_much_of_a_gain_is_attention(study, constant, words):
    study.network("constant", 90_000, "sk", role="ablation").confirm(plain=PLAIN, se=shifted(2))
    study.ledger.append(Ablation("se", "constant"))
    assert words in told(study.retrain(constant=[score + constant for score in PLAIN]))[1]
    assert study.open().results().set_index("id").loc["se", "gate_gain"] == pytest.approx(2 - constant)


def test_the_front_is_drawn_on_estimates_and_not_on_luck(study):
    study.run("plain", 90.0).run("se", 92.0).run("eca", 90.1)
    study.ledger.append(Estimates(3, 0.5, {"plain": 90.3, "se": 90.4, "eca": 90.5}, [], {"eca": (90.0, 91.0)}))
    front = study.open().front()
    assert front["id"].tolist() == ["plain", "eca"]
    assert front.loc[1, ["estimate_low", "accuracy", "estimate_high"]].tolist() == [90.0, 90.1, 91.0]


def test_a_diverged_seed_is_said_to_count_as_zero(study):
    _, text = told(study.confirm(plain=PLAIN, se=[92.0, "diverged", 91.9, 92.0]))
    assert "counts 1 run that diverged as 0" in text and "Of 8 runs: 1 diverged." in text


def test_a_failed_plain_backbone_leaves_nothing_to_compare(study):
    headline, text = told(study.confirm(plain=["failed", "failed"], se=[92.0, 92.1]))
    assert "cannot tell" in headline and "cannot be judged" in text and "decide" not in text


def test_nothing_is_claimed_before_a_round_is_finished(study):
    headline, text = told(study.run("plain", 80.0).run("se", 95.0))
    assert headline.endswith("no network with attention has been confirmed.")
    assert text.startswith("Recommended: the model as given") and "In its one complete run" in text
    headline, text = told(study.confirm(plain=PLAIN, se=[95.0, 95.1, 95.0, "unfinished"]))
    assert headline.endswith("confirmation is unfinished.") and "still running" in text and "interval" not in text


def test_without_a_complete_run(study):
    assert told(study) == ("No run has completed.", "")
    study.run("plain", status="failed", error="Oops\n\x1b[2Jtwo lines").run("se", status="stopped")
    assert told(study)[1] == "Of 2 runs: 1 failed, 1 stopped. The first failure: Oops [2Jtwo lines"


def test_constraints_that_nothing_meets(tmp_path):
    study = MadeUp(tmp_path / "s", {"constraints.params": 10}).run("plain", 90.0)
    assert told(study)[0] == "No trained network meets the constraints."


def test_training_with_the_validation_split_claims_no_validation_score(tmp_path):
    study = MadeUp(tmp_path / "s", command="train", train_on="train+val").run("plain", test_accuracy=91.0)
    headline, text = told(study)
    assert headline == "Trained the plain backbone on the training and validation splits."
    assert "91.00% on test" in text and "validation" not in text and "E =" not in text


def test_a_long_label_is_summed_up(study):
    study.network("long", 200_000, "cbam", label="cbam; " * 40).confirm(plain=PLAIN, long=[95, 95.1, 95, 95])
    assert "network long (cbam at 1 site)." in told(study)[1]


def test_the_export_command_survives_a_shell(tmp_path):
    study = MadeUp(tmp_path / "it's $(a) study; ls").open()
    assert shlex.split(export_command(study))[2] == str(study.folder)


def test_names_of_metrics_and_amounts(tmp_path):
    for metric, name in {"macro_f1": "macro-F1", "map50": "mAP@0.5", "own.py:auc": "auc"}.items():
        overrides = {"training.metric": metric, "task": "detection" if metric == "map50" else None}
        assert metric_name(MadeUp(tmp_path / name, overrides).open()) == name
    assert [amount(each) for each in (999, 75_002, 999_990, 1.51e6, 2e9)] == ["999", "75k", "1M", "1.51M", "2G"]
