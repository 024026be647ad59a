"""Whole studies with real training, in this process."""

import shutil
import time

import numpy as np
import pytest

import nas_attn
from nas_attn.errors import StudyError, UserError
from nas_attn.study.folder import FolderStore


@pytest.fixture
def search(tiny, tmp_path):
    def run(overrides=None, out="study"):
        return nas_attn.search(tiny, tmp_path / out, overrides, progress=False)

    return run


def figures(study):
    return study.runs().drop(columns="seconds")


def test_a_study_has_baselines_trials_a_confirmation_and_a_report(search):
    study = search()
    runs, results = study.runs(), study.results()
    assert runs.groupby("phase").size().to_dict() == {"baseline": 2, "search": 3, "confirm": 4}
    assert (runs["test_accuracy"].notna() == (runs["phase"] == "confirm")).all()
    assert results.set_index("id")["accuracy"].to_dict() == pytest.approx(
        runs.groupby("id")["accuracy"].mean().to_dict()
    )
    assert np.allclose(results["efficiency"], results["accuracy"] / results["params"] * 1e6)
    assert study.front()["estimate"].is_monotonic_increasing
    assert results["verdict"].notna().sum() == 1
    assert {"se", "eca"} <= set(study.effects()["type"])
    assert (study.folder / "report.html").stat().st_size > 10**6


def test_a_study_stopped_by_a_full_disk_and_moved_ends_like_an_undisturbed_one(search, tmp_path, monkeypatch):
    put, written = FolderStore.put, []

    def fill_up(self, name, content):
        written.append(name)
        if name.startswith("checkpoints/2") and written.count(name) == 3:
            raise StudyError("No space left on device")
        put(self, name, content)

    with monkeypatch.context() as patch, pytest.raises(StudyError):
        patch.setattr(FolderStore, "put", fill_up)
        search({"cluster.checkpoint_every": 1e-6})
    assert (tmp_path / "study/checkpoints/2.safetensors").exists()
    shutil.move(tmp_path / "study", tmp_path / "moved")
    assert figures(search(out="moved")).equals(figures(search(out="whole")))
    assert not list((tmp_path / "moved/checkpoints").iterdir())


def test_a_larger_budget_extends_a_study_and_few_weights_are_kept(search):
    before = figures(search({"confirm.seeds": 0}))
    study = search({"confirm.seeds": 0, "search.trials": 20})
    assert figures(study)[: len(before)].equals(before)
    assert (study.runs()["phase"] == "search").sum() == 20
    kept = [study.history.runs[int(file.stem)].id for file in (study.folder / "weights").iterdir()]
    assert len(kept) == len(set(kept)) < len(study.results())
    assert study.history.runs[0].id in kept


def test_a_change_that_makes_runs_incomparable_is_refused_by_name(search):
    ledger = search({"search.trials": 0}).folder / "ledger.jsonl"
    before = ledger.read_bytes()
    for change, message in [
        ({"training.epochs": 3}, r"training\.epochs was 2 and is now 3"),
        ({"model.width": 1}, r"model\.width was 0\.5"),
        ({"data.seed": 1}, "data was images and labels with the fingerprint"),
        ({"space.attention.se.reduction": [2]}, r"space\.attention\.se\.reduction"),
    ]:
        with pytest.raises(UserError, match=message):
            search(change)
    assert ledger.read_bytes() == before


def test_constraints_cost_no_training(search, tmp_path):
    widths = {"space.backbone.width": [0.25, 0.5], "search.trials": 6, "confirm.seeds": 0}
    with pytest.raises(UserError, match=r"constraints\.params: no network is within 1,000"):
        search(widths | {"constraints.params": "1k"})
    assert not (tmp_path / "study").exists()
    results = search(widths | {"constraints.params": "10k"}).results()
    over = results[results["params"] > 10_000]
    assert over[["architecture", "feasible", "on_front"]].to_numpy().tolist() == [["plain", False, False]]


def test_an_exhausted_space_ends_the_search(search):
    study = search({"space.where.per": "network", "search.sampler": "grid", "search.trials": 50, "confirm.seeds": 0})
    assert (len(study.results()), study.results()["runs"].max()) == (3, 1)


def test_latency_is_measured_once_for_each_architecture(search):
    study = search({"objectives": ["accuracy", "latency"], "constraints.latency": "1s"})
    assert (study.results()["latency"] > 0).all()
    assert (study.folder / "ledger.jsonl").read_text().count('"kind":"latency"') == len(study.results())
    with pytest.raises(UserError, match=r"constraints\.latency"):
        search({"constraints.latency": "1us"}, out="impossible")


def test_early_stopping_stops_runs_and_reports_on_its_rungs(search):
    study = search({"search.early_stopping": True, "search.trials": 14, "training.epochs": 4, "confirm.seeds": 0})
    runs, rungs = study.runs(), study.early_stopping()
    assert rungs["stopped"].sum() == (runs["status"] == "stopped").sum() > 0
    assert rungs["correlation"].between(-1, 1).all()
    assert set(study.front()["id"]) <= set(runs[runs["status"] == "complete"]["id"])


def test_a_time_budget_is_honoured_and_leaves_room_to_confirm(search, monkeypatch, tmp_path, tiny):
    (tmp_path / "clock.py").write_text("import time\ndef train(model, seed):\n    time.sleep(60)\n")
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: clock.__setitem__(0, clock[0] + seconds))
    del tiny["search"], tiny["confirm"]
    settings = {"search.time": "40m", "training.function": f"{tmp_path}/clock.py:train"}
    study = search(settings)
    assert 30 * 60 <= clock[0] <= 40 * 60
    assert study.results()["verdict"].notna().any()
    assert search(settings).history.rounds == study.history.rounds


def test_a_budget_too_short_for_one_run_says_so(search):
    with pytest.raises(StudyError, match=r"search\.time ran out"):
        search({"search.time": 0.001})


def test_train_gives_one_architecture_with_test_figures(tiny, tmp_path):
    (tmp_path / "mine.json").write_text('{"backbone": {"width": 0.25}, "attention": {"stem": "cbam"}}')
    study = nas_attn.train(tiny, tmp_path / "mine.json", tmp_path / "a", seeds=2, progress=False)
    (row,) = study.results().to_dict("records")
    assert (row["architecture"], row["runs"]) == ("cbam@stem; width=0.25", 2)
    assert row["test_accuracy"] > 15
    (row,) = nas_attn.train(tiny, out=tmp_path / "b", with_validation=True, progress=False).results().to_dict("records")
    assert np.isnan(row["accuracy"])
    assert row["test_accuracy"] > 15


def test_a_report_never_overwrites_another_file(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reports").mkdir()
    (tmp_path / "reports/study.html").write_text("mine")
    with pytest.raises(UserError, match="something other than a report"):
        nas_attn.search(tiny)
    assert not (tmp_path / "studies").exists()


def test_finalists_can_be_judged_against_the_model_as_given_even_if_that_is_over_the_limit(search):
    smaller = {"space.backbone.width": [0.25], "constraints.params": "10k", "confirm.against_model": True}
    study = search(smaller)
    runs, (finalist,) = (
        study.runs().query("phase == 'confirm'"),
        study.results().query("role == 'finalist'").itertuples(),
    )
    means = runs.groupby("id")["test_accuracy"].mean()
    assert finalist.model_gain == pytest.approx(means[finalist.id] - means[study.history.runs[0].id])
    assert finalist.model_gain_low < finalist.model_gain < finalist.model_gain_high
    assert study.recommendation().id != study.history.runs[0].id
    assert "against the model as given" in (study.folder / "report.html").read_text()
