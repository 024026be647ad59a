import base64
import io
import re
from xml.etree import ElementTree

import pytest
from PIL import Image

from nas_attn.cli.main import app
from nas_attn.errors import UserError
from nas_attn.figures import writer
from nas_attn.figures.fronts import fronts
from nas_attn.figures.intervals import gains
from nas_attn.figures.paper import Paper
from nas_attn.report.page import write_report
from nas_attn.report.view import View
from tests.report.made_up import MadeUp, add_file, add_landscape, usual

NAME = r"_$\alpha$ <b>&"
SVG = "{http://www.w3.org/2000/svg}"


def with_pictures(folder):
    references = [{"name": "A paper", "accuracy": 93, "params": "1M"}]
    overrides = {"references": references, "data.root": "/home/someone/ward"}
    made, png = usual(folder, overrides, named={NAME: "se"}), io.BytesIO()
    Image.new("L", (4, 4)).save(png, "PNG")
    example = {"image": base64.b64encode(png.getvalue()).decode(), "label": 0, "guess": 1, "confidence": 1}
    predictions = {"labels": [0] * 37 + [1], "guesses": [0] * 38, "confidences": [1] * 38, "auroc": [50, 50]}
    add_file(made, "insights/se.json", {"examples": [example | {"heat": [[0, 100]]}] * 6, "predictions": predictions})
    add_landscape(made)
    return made


def texts(path):
    return ["".join(each.itertext()) for each in ElementTree.parse(path).iter(f"{SVG}text")]


def test_the_command_writes_each_figure_with_its_text(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(writer, "_METADATA", {"svg": {}})  # one format takes half the time
    made, out = with_pictures(tmp_path / "s"), tmp_path / "figures"
    app(["figures", str(made.folder), "--out", str(out)], standalone_mode=False)
    expected = {
        "front-params": f"1: {NAME}", "front-macs": "MACs", "efficiency": "2: A paper", "gains": f"{NAME} (4 seeds)",
        "effects": "+2.00 (+1.00, +3.00)", "effects-by-stage": "−1.50", "effects-of-knobs": "se reduction = 4",
        "network": "reduction 4", "landscape-loss": "2: min-max scaled", "landscape-error": "Top-1 error (%)",
        "confusion": "37", "gradcam": "wrong",
    }  # fmt: skip
    assert {path.stem for path in out.glob("*.svg")} == set(expected) and caplog.text == ""
    for name, words in expected.items():
        svg = out / f"{name}.svg"
        assert words in texts(svg) and f"\n{name}: " in "\n" + (out / "captions.txt").read_text("utf-8")
        assert float(ElementTree.parse(svg).getroot().get("width")[:-2]) == pytest.approx(89 / 25.4 * 72)
        assert "/home" not in svg.read_text("utf-8") and str(tmp_path) not in svg.read_text("utf-8")


def test_figures_show_the_numbers_of_the_tables(tmp_path):
    view = View(usual(tmp_path / "s").open())
    by_params, by_macs, _ = (each.figure.axes[0] for each in fronts(view, Paper(3.5)))
    assert by_params.lines[0].get_xydata().tolist() == [[60_000, 85], [100_000, 90], [104_000, 92]]
    assert by_macs.lines[0].get_ydata().tolist() == [90, 92]
    (drawing,) = gains(view, Paper(3.5))
    row = view.study.results().set_index("id").loc["se"]
    assert drawing.figure.axes[0].lines[0].get_xdata().tolist() == [row.gain_low, row.gain_high]


def test_a_tasks_own_figures_and_leaving_out_the_images(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "FIGURES", [])
    written = writer.write_figures(with_pictures(tmp_path / "s").folder, tmp_path / "out", images=False, width=120)
    assert [path.name for path in written] == ["confusion.svg", "confusion.pdf", "captions.txt"]
    pdf = written[1].read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) == pytest.approx(120 / 25.4 * 72)
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf

    made = usual(tmp_path / "d", {"task": "detection", "training.metric": "map50"}, named={NAME: "se"})
    curve = {"label": 0, "objects": 9, "ap50": 40, "ap": 5, "precision": [40] * 101}
    add_file(made, "insights/se.json", {"curves": [curve]})
    writer.write_figures(made.folder, tmp_path / "out")
    assert NAME in texts(tmp_path / "out/precision-recall.svg") and not (tmp_path / "out/confusion.svg").exists()


def test_mistakes_are_refused_and_lose_nothing(tmp_path):
    study, mine = usual(tmp_path / "s").open(), tmp_path / "paper/fig.pdf"
    mine.parent.mkdir()
    mine.write_text("mine")
    for arguments, message in [
        ((study, mine.parent), "was not written by this command"),
        ((study, mine), "names a folder"),
        ((study, tmp_path / "new", True, 3.5), "in millimetres"),
        ((MadeUp(tmp_path / "empty").open(), tmp_path / "new"), "no run has completed"),
    ]:
        with pytest.raises(UserError, match=message):
            writer.write_figures(*arguments)
    with pytest.raises(UserError, match="nas-attn figures"):
        write_report(study, tmp_path / "new.PDF")
    assert mine.read_text() == "mine" and not list(tmp_path.glob("new*"))
