import csv
import io
import json
import re

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from nas_attn.errors import UserError
from nas_attn.report.formats import FORMS, render
from tests.report.made_up import MadeUp, usual


def labelled(folder, label):
    return MadeUp(folder / "s").network("x", 5000, "se", label=label).run("x", 80.0).open()


def test_json_is_a_list_of_objects_with_exact_numbers_and_nulls(tmp_path):
    study = usual(tmp_path / "s").open()
    rows = {row["id"]: row for row in json.loads(render(study, "json"))}
    assert rows["se"]["gain_low"] == study.results()["gain_low"][0] and rows["se"]["on_front"] is True
    assert rows["se"]["seeds"] == 4 and rows["bam"]["accuracy"] is None and rows["bam"]["status"] == "failed"
    assert len(json.loads(render(study, "json", runs=True))) == 16


@pytest.mark.parametrize("label", ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t=1", "\r=1", "007", "1e5"])
def test_csv_text_stays_text(tmp_path, label):
    (row,) = csv.DictReader(io.StringIO(render(labelled(tmp_path, label), "csv")))
    assert row["architecture"].startswith("'") and row["architecture"].endswith(label.strip())


def test_csv_is_safe_where_semicolons_split_cells(tmp_path):
    assert ";'=1+1" in render(labelled(tmp_path, "a;=1+1"), "csv")


def test_csv_numbers_and_ordinary_labels_are_untouched(tmp_path):
    made = MadeUp(tmp_path / "s").network("se", 104_000, "se", label="se pre_add@1,2; width=0.5")
    table = pd.read_csv(io.StringIO(render(made.confirm(plain=[90, 90], se=[88, 88]).open(), "csv")), index_col="id")
    assert table.loc["se", "gain"] == -2 and table.loc["se", "architecture"] == "se pre_add@1,2; width=0.5"


def test_the_papers_form(tmp_path):
    study = usual(tmp_path / "s").open()
    head, _, *lines = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in render(study, "markdown").split("\n")
    )
    best, plain, other, *_, last = (dict(zip(head, line, strict=True)) for line in lines)
    assert [best[key] for key in ("Params", "MACs", "Test accuracy (%)", "E")] == [
        "104k",
        "3.12M",
        "92.00 ± 0.08",
        "884.6",
    ]
    assert best["Δ test (interval)"].startswith("+2.00 (+") and best["Verdict"] == "better"
    assert (plain["Δ val."], other["Δ val."]) == ("", "−3.00")
    assert last["Status"] and "Latency (ms)" not in head
    assert r"92.00 $\pm$ 0.08" in render(study, "latex") and render(study, "latex").isascii()


def test_markdown_text_stays_text(tmp_path):
    label = "<script>*a*</script> | [x](y) `z` a_b% \\ &amp; ~~s~~"
    tokens = (
        MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(render(labelled(tmp_path, label), "markdown"))
    )
    pieces = [piece for token in tokens for piece in token.children or []]
    assert {piece.type for piece in pieces} == {"text"} and label in [piece.content for piece in pieces]


def test_latex_text_stays_text(tmp_path):
    row = render(labelled(tmp_path, "[1]a_b% \\input{x} & $#\n\n^~<"), "latex").split("\n")[5]
    expected = r"{[}1{]}a\_b\% \textbackslash{}input\{x\} \& \$\# \textasciicircum{}\textasciitilde{}\textless{}"
    assert re.split(r" & ", row)[0] == expected


def test_a_terminal_gets_no_control_codes(tmp_path):
    assert "\x1b" not in render(labelled(tmp_path, "a\x1b[2Jb"), "table")


@pytest.mark.parametrize("form", FORMS)
def test_a_study_without_runs_gives_an_empty_table(tmp_path, form):
    study = MadeUp(tmp_path / "s").open()
    for runs in (False, True):
        text = render(study, form, runs)
        assert json.loads(text) == [] if form == "json" else "accuracy" in text


def test_an_unknown_format(tmp_path):
    with pytest.raises(UserError, match="Did you mean 'latex'"):
        render(MadeUp(tmp_path / "s").open(), "latx")
