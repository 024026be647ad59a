"""Using the page: with a mouse, with a keyboard, on a phone and in the dark."""

import re
import shlex
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from nas_attn.analysis.pairs import pairs
from nas_attn.export.choice import Limits, choose
from nas_attn.study.records import Latency
from tests.report.made_up import MadeUp, usual
from tests.report.reader import FRONT, drawn, point_at, saved, saved_rows

LONG = "=My own module, with a name that goes on and on and " + "on_and_" * 12 + "<b>ends</b>"


@pytest.fixture
def study(tmp_path):
    """A named winner; a luckier network that was never confirmed; and one beyond the constraints."""
    overrides = {"constraints.params": "250k", "references": [{"name": "A paper", "accuracy": 91, "params": "200k"}]}
    made = usual(tmp_path / "my study", overrides, named={LONG: "se"})
    made.network("lucky", 120_000, "ese").run("lucky", 93.0).run("lucky", 93.2, seed=1)
    for name, latency in {"plain": 2.0, "se": 3.0, "eca": 1.0}.items():
        made.ledger.append(Latency(name, latency))
    return made.open()


def test_axes_legend_and_saved_figure(show, study):
    page = show(study)
    panel = page.locator("[data-panel=front]")
    for cost, front in {"MACs": ["plain", "se", "lucky"], "Latency (ms)": ["eca", "plain", "se"]}.items():
        panel.get_by_role("button", name=cost).click()
        whole = page.evaluate(f"{FRONT}.layout.xaxis.range")
        panel.get_by_role("button", name="Zoom in").first.click()
        assert page.evaluate(f"{FRONT}.layout.xaxis.range") != whole
        panel.get_by_role("button", name="Reset axes").first.click()
        assert page.evaluate(f"{FRONT}.layout.xaxis.range") == whole
        assert drawn(page, "Pareto front") == front
    page.mouse.move(*point_at(page, 1.8, 89))
    page.mouse.down()
    point_at(page, 2.2, 91)
    page.mouse.up()
    expect(page.locator("[data-plot=front] .annotation-text", has_text="Recommended")).to_have_count(0)
    assert drawn(page, "Pareto front") == ["plain"]
    page.mouse.dblclick(*point_at(page, 1.9, 89.5))
    expect(page.locator("[data-plot=front] .annotation-text", has_text="Recommended")).to_have_count(1)

    panel.get_by_role("button", name="Parameters").click()
    assert drawn(page, "over a limit") == ["cbam"] and len(drawn(page, "constraint")) == 2
    for shown in ([], ["plain"]):
        panel.locator(".legend").get_by_role("button", name="plain backbone").click()
        assert drawn(page, "plain backbone") == shown

    svg = ElementTree.fromstring(saved(page, panel.get_by_role("button", name="Save SVG").first))
    text = "".join(svg.itertext()).replace(" ", "")
    for words in ("quickstart", "Accuracy on validation", "plain backbone", "recommended", "A paper", f"1: {LONG}"):
        assert words.replace(" ", "") in text


def test_the_pick_stands_out_and_any_network_can_be_selected(show, study):
    page = show(study)
    panel, rows = page.locator("[data-panel=front]"), page.locator("[data-panel=table] tbody tr")
    assert drawn(page, "recommended") == ["se"]
    expect(rows.first).to_have_class("recommended")
    expect(rows.first).to_contain_text(LONG)
    expect(panel.locator(".conclusion")).to_contain_text(re.compile(r"92\.00%, and 1 network looks.*not confirmed"))
    expect(page.locator(".tiles div", has_text="as plotted")).to_contain_text("92.00%")

    page.mouse.click(*point_at(page, 120_000, 93.1))
    expect(panel.locator(".selection")).to_contain_text("93.10% (95% interval 91.83 to 94.37). It was not retrained")
    expect(page.locator("tr[aria-current=true]")).to_contain_text("ese(")
    panel.get_by_role("button", name="MACs").click()
    assert drawn(page, "selected") == ["lucky"]
    words = shlex.split(page.inner_text("[data-part=command]"))
    assert words[:4] == ["nas-attn", "export", "my study", "--pick"]
    assert [each.row["id"] for each in choose(study, words[4], Limits())] == ["lucky"]


def test_each_of_several_overlapping_bubbles_can_be_clicked(show, tmp_path):
    made = MadeUp(tmp_path / "s").run("plain", 50.0)
    places = {"a": (1_000_000, 90.0), "b": (930_000, 90.5), "c": (1_060_000, 89.5), "twin": (1_000_000, 90.0)}
    for name, (params, score) in places.items():
        made.network(name, params, "se", label=name).run(name, score)
    page = show(made.open())
    for name in ("b", "a", "twin", "c"):
        params, score = places[name]
        page.mouse.click(*point_at(page, score / params * 1e6, score, "efficiency"))
        expect(page.locator("[data-part=name]")).to_have_text(name)


