"""Folds, scores by class and privacy, in one real study of a few labelled photographs."""

import base64
import gzip
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn import metrics

import nas_attn
from nas_attn.analysis.answer import answer
from nas_attn.driver.setup import set_up
from nas_attn.export.scores import write_scores
from nas_attn.study.loading import load_settings


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """40 patients with 3 images each; three in four are well."""
    folder, rng, rows = tmp_path_factory.mktemp("secret ward"), np.random.default_rng(0), []
    for number in range(120):
        is_ill = number // 3 % 4 == 0
        pixels = rng.integers(200, size=(12, 12, 3)) + np.array([25 * is_ill, 0, 0])
        Image.fromarray(pixels.astype("uint8")).save(folder / f"scan{number}.png")
        rows.append((f"scan{number}.png", "ill" if is_ill else "well", f"PATIENT{number // 3}"))
    rows.append(("scan-missing.png", "ill", "PATIENT0"))
    pd.DataFrame(rows, columns=["file", "label", "patient"]).to_csv(folder / "labels.csv", index=False)
    return {
        "model": {"name": "resnet8", "width": 0.25},
        "data": {"source": folder / "labels.csv", "group_column": "patient"},
        "space": {"attention": ["none"]},
        "candidates": [{"attention": {"stage3.block1.after": "eca"}}],
        "training": {"epochs": 2, "batch_size": 16},
        "search": {"trials": 0},
        "confirm": {"seeds": 6},
        "cluster": {"runner": "local"},
    }


@pytest.fixture(scope="module")
def study(settings, tmp_path_factory):
    return nas_attn.search(settings, tmp_path_factory.mktemp("secret study") / "study", progress=False)


def test_each_group_outside_validation_is_tested_once_and_never_where_it_trains(settings):
    with set_up(load_settings(settings), settings, False) as setup:
        data, tested = setup.worker("cpu").data, []
        assert setup.settings.data.folds == 5
        for fold in (data.of_fold(number, 5) for number in range(5)):
            assert set(fold["test"].groups).isdisjoint([*fold["train"].groups, *fold["val"].groups])
            assert len(fold["test"]) + len(fold["train"]) == len(data["train+test"])
            tested += fold["test"].groups.tolist()
        assert sorted(tested) == sorted(data["train+test"].groups)
        assert data.of_fold(0, 5)["test"].groups.tolist() == data["test"].groups.tolist()


def test_seeds_take_turns_over_the_folds_and_only_weights_blind_to_the_test_split_are_kept(study):
    runs = study.runs().set_index("run")
    assert runs.query("phase == 'confirm'").groupby("id")["fold"].agg(list).tolist() == [[0, 1, 2, 3, 4, 0]] * 2
    kept = [int(file.stem) for file in study.folder.glob("weights/*")]
    assert runs.loc[kept, "fold"].tolist() == [0, 0]


def test_a_study_keeps_its_folds(settings, study):
    with pytest.raises(nas_attn.UserError, match=r"data\.folds was 5 and is now 3"):
        nas_attn.search(settings, study.folder, {"data.folds": 3}, progress=False)


def test_a_sources_own_test_split_is_not_folded(tiny):
    with set_up(load_settings(tiny), tiny, False) as setup:
        assert setup.settings.data.folds == 1


def test_the_scores_are_those_of_the_recorded_run_and_name_the_files(settings, study, tmp_path):
    write_scores(study, tmp_path / "scores")
    run = study.runs().query("phase == 'confirm'").iloc[0]
    guesses, by_class, confusion = (
        pd.read_csv(tmp_path / "scores" / run["id"] / f"{name}.csv") for name in ("predictions", "classes", "confusion")
    )
    assert 100 * (guesses["label"] == guesses["guess"]).mean() == pytest.approx(run["test_accuracy"])
    labels = pd.read_csv(settings["data"]["source"]).set_index("file")["label"]
    assert labels[[name.rpartition("/")[2] for name in guesses["file"]]].tolist() == guesses["label"].tolist()
    expected = metrics.precision_recall_fscore_support(
        guesses["label"], guesses["guess"], average=None, zero_division=0
    )
    assert by_class[["precision", "recall", "f1"]].fillna(0).T.values == pytest.approx(
        100 * np.array(expected[:3]), abs=0.01
    )
    assert (
        confusion.iloc[:, 1:].values.tolist() == metrics.confusion_matrix(guesses["label"], guesses["guess"]).tolist()
    )


def test_the_answer_says_what_always_guessing_would_score(study):
    assert re.search(
        r"'well' has 7\d% of the images: always guessing it scores \d\d\.\d\d%", " ".join(answer(study)[1])
    )


def test_the_report_names_no_patient_file_or_folder_and_can_leave_out_the_images(study, tmp_path):
    page = (study.folder / "report.html").read_text()
    data = gzip.decompress(base64.b64decode(re.search('id="data">(.*?)<', page)[1])).decode()
    tables = [base64.b64decode(each).decode() for each in re.findall('text/csv;base64,(.*?)"', page)]
    assert len(tables) == 6 and "Scores by class" in page and "data:image/png;base64,iVBOR" in page.split("</main>")[0]
    assert not re.search(r"PATIENT\d|scan\d|scan-missing|secret ", "".join([page, data, *tables]))
    nas_attn.write_report(study, tmp_path / "bare.html", images=False)
    assert "data:image/" not in (tmp_path / "bare.html").read_text().split("</main>")[0]
