"""Study folders as each release wrote them. They must open, report, export and extend in every later one."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import nas_attn
from nas_attn.study.loading import load_settings
from tests.study.photos import write_photos


@pytest.fixture(params=sorted((Path(__file__).parent / "released").iterdir()), ids=lambda path: path.name)
def project(request, tmp_path):
    write_photos(shutil.copytree(request.param, tmp_path / "project") / "photos")
    return tmp_path / "project"


def test_a_released_study_folder_opens_reports_exports_and_extends(project, tmp_path):
    folder, file = project / "study", project / "study.yaml"
    recorded, study = pd.read_csv(project / "results.csv").dropna(axis=1, how="all"), nas_attn.open_study(folder)
    # The front is now drawn on estimates, and no interval leaves the range of a percentage.
    recorded = recorded.drop(columns="on_front")
    recorded.update(recorded.filter(like="gain").clip(-100, 100))
    for column, values in recorded.items():
        assert study.results()[column][values.notna()].tolist() == pytest.approx(values.dropna().tolist())

    nas_attn.write_report(study, tmp_path / "report.html")
    assert "What the networks look at" in (tmp_path / "report.html").read_text("utf-8")

    finalist = recorded.query("role == 'finalist'")["id"].item()
    nas_attn.write_export(folder, tmp_path / "export", pick=finalist, study_file=file, skip=["onnx", "pt2"])
    assert (tmp_path / "export/weights.safetensors").exists()

    assert nas_attn.search(file, folder, progress=False).runs().equals(study.runs())
    extended = nas_attn.search(file, folder, {"search.trials": 4}, progress=False).runs()
    assert extended[: len(study.runs())].equals(study.runs())
    assert (extended["phase"] == "search").sum() == 4


def test_a_key_that_the_file_leaves_out_has_its_recorded_value(tiny, tmp_path):
    given = {"training.warmup": 0.3, "data.seed": 3, "model.shortcut": "B", "search.seed": 5, "confirm.seeds": 0}
    before = nas_attn.search(tiny, tmp_path, given | {"constraints.params": "1M"}, progress=False)
    del tiny["space"], tiny["training"], tiny["confirm"]
    after = nas_attn.search(tiny, tmp_path, {"search.trials": 4}, progress=False)
    assert len(after.runs()) == len(before.runs()) + 1
    old, new = (each.history.study.settings for each in (before, after))
    assert [getattr(new, part) for part in ("training", "data", "model", "space", "confirm")] == [
        getattr(old, part) for part in ("training", "data", "model", "space", "confirm")
    ]
    assert (new.search.seed, new.constraints.params) == (5, None)


def test_a_key_that_is_newer_than_the_study_disturbs_it_only_if_it_is_set(tiny, tmp_path):
    ledger = nas_attn.search(tiny, tmp_path, {"search.trials": 0}, progress=False).folder / "ledger.jsonl"
    assert ledger.read_text().count('"mixup":0.0,') == 2
    ledger.write_text(ledger.read_text().replace('"mixup":0.0,', ""))
    with pytest.raises(nas_attn.UserError, match=r"training.mixup was 0.0 and is now 0.2"):
        nas_attn.search(tiny, tmp_path, {"training.mixup": 0.2}, progress=False)
    assert len(nas_attn.search(tiny, tmp_path, progress=False).runs()) > 1


def test_a_ledger_cannot_name_a_file_to_load_or_a_cluster_to_join(tiny, tmp_path):
    (tmp_path / "planted.py").touch()
    planted = {"training.loss": f"{tmp_path}/planted.py:loss", "plugins": [tmp_path / "planted.py"]}
    planted |= {"model.checkpoint": tmp_path / "w.pt", "model.overlay": {"file": str(tmp_path / "planted.py")}}
    recorded = load_settings(tiny, planted | {"cluster.address": "127.0.0.1:1"})
    assert load_settings(tiny, recorded=recorded) == load_settings(tiny)
