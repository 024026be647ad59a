"""A network as a diagram: a row for each block, from the input at the top to the head."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from nas_attn.figures.paper import Drawing, Paper
from nas_attn.report.conclusions import knob_value
from nas_attn.report.diagram import Stage, Step, outline
from nas_attn.report.view import View

Chip = tuple[tuple[str, ...], bool]
"""The lines of a box, and whether it is an attention module."""
Row = tuple[str, list[Chip]]
_EDGE, _GAP, _ROW_TITLE = 0.06, 0.13, 0.62


def networks(view: View, paper: Paper) -> Iterator[Drawing]:
    """The recommended network first, then the other finalists."""
    rows = {row["id"]: row for row in filter(None, [view.pick, *view.finalists])}
    for number, row in enumerate(rows.values(), start=1):
        record = view.history.architectures[row["id"]]
        stages = _filled(outline(view.history.backbones[record.plain_id].sites), record.attention)
        caption = f"{row['label']}{', the recommended network' * row['recommended']}. Dark boxes are attention modules."
        yield Drawing("network" if number == 1 else f"network-{number}", _diagram(row["label"], stages, paper), caption)


def _filled(stages: list[Stage], attention: dict[str, dict[str, Any]]) -> list[tuple[str, list[Row]]]:
    """Each stage's heading and rows. Neighbouring blocks that are alike share a row."""

    def chips(steps: list[Step]) -> list[Chip]:
        shown = [step for step in steps if step["site"] is None or step["site"] in attention]
        return [
            ((step["layers"],), False) if step["layers"] else _module(attention[str(step["site"])], step["caption"])
            for step in shown
        ]

    filled = []
    for stage in stages:
        rows: list[Row] = []
        for content, alike in groupby(stage["blocks"], key=lambda block: chips(block["steps"])):
            first, *others = (block["title"] for block in alike)
            rows.append((f"{first}–{others[-1].split()[-1]}" if others else first, content))
        rows += [("", [chip]) for chip in chips(stage["steps"])]
        filled.append((f"{stage['title']}  ({stage['shape']})", rows))
    parts = [part for stage in stages for part in (stage, *stage["blocks"])]
    known = {step["site"] for part in parts for step in part["steps"]}
    elsewhere: list[Row] = [("", [_module(spec, f"at {at}")]) for at, spec in attention.items() if at not in known]
    return [*filled, ("head", []), *([("at named modules", elsewhere)] if elsewhere else [])]


def _module(spec: dict[str, Any], caption: str | None) -> Chip:
    knobs = (f"{knob} {knob_value(value)}" for knob, value in spec.items() if knob != "type")
    return (str(spec["type"]), *knobs, *filter(None, [caption])), True


def _diagram(title: str, stages: list[tuple[str, list[Row]]], paper: Paper) -> Figure:
    figure = Figure()
    axes, title = figure.add_axes((0, 0, 1, 1)), paper.wrap(title, 0.85)
    axes.text(_EDGE, _EDGE, title, va="top", weight="bold")
    top = paper.height(title) + 2 * _EDGE
    for index, (heading, rows) in enumerate(stages):
        if index and stages[index - 1][0] != "head":
            _arrow(axes, (paper.width / 2, top - _GAP), (paper.width / 2, top))
        axes.text(2 * _EDGE, top + _EDGE, heading := paper.wrap(heading), va="top")
        bottom = top + paper.height(heading) + 1.5 * _EDGE
        for row in rows:
            bottom += _draw_row(axes, row, bottom, paper) + _EDGE
        axes.add_patch(Rectangle((_EDGE, top), paper.width - 2 * _EDGE, bottom - top, fill=False, linewidth=0.6))
        top = bottom + _GAP
    axes.set(xlim=(0, paper.width), ylim=(top, 0))
    axes.set_axis_off()
    figure.set_size_inches(paper.width, top)
    return figure


def _draw_row(axes: Axes, row: Row, top: float, paper: Paper) -> float:
    """Returns its height."""
    (title, chips), left = row, 2 * _EDGE + _ROW_TITLE
    shares = [2 if is_module else 1 for _, is_module in chips]
    unit = (paper.width - left - 2 * _EDGE - _GAP * (len(chips) - 1)) / sum(shares)
    texts = [
        "\n".join(paper.wrap(line, share * unit / paper.width) if is_module else line for line in lines)
        for (lines, is_module), share in zip(chips, shares, strict=True)
    ]
    height = max(map(paper.height, texts)) + _EDGE
    middle = top + height / 2
    axes.text(2 * _EDGE, middle, title, va="center", color="0.3")
    for index, ((_, is_module), text, share) in enumerate(zip(chips, texts, shares, strict=True)):
        if index:
            _arrow(axes, (left - _GAP, middle), (left, middle))
        fill, ink = ("#005a8c", "white") if is_module else ("0.9", "black")
        axes.add_patch(Rectangle((left, top), share * unit, height, facecolor=fill))
        axes.text(left + share * unit / 2, middle, text, ha="center", va="center", color=ink)
        left += share * unit + _GAP
    return height


def _arrow(axes: Axes, start: tuple[float, float], end: tuple[float, float]) -> None:
    axes.annotate("", end, start, arrowprops={"arrowstyle": "->", "linewidth": 0.6, "shrinkA": 0, "shrinkB": 0})
