import pytest

import nas_attn
from nas_attn.study.loading import load_settings, shipped, summary
from nas_attn.study.yaml_reader import read_mapping

STUDIES = [name for name, file in shipped("studies").items() if "task" not in read_mapping(file)]
SHORTENED = {
    "data": {
        "source": "fashion-mnist-sample",
        "image_size": 32,
        "channels": 3,
        "max_train": 10,
        "max_val": 10,
        "max_test": 10,
    },
    "training.epochs": 1,
    "search.trials": 1,
    "confirm.seeds": 0,
    "cluster.runner": "local",
}


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    """On networks this large, checking the fast path would take longer than the shortened runs."""
    monkeypatch.setattr("nas_attn.training.check.faulty_parts", lambda trainer: {})


@pytest.mark.parametrize("name", STUDIES)
def test_a_shipped_study_passes_plan_and_a_shortened_run(name, tmp_path):
    assert not summary(shipped("studies")[name]).startswith("model")
    # Planning prices every backbone of the space, so one is enough for the run.
    fewer = {f"space.backbone.{knob}": values[-1:] for knob, values in load_settings(name).space.backbone.items()}
    assert "Expected time" in nas_attn.plan(name, SHORTENED, progress=False)
    assert (
        nas_attn.search(name, tmp_path, SHORTENED | fewer, progress=False).runs()["status"].tolist() == ["complete"] * 2
    )


@pytest.mark.parametrize("space", ["everything", "m3att"])
def test_the_spaces_that_no_study_uses_run(space, tiny, tmp_path):
    study = nas_attn.search(tiny | {"space": space}, tmp_path, {"confirm.seeds": 0}, progress=False)
    assert set(study.runs()["status"]) == {"complete"}
    assert study.results()["architecture"].ne("plain").any()


# The studies across detectors are rehearsed beside those detectors.
@pytest.mark.parametrize("name", ["m3att-kernels", "m3att-types"])
def test_a_shipped_detection_study_passes_plan_and_a_shortened_run(name, shared, tmp_path):
    few = {"source": shared / "data/bccd", "image_size": 64, "max_train": 8, "max_val": 8, "max_test": 8}
    narrow = SHORTENED | {"data": few, "model.width": 0.25, "model.depth": 0.1}
    assert "Expected time" in nas_attn.plan(name, narrow, progress=False)
    study = nas_attn.search(name, tmp_path, narrow, progress=False)
    assert study.runs()["status"].tolist() == ["complete"] * 2
