"""Study folders as each release wrote them. They must open, export and resume in every later one."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import nas_attn


@pytest.mark.parametrize("release", sorted((Path(__file__).parent / "released").iterdir()), ids=lambda path: path.name)
def test_a_released_study_folder_opens_exports_and_extends(release, tmp_path):
    folder = shutil.copytree(release / "study", tmp_path / "study")
    recorded, study = pd.read_csv(release / "results.csv").dropna(axis=1, how="all"), nas_attn.open_study(folder)
    for column, values in recorded.items():
        assert study.results()[column].dropna().tolist() == pytest.approx(values.dropna().tolist())

    finalist = recorded.query("role == 'finalist'")["id"].item()
    nas_attn.write_export(folder, tmp_path / "export", pick=finalist, skip=["onnx", "pt2"])
    assert (tmp_path / "export/weights.safetensors").exists()

    extended = nas_attn.search(release / "study.yaml", folder, {"search.trials": 4}, progress=False).runs()
    assert extended[: len(study.runs())].equals(study.runs())
    assert (extended["phase"] == "search").sum() == 4
