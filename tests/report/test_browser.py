"""The page's panels in a browser, in each state that a study can be in."""

import json

import torch
from playwright.sync_api import expect

from nas_attn.driver.commands import search
from nas_attn.study.loading import load_settings
from nas_attn.tasks.classification.insight import thumbnail
from tests.report.made_up import MadeUp, add_landscape, usual
from tests.report.reader import FRONT, drawn, point_at, saved_rows


def test_a_studys_text_stays_text(show, tmp_path):
    text = '</script><script>window.ran=1</script><img src=x><a href="x.html">a_b%</a>'
    overrides = {"name": text, "references": [{"name": text, "accuracy": 93, "params": 1e6}]}
    made = usual(tmp_path / "<b>s", overrides, classes=[text, text], notes=[text])
    made.network("odd", 500_000, text, label=text).run("odd", 80.0, device=text).run("odd", status="failed", error=text)
    example = {"image": thumbnail(torch.zeros(4, 4, 1)), "label": 0, "guess": 1, "confidence": 1, "heat": [[0, 100]]}
    insights = {
        "se": {"examples": [example], "gates": [{"slot": text, "gate": 0, "output": None}], "error": text},
        "plain": {"examples": [example | {"image": 'x" onerror="window.ran=1'}]},
    }
    (made.folder / "insights").mkdir()
    for name, insight in insights.items():
        (made.folder / f"insights/{name}.json").write_text(json.dumps(insight))
    add_landscape(made)
    page = show(made.open())
    position = point_at(page, 500_000, 80)
    expect(page.locator(".tip:visible")).to_contain_text(text)
    page.mouse.click(*position)
    for place in (".eyebrow", "[data-part=name]", ".module", ".gallery", ".gates", ".notice"):
        expect(page.locator(place).first).to_contain_text(text)
    assert text.replace(" ", "") in page.text_content("[data-plot=front]").replace(" ", "")  # on several lines
    expect(page.locator("[data-panel=gradcam]")).to_contain_text("insights/plain.json is damaged")
    expect(page.locator(".gates .tag")).to_have_text("constant")
    expect(page.locator("[data-panel=landscape] .conclusion")).to_contain_text("89% of the area for “se(")
    scales = "nodes => nodes.map(({data, layout}) => [data.length, layout.coloraxis.cmin, layout.coloraxis.cmax])"
    assert page.locator("[data-plot=landscape]").evaluate_all(scales) == [[2, 1, 41], [2, 0, 1]] * 2
    assert page.locator("a, img:not([src^='data:image/png'])").count() == 0 and not page.evaluate("window.ran")


