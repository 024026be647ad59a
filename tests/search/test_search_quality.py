import json
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.replay import Replay, Table, summary


@pytest.fixture
def path(tmp_path):
    """Text and numeric choices, with rows and single runs missing."""
    rng = np.random.default_rng(0)
    choices = list(product(["se", "None", "eca"], ["relu", "gelu"], [16, 2, 4, 8]))
    frame = pd.DataFrame(choices, columns=["choice_0", "choice_1", "choice_2"]).assign(params=range(100, 124))
    for run in range(3):
        frame[f"accuracy_{run}"] = 80 + (frame.choice_0 == "se") + 0.2 * rng.normal(size=24)
    frame.loc[[0, 1], "accuracy_2"] = frame.loc[1, "accuracy_1"] = np.nan
    frame.iloc[23, 3:] = frame.iloc[22, 3:]
    frame.drop(index=[5, 6]).to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def test_reading_a_table(path):
    table = Table(path)
    assert [slot.stage for slot in table.slots] == ["choice_0", None, None]
    assert table.slots[0].options[0] == {"type": "none"}
    assert [option["value"] for option in table.slots[2].options] == [2, 4, 8, 16]
    assert len(table.points) == 24 - 2 - 1 - 1  # missing, with one run only, and a copy of another


def test_no_run_is_served_twice_or_scored_once_served(path):
    table = Table(path)
    for row, recorded in enumerate(table.runs):
        replay, point, runs = Replay(table, 0), tuple(table.points[row]), set(recorded[np.isfinite(recorded)])
        served = {replay.serve(point) for _ in range(len(runs) - 1)}
        with pytest.raises(RuntimeError):
            replay.serve(point)
        (unseen,) = runs - served
        before = replay.regret(np.array([row]), np.zeros(1))
        replay.runs[row, replay.runs[row] != unseen] += 5
        assert replay.regret(np.array([row]), np.zeros(1)) == before


def test_knowing_the_truth_has_no_regret(path):
    table = Table(path)
    replay, rows = Replay(table, 0), np.arange(len(table.points))
    seen = np.array([replay.serve(tuple(point)) for point in table.points])
    assert replay.regret(rows, np.nanmean(replay.runs[:, 1:], axis=1)) == pytest.approx(0)
    assert replay.regret(rows, seen) > 0


def test_the_speedup_is_against_the_best_stock_sampler():
    regrets = {"default": [[0.5, 0.3, 0.1]], "tpe": [[0.9, 0.5, 0.3]], "random": [[0.6, 0.6, 0.5]]}
    assert summary([10, 25, 100], regrets).items() >= {"speedup": 4, "best_stock": "tpe"}.items()
    assert summary([10, 25, 100], regrets | {"default": [[0.5, 0.5, 0.4]]})["speedup"] == 0
    lucky = summary([10, 25, 100], regrets | {"default": [[0.2, 0.5, 0.1]]})
    assert (lucky["speedup"], lucky["speedup_sustained"]) == (10, 1)


def test_the_command(path):
    script = Path(__file__).parents[2] / "benchmarks/search_quality.py"
    printed = subprocess.check_output([sys.executable, script, path, "--repeats", "2", "--out", path.parent / "output"])
    result = json.loads(printed.splitlines()[-1])
    assert result["trials"] == 6 and len(result["regret"]) == 6 and "speedup" in result["all_picking_by_model"]
    assert (path.parent / "output" / "search-quality-table.html").exists()
