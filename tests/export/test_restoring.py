import json
import shutil
from pathlib import Path

import pytest

from nas_attn import UserError, open_study
from nas_attn.export.trained import restore

pytestmark = pytest.mark.usefixtures("fresh_plug_ins")


def pointing(study, folder, old, new):
    """A copy of the study in `folder`, whose ledger has `new` for the path `old`."""
    shutil.copytree(study.folder, folder, dirs_exist_ok=True)
    ledger = folder / "ledger.jsonl"
    ledger.write_text(ledger.read_text().replace(json.dumps(str(old))[1:-1], json.dumps(str(new))[1:-1]))
    return open_study(folder)


def test_moved_files_are_found_through_the_study_file(from_own_files, own_project, tmp_path):
    study = pointing(from_own_files, tmp_path / "study", own_project, tmp_path / "gone")
    with pytest.raises(UserError, match=r"gone.model\.py does not exist.*--study FILE"):
        restore(study, None, progress=False)
    edited = shutil.copytree(own_project, tmp_path / "moved") / "study.yaml"
    edited.write_text(edited.read_text().replace("epochs: 2", "epochs: 9"))
    settings = restore(study, edited, progress=False).settings
    assert (settings.plugins, settings.training.epochs) == ([tmp_path / "moved/gate.py"], 2)


def test_changed_code_is_refused_before_it_runs(from_own_files, own_project, tmp_path):
    project = shutil.copytree(own_project, tmp_path / "project")
    with (project / "parts/units.py").open("a") as file:
        file.write("raise SystemExit\n")
    with pytest.raises(UserError, match=r"model\.name was a file with the content \w+:build and is now"):
        restore(from_own_files, project / "study.yaml", progress=False)


def test_changed_data_is_refused(searched, pictures, tmp_path):
    fewer = shutil.copytree(pictures, tmp_path / "fewer")
    next(fewer.glob("val/*/0.png")).unlink()
    with pytest.raises(UserError, match="data was images and labels with the fingerprint"):
        restore(pointing(searched, tmp_path / "study", pictures, fewer), None, progress=False)


def test_code_inside_the_study_folder_runs_only_when_named(from_own_files, own_project, tmp_path):
    inside = shutil.copytree(own_project, tmp_path / "study/code")
    study = pointing(from_own_files, tmp_path / "study", own_project, inside)
    with pytest.raises(UserError, match="inside the study folder"):
        restore(study, None, progress=False)
    assert restore(study, inside / "study.yaml", progress=False).settings.plugins == [inside / "gate.py"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{}/study/data.py", "inside the study folder"),
        ("data.py", "relative path"),
        (json.__file__, "installed library"),
    ],
)
def test_a_ledger_cannot_name_just_any_function(searched, pictures, tmp_path, monkeypatch, source, cause):
    monkeypatch.chdir(tmp_path)
    file = Path(source).resolve() if cause == "installed library" else source.format(tmp_path)
    study = pointing(searched, tmp_path / "study", pictures, f"{file}:load")
    for folder in (tmp_path, study.folder):
        (folder / "data.py").write_text("raise SystemExit")
    with pytest.raises(UserError, match=cause):
        restore(study, None, progress=False)