def test_filters_and_limits_narrow_the_plot_the_table_and_its_csv(show, study):
    page = show(study)
    rows, within = page.locator("[data-panel=table] tbody tr"), page.locator("[data-part=within]")

    def on_show():
        return saved_rows(page, page.get_by_role("button", name="Save CSV"))

    for words, count in {"SE": 1, "se ese": 0, "reduction=4 front": 3, "luck": 1, "sear": 6, "": 9}.items():
        page.get_by_label("Filter").fill(words)
        expect(rows).to_have_count(count)
    first = on_show()[0]
    assert (first["id"], first["name"], float(first["gain"])) == ("se", f"'{LONG}", 2)

    page.fill("[data-limit=params]", "1.2x")
    assert drawn(page, "over a limit") == []
    expect(within.locator(".link")).to_have_text(["ese(reduction=4) pre_add@2", LONG])
    page.fill("[data-limit=macs]", "3.2M")
    assert [row["id"] for row in on_show()] == ["se", "plain"]
    page.fill("[data-limit=latency]", "2ms")
    assert drawn(page, "Pareto front") == ["plain"]
    expect(within.locator(".link")).to_have_text(["plain"])
    page.fill("[data-limit=latency]", "soon")
    expect(within).to_contain_text("“soon” cannot be read")
    expect(rows).to_have_count(2)
    page.fill("[data-limit=params]", "1")
    expect(within).to_contain_text("No network with a score")
    expect(rows).to_have_count(0)


def test_studies_with_different_metrics_get_axes_of_their_own(show, tmp_path):
    metrics = ["accuracy", "macro_f1", "accuracy"]
    made = [MadeUp(tmp_path / str(at), {"training.metric": each}) for at, each in enumerate(metrics)]
    plots = show([each.run("plain", 80.0).open() for each in made]).locator("[data-plot=fronts]")
    expect(plots.locator(".ytitle")).to_have_text(["Accuracy on validation (%)", "macro-F1 on validation (%)"])
    assert plots.evaluate_all("nodes => nodes.map(node => node.data.length)") == [2, 1]


def test_any_two_confirmed_networks_can_be_compared(show, tmp_path):
    made = MadeUp(tmp_path / "s", named={"Mine": "se", "CBAM": "cbam"})
    made.network("se", 101_000, "se").network("cbam", 102_000, "cbam")
    study = made.confirm(plain=[90, 91, 89, 90], se=[93, 94.1, 92, 92.9], cbam=[90.1, 91, 89, 89.9]).open()
    page = show(study)
    panel, row = page.locator("[data-panel=pairs]"), pairs(study).set_index(["id", "against_id"]).loc["se", "cbam"]
    figures = f"+3.00 ({row.gain_low:+.2f} to {row.gain_high:+.2f})"
    expect(panel).to_contain_text(f"“Mine” is better than “CBAM”. The difference in accuracy is {figures}")
    panel.locator("select").first.select_option(label="plain")
    expect(panel).to_contain_text("“plain” and “CBAM” differ by too little to matter")
    assert len(saved_rows(page, panel.get_by_role("button"))) == 6
    expect(page.locator("[data-plot=front] .annotation-text", has_text="CBAM")).to_have_count(1)


def test_a_dark_phone_with_a_keyboard_alone(show, study):
    page = show(study, width=360, scheme="dark")
    cut = """[...document.querySelectorAll('main *:not(.plot, .plot *, .scroll)')].filter(node =>
        (node.scrollWidth > node.clientWidth + 1 && getComputedStyle(node).overflowX === 'hidden') ||
        (!node.closest('.scroll') && node.getBoundingClientRect().right > innerWidth)).map(node => node.outerHTML)"""
    assert page.evaluate(cut) == []
    outside = f"""[...{FRONT}.querySelectorAll('.annotation-text')].map(node => node.getBoundingClientRect())
        .filter(box => box.left < 0 || box.right > {FRONT}.getBoundingClientRect().right).length"""
    assert page.evaluate(outside) == 0

    def lightness(selector, style):
        colour = page.locator(selector).first.evaluate(f"node => getComputedStyle(node).{style}")
        return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3

    assert lightness("section", "backgroundColor") < 50
    assert min(lightness("h1", "color"), lightness(".xtick text", "fill"), lightness(".link", "color")) > 150

    controls = page.locator("main :is(button:enabled, input, select, summary, [data-plot=front], .scroll):visible")
    controls.evaluate_all("nodes => nodes.forEach(node => node.onfocus = () => node.dataset.reached = '')")
    for _ in range(controls.count() + 5):
        page.keyboard.press("Tab")
    assert controls.evaluate_all("nodes => nodes.filter(node => !('reached' in node.dataset)).length") == 0
    page.focus("[data-plot=front]")
    page.keyboard.press("ArrowRight")
    assert drawn(page, "selected") == ["lucky"]
