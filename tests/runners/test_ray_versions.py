"""Which versions of Ray a search starts by itself. `make test-old-ray` runs the real old ones."""

import tomllib
from pathlib import Path
from unittest.mock import Mock

import pytest
import ray

import nas_attn
from nas_attn.errors import UserError
from nas_attn.runners.connecting import NEWEST_PRIVATE_RAY, OLDEST_PRIVATE_RAY, private_ray

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def no_ray(monkeypatch):
    monkeypatch.setattr(ray, "init", Mock(side_effect=AssertionError("Ray was started")))


@pytest.mark.parametrize(
    ("version", "risk"),
    [("2.49.0", "any user"), ("2.53.9", "any user"), ("2.62.0", "network"), ("3.0.0.dev0", "network")],
)
def test_a_ray_that_may_not_be_private_is_not_started(monkeypatch, version, risk):
    monkeypatch.setattr(ray, "__version__", version)
    with pytest.raises(UserError, match=rf"Ray {version} .*{risk}.*pip install.*cluster\.address"), private_ray(1, 0):
        pass


def test_the_way_round_that_a_refused_search_names_works(monkeypatch, tiny, tmp_path):
    monkeypatch.setattr(ray, "__version__", "2.49.0")
    tiny |= {"cluster": {}, "search": {"trials": 0}}
    with pytest.raises(UserError, match=r"cluster\.runner=local"):
        nas_attn.search(tiny, tmp_path / "out", progress=False)
    study = nas_attn.search(tiny, tmp_path / "out", {"cluster.runner": "local"}, progress=False)
    assert set(study.runs()["status"]) == {"complete"}


def test_the_extra_installs_and_the_makefile_tests_the_versions_that_start():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    oldest, (major, minor) = ".".join(map(str, OLDEST_PRIVATE_RAY)), NEWEST_PRIVATE_RAY
    assert extras["local"] == [f"ray[tune]>={oldest},<{major}.{minor + 1}"]
    assert f"PYTHONPATH=$(OLD_RAY)/{oldest}.0:" in (ROOT / "Makefile").read_text()
