import math

import numpy as np
import pytest
from scipy import stats

import nas_attn
from nas_attn.analysis.pairs import pairs
from nas_attn.report.formats import render
from nas_attn.study.loading import load_settings
from nas_attn.study.records import Finalist, Look, RoundRecord
from tests.report.made_up import MadeUp


def with_networks(folder, *names):
    made = MadeUp(folder)
    for name in names:
        made.network(name, 101_000, name)
    return made


def test_an_interval_is_paired_and_allows_for_every_pair(tmp_path):
    scores = {"plain": [80, 85, 90, 95], "se": [82, 87.5, 91, 97], "eca": [81, 85, 91, 95.5], "cbam": [80, 84, 90, 96]}
    table = pairs(with_networks(tmp_path / "s", "se", "eca", "cbam").confirm(**scores).open())
    assert len(table) == 12 and set(table["comparisons"]) == {6}
    gains, level = np.subtract(scores["se"], scores["eca"]), 1 - 0.05 / 6 / 2
    # Two of the 10,000 test images are always allowed for.
    margin = math.hypot(stats.t.ppf(level, 3) * stats.sem(gains), stats.norm.ppf(level) * 0.01 * 2**0.5)
    ends = table.set_index(["id", "against_id"])[["gain_low", "gain_high"]]
    assert ends.loc["se", "eca"].tolist() == pytest.approx([1.25 - margin, 1.25 + margin])
    assert ends.loc["eca", "se"].tolist() == pytest.approx([-1.25 - margin, -1.25 + margin])


def test_a_pair_ends_at_the_look_where_one_of_them_stopped(tmp_path):
    made = with_networks(tmp_path / "s", "se", "eca")
    finalists = [Finalist(name, "candidate", "plain", "plain", "plain") for name in ("se", "eca")]
    made.ledger.append(RoundRecord(1, finalists, 2, list(range(6)), 0.5, looks=[Look(3, 0.1), Look(6, 0.58)]))
    made.retrain(plain=[90] * 6, se=[80, 80.5, 79.5])
    assert pairs(made.open()).empty
    table = pairs(made.retrain(eca=[91, 92, 90.5, 91, 91, 91]).open()).set_index(["id", "against_id"])
    assert table["seeds"]["eca"].to_dict() == {"se": 3, "plain": 6}
    row = table.loc["se", "plain"]
    assert row.gain_high - row.gain == pytest.approx(stats.t.ppf(1 - 0.1 * 0.05 / 3 / 2, 2) * 0.5 / 3**0.5, rel=1e-3)


def test_networks_of_different_rounds_are_compared_on_the_seeds_they_share(tmp_path):
    made = with_networks(tmp_path / "s", "se", "eca").confirm(plain=[90, 90, 90], se=[92, 92.2, 91.8])
    first = pairs(made.open()).set_index(["id", "against_id"]).loc["se", "plain"]
    table = pairs(made.confirm(plain=[90] * 4, eca=[91, 91, 91, 50]).open()).set_index(["id", "against_id"])
    assert table.loc[("se", "eca"), ["gain", "seeds"]].tolist() == [pytest.approx(1), 3]
    assert table.loc["se", "plain"].gain_low < first.gain_low


def test_a_name_reaches_the_tables_and_renaming_trains_nothing(tiny, tmp_path):
    def named(name):
        candidates = [{"name": name, "attention": {"stage1.block1.pre_add": "se"}}]
        return nas_attn.search(tiny, tmp_path, {"search.trials": 0, "candidates": candidates}, progress=False)

    before, after = named("Mine"), named("Ours")
    assert after.runs().equals(before.runs()) and len(after.history.rounds) == 1
    assert after.results().dropna(subset="name")[["name", "role"]].values.tolist() == [["Ours", "candidate"]]
    assert "| Ours |" in render(after, "markdown") and "Ours" in render(after, "table")


def test_two_candidates_cannot_share_a_name():
    with pytest.raises(nas_attn.UserError, match="two candidates are named 'A'"):
        load_settings("quickstart", {"candidates": [{"name": "A"}, {"name": "A", "attention": {"stem": "se"}}]})