def detectors(folder, text):
    made, box = (
        usual(folder, {"task": "detection", "training.metric": "map50"}, classes=["cell", text]),
        {"corners": [0, 0, 0.5, 1], "label": 1, "score": 0.75},
    )
    (made.folder / "insights").mkdir()
    for name, level in (("plain", 40), ("se", 80)):
        curves = [
            {"label": label, "objects": 9, "ap50": height, "ap": 5, "precision": [height] * 101}
            for label, height in enumerate((level, level / 2))
        ]
        scenes = [{"image": "/9j/", "truth": [box], "found": [box] * (level // 40)}]
        (made.folder / f"insights/{name}.json").write_text(json.dumps({"curves": curves, "scenes": scenes}))
    return made


def test_odd_studies_and_detectors_compared_on_a_phone(show, tmp_path):
    text = "'><img src=x.png>"
    failed = MadeUp(tmp_path / "failed").run("plain", status="failed", error="Oops " * 100)
    trained = MadeUp(tmp_path / "trained", command="train", train_on="train+val")
    trained.run("plain", phase="train", test_accuracy=70.0, curve=[(1.0, None)])
    made = [failed, MadeUp(tmp_path / "one").run("plain", 90.0), trained, MadeUp(tmp_path / "empty")]
    made += [MadeUp(tmp_path / "two").run("plain", 80.0), detectors(tmp_path / "detectors", text)]
    page = show([each.open() for each in made], width=390)
    expect(page.locator("#comparison .conclusion")).to_contain_text("scored split")
    plots = page.locator("[data-plot=fronts]")
    titles = ["Accuracy on validation (%)", "Accuracy on test (%)", "mAP@0.5 on validation (%)"]
    expect(plots.locator(".ytitle")).to_have_text(titles)
    assert plots.evaluate_all("nodes => nodes.map(node => node.data.length)") == [2, 1, 1]
    for index, words in enumerate(["No run has completed", "cannot tell", "Trained the plain", "No run has completed"]):
        page.locator("nav button").nth(index).click()
        expect(page.locator("article[data-ready]:visible h1")).to_contain_text(words)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.mouse.click(*point_at(page, 100_000, 70, "fronts", index=1))
    expect(page.locator("article:visible [data-plot=front] .ytitle")).to_have_text("Accuracy on test (%)")

    page.locator("nav button").last.click()
    page.wait_for_selector("article[data-ready]:visible")
    panel = page.locator("[data-panel=detections]")
    plot, heights = panel.locator("[data-plot=precision]"), "node => node.data.map(trace => trace.y[50])"
    assert plot.evaluate(heights) == [30, 60]
    panel.locator("select").select_option(label=text)
    assert plot.evaluate(heights) == [20, 40]
    expect(panel.locator("tr", has_text="cell")).to_have_text("cell 9 40.0 5.0 80.0 5.0", use_inner_text=True)
    expect(panel.locator(".conclusion")).to_contain_text("finds “cell” best, with an average precision (AP) of 80.0%")
    expect(panel.locator(".scenes b")).to_have_text([text, *[f"{text} 0.75"] * 3])


def test_a_crowd_is_thinned_until_zoomed_and_its_table_has_pages(show, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    made = MadeUp(tmp_path / "s").run("plain", 99.0)
    for number in range(9999):
        made.network(f"n{number}", 200_000 + 10 * number, "se").run(f"n{number}", 80 + number % 50 / 100)
    page = show(made.open())
    assert 0 < len(drawn(page, "searched")) < 100
    page.evaluate(f"Plotly.relayout({FRONT}, {{'xaxis.range': [Math.log10(199999), Math.log10(204995)]}})")
    page.wait_for_timeout(100)
    assert len(drawn(page, "searched")) == 500
    page.get_by_role("button", name="Next").click()
    expect(page.locator("[data-part=range]")).to_have_text("21–40 of 10000")
    page.fill("[data-limit=params]", "201k")
    expect(page.locator("[data-part=range]")).to_have_text("1–20 of 102 within your limits")
    assert len(saved_rows(page, page.get_by_role("button", name="Save CSV"))) == 102


def test_a_real_study_shows_its_insights_and_a_file_that_repeats_it(show, tmp_path):
    overrides = {"cluster.runner": "local", "cluster.cpus_per_trial": 1, "training.epochs": 1, "confirm.seeds": 2}
    overrides |= {"data.max_train": 200, "data.max_val": 50, "data.max_test": 50, "search.trials": 0}
    overrides |= {"candidates": [{"name": "Mine", "attention": {"stage1.block1.pre_add": "se", "stem": "eca"}}]}
    study = search("quickstart", tmp_path / "s", overrides, progress=False)
    page = show(study)
    expect(page.locator(".gallery canvas")).to_have_count(12)
    assert page.evaluate("document.querySelector('.gallery canvas').getContext('2d').getImageData(9, 9, 1, 1).data[3]")
    assert page.evaluate("[...document.querySelectorAll('.gallery img')].every(image => image.naturalWidth === 28)")
    expect(page.locator(".gates")).to_contain_text("se at stage1.block1.pre_add")
    page.locator("[data-panel=table]").get_by_role("button", name="Mine").click()
    expect(page.locator("[data-panel=pairs] .conclusion")).to_contain_text("“Mine”")
    assert page.locator("section:not(:has(.conclusion))").count() == 0
    expect(page.locator(".diagram li", has_text="stem").locator(".module")).to_contain_text("eca")

    (tmp_path / "study.yaml").write_text(page.text_content("[data-file='study.yaml']"), encoding="utf-8")
    again = load_settings(tmp_path / "study.yaml").model_dump(mode="json")
    assert again | {"cluster": None} == study.history.study.settings.model_dump(mode="json") | {"cluster": None}
