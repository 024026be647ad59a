"""What a reader does on the page, and what they then see."""

import csv
import io

FRONT = "document.querySelector('[data-plot=front]')"


def point_at(page, x, y, plot="front", index=0):
    """Move the mouse to these data, by Plotly's own scales."""
    node = page.locator(f"[data-plot={plot}]").nth(index)
    node.scroll_into_view_if_needed()
    place = """(node, [x, y]) => {
        const {xaxis, yaxis} = node._fullLayout, {left, top} = node.getBoundingClientRect();
        return [left + xaxis._offset + xaxis.d2p(x), top + yaxis._offset + yaxis.d2p(y)];
    }"""
    position = node.evaluate(place, [x, y])
    page.mouse.move(*position)
    return position


def drawn(page, series):
    """The ids of a series' networks that lie within the front's axes."""
    ids = """(node, name) => node.data.filter(trace => trace.name === name).flatMap(trace => trace.customdata.filter(
        (_, at) => [[Math.log10(trace.x[at]), node.layout.xaxis.range], [trace.y[at], node.layout.yaxis.range]]
            .every(([value, [low, high]]) => low <= value && value <= high)))"""
    return page.locator("[data-plot=front]").evaluate(ids, series)


def saved(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.path().read_text(encoding="utf-8")


def saved_rows(page, button):
    return list(csv.DictReader(io.StringIO(saved(page, button))))
