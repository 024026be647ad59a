"""Using the page: with a mouse, with a keyboard, on a phone and in the dark."""

import re
import shlex
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from nas_attn.analysis.pairs import pairs
from nas_attn.export.choice import Limits, choose
from nas_attn.study.records import Latency
from tests.report.made_up import usual
from tests.report.reader import FRONT, drawn, point_at, saved, saved_rows

LONG = "=My own module, with a name that goes on and on and " + "on_and_" * 12 + "<b>ends</b>"


BUBBLES = {"b": (186_000, 86.1), "a": (200_000, 86.0), "twin": (200_000, 86.0), "c": (212_000, 85.9)}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A named winner and its rival; a luckier network that was never confirmed; and one beyond the constraints."""
    overrides = {"constraints.params": "250k", "references": [{"name": "A paper", "accuracy": 91, "params": "200k"}]}
    made = usual(tmp_path_factory.mktemp("s") / "my study", overrides, named={LONG: "se", "Theirs": "gam"}, rungs=[1])
    made.network("lucky", 120_000, "ese").run("lucky", 93.0).run("lucky", 93.2, seed=1)
    for name, (params, score) in BUBBLES.items():
        made.network(name, params, "gam", label=name).run(name, score)
    made.network("gam", 104_500, "gam", macs=4_000_000).confirm(plain=[90, 90.2, 89.8, 90], gam=[89.9, 90.2, 89.8, 90])
    for name, latency in {"plain": 2.0, "se": 3.0, "eca": 1.0}.items():
        made.ledger.append(Latency(name, latency))
    return made.open()


@pytest.fixture(scope="module")
def page(show_for_all, study):
    """Each test leaves it showing parameters, with no filter and no limit."""
    return show_for_all(study)


def test_a_win_among_failed_and_unfinished_runs(page):
    expect(page.locator("h1")).to_have_text("Found a better network: more accurate than the model as given.")
    expect(page.locator(".terms")).to_contain_text("Model as given Your model, unchanged.")
    for x, y in page.evaluate(f"{FRONT}.data.filter(trace => trace.line?.dash === 'dot').map(({{x, y}}) => [x, y])"):
        assert y[0] / x[0] == pytest.approx(y[-1] / x[-1])
    expect(page.locator("[data-plot=front] .annotation-text[data-unformatted^='E ']")).to_have_count(4)
    progress = page.inner_text("[data-panel=progress]")
    for words in ("1 failed", "1 diverged", "1 stopped", "1 unfinished", "loss is not finite", "Early stopping"):
        assert words in progress
    expect(page.locator(".map [data-tone=worse]")).to_contain_text("−2.50 to −0.50")
    expect(page.locator(".map tr", has_text="eca")).to_have_text("eca not tried not tried", use_inner_text=True)

    table = page.locator("[data-panel=table]")
    for first in ("cbam", "eca"):
        page.click("[data-sort=params]")
        expect(table.locator("tbody tr").first).to_contain_text(first)
    table.get_by_role("button", name="Runs", exact=True).first.click()
    table.locator("tr", has_text="shapes differ").locator(".link").click()
    expect(page.locator("[data-part=tags]")).to_contain_text("failed")
    expect(page.locator("[data-part=command]")).to_be_hidden()
    table.get_by_role("button", name="Networks").click()


def test_axes_legend_and_saved_figure(page):
    panel = page.locator("[data-panel=front]")
    for cost, front in {"MACs": ["plain", "se", "lucky"], "Latency (ms)": ["eca", "plain", "se"]}.items():
        panel.get_by_role("button", name=cost).click()
        whole = page.evaluate(f"{FRONT}.layout.xaxis.range")
        panel.get_by_role("button", name="Zoom in").first.click()
        assert page.evaluate(f"{FRONT}.layout.xaxis.range") != whole
        panel.get_by_role("button", name="Reset axes").first.click()
        assert page.evaluate(f"{FRONT}.layout.xaxis.range") == whole
        assert drawn(page, "Pareto front") == front
    page.locator("[data-plot=front] .nsewdrag").scroll_into_view_if_needed()
    point_at(page, 1.8, 89)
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


def test_the_pick_stands_out_and_any_network_can_be_selected(page, study):
    panel, rows = page.locator("[data-panel=front]"), page.locator("[data-panel=table] tbody tr")
    assert drawn(page, "recommended") == ["se"]
    expect(rows.first).to_have_class("recommended")
    expect(rows.first).to_contain_text(LONG)
    expect(panel.locator(".conclusion")).to_contain_text(
        re.compile(r"92\.00%, and 1 network looks.*1 had no retraining")
    )
    expect(page.locator(".tiles div", has_text="as plotted")).to_contain_text("92.00%")

    page.mouse.click(*point_at(page, 120_000, 93.1))
    expect(panel.locator(".selection")).to_contain_text("93.10% (95% interval 91.83 to 94.37). It was not retrained")
    expect(page.locator("tr[aria-current=true]")).to_contain_text("ese(")
    expect(page.locator(".diagram li", has_text="stage 2").locator(".module")).to_have_text("esereduction 4")
    assert page.evaluate("document.querySelector('[data-plot=score]').data.at(-2).y") == [84, 91, 93]
    panel.get_by_role("button", name="Parameters").click()
    assert drawn(page, "selected") == ["lucky"]
    words = shlex.split(page.inner_text("[data-part=command]"))
    assert words[:4] == ["nas-attn", "export", "my study", "--pick"]
    assert [each.row["id"] for each in choose(study, words[4], Limits())] == ["lucky"]


def test_each_of_several_overlapping_bubbles_can_be_clicked(page):
    for name, (params, score) in BUBBLES.items():
        page.mouse.click(*point_at(page, score / params * 1e6, score, "efficiency"))
        expect(page.locator("[data-part=name]")).to_have_text(name)


def test_filters_and_limits_narrow_the_plot_the_table_and_its_csv(page):
    rows, within = page.locator("[data-panel=table] tbody tr"), page.locator("[data-part=within]")

    def on_show():
        return saved_rows(page, page.get_by_role("button", name="Save CSV"))

    for words, count in {"SE": 1, "se ese": 0, "reduction=4 front": 3, "luck": 1, "sear": 10, "": 14}.items():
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
    page.locator("[data-limit]").evaluate_all("inputs => inputs.forEach(input => input.value = '')")
    page.dispatch_event("[data-limit=params]", "input")
    expect(rows).to_have_count(14)


def test_any_two_confirmed_networks_can_be_compared(page, study):
    panel, row = page.locator("[data-panel=pairs]"), pairs(study).set_index(["id", "against_id"]).loc["se", "gam"]
    figures = f"{row.gain:+.2f} ({row.gain_low:+.2f} to {row.gain_high:+.2f})"
    expect(panel).to_contain_text(f"“{LONG}” is better than “Theirs”. The difference in accuracy is {figures}")
    panel.locator("select").first.select_option(label="plain")
    expect(panel).to_contain_text("“plain” and “Theirs” differ by too little to matter")
    assert len(saved_rows(page, panel.get_by_role("button"))) == 6
    expect(page.locator("[data-plot=front] .annotation-text", has_text="Theirs")).to_have_count(1)


def test_a_dark_phone_with_a_keyboard_alone(page):
    page.set_viewport_size({"width": 360, "height": 800})
    page.emulate_media(color_scheme="dark")
    expect(page.locator("[data-plot=front] .main-svg").first).to_have_attribute("width", re.compile(r"^3\d\d"))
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
    page.focus("summary")
    for _ in range(controls.count() + 5):
        page.keyboard.press("Tab")
    assert controls.evaluate_all("nodes => nodes.filter(node => !('reached' in node.dataset)).length") == 0
    page.locator("[data-network=se]").first.press("Enter")
    expect(page.locator("[data-panel=network]")).to_be_focused()
    page.focus("[data-plot=front]")
    page.keyboard.press("ArrowRight")
    assert drawn(page, "selected") == ["gam"]
    page.set_viewport_size({"width": 1280, "height": 800})
