"""Gains and effects, with their intervals."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from nas_attn.figures.paper import Drawing, Paper
from nas_attn.report.conclusions import effect_name
from nas_attn.report.diagram import stage_title
from nas_attn.report.view import View
from nas_attn.study.records import Effect

Line = tuple[str, float, float, float]
"""A label, a difference and the ends of its interval."""
_FILLED = "A mark is filled if its interval excludes zero."
_LEADS = "These are 95% intervals from the search's model, each on its own, so they are leads and not verdicts."


def gains(view: View, paper: Paper) -> Iterator[Drawing]:
    lines: list[str | Line] = []
    for row in view.finalists:
        if found := view.gains(row):
            lines.append(f"{row['label']} ({row['seeds']} seeds)")
            lines += [(f"against {title}", gain, low, high) for title, gain, low, high in found]
    if lines:
        caption = (
            "Gains on test images over fresh, paired seeds. The intervals allow for the seeds, the choice of images "
            f"and the number of comparisons. {_FILLED}"
        )
        yield Drawing("gains", _forest(lines, f"Gain in {view.metric} on test (points)", paper), caption)


def effects(view: View, paper: Paper) -> Iterator[Drawing]:
    tried = [each for each in view.effects if each.runs]
    groups = {
        "effects": ("each type and stage", ("type", "stage")),
        "effects-of-knobs": ("each position and knob", ("position", "knob", "backbone")),
    }
    for name, (subject, kinds) in groups.items():
        if lines := [(effect_name(each), each.effect, each.low, each.high) for each in tried if each.kind in kinds]:
            caption = f"The effect of {subject}, against the plain backbone. {_LEADS} {_FILLED}"
            yield Drawing(name, _forest(lines, f"Effect on {view.metric} (points)", paper), caption)
    if cells := [each for each in tried if each.kind == "type_stage"]:
        caption = (
            f"The effect of each type in each stage, in points of {view.metric}, with its margin. Bold figures have an "
            f"interval that excludes zero, and empty cells were not tried. {_LEADS}"
        )
        yield Drawing("effects-by-stage", _map(cells, paper), caption)


def _forest(lines: Sequence[str | Line], title: str, paper: Paper) -> Figure:
    """Each label stands above its interval, which leaves the whole column to both. A lone text is a heading."""
    figure = paper.figure(1)
    axes, depth = figure.subplots(), 0.0
    backing = {"facecolor": "white", "linewidth": 0, "pad": 0.5}
    text: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "va": "top", "bbox": backing}
    for line in lines:
        if isinstance(line, str):
            axes.text(0, depth + 0.04, heading := paper.wrap(line, 0.82), weight="bold", **text)
            depth += paper.height(heading) + 0.06
            continue
        label, (mean, low, high) = paper.wrap(line[0], 0.92 - 1.3 / paper.width), line[1:]
        axes.text(0, depth, label, **text)
        axes.text(1, depth, _minus(f"{mean:+.2f} ({low:+.2f}, {high:+.2f})"), ha="right", **text)
        depth += paper.height(label) + 0.04
        axes.plot([low, high], [depth, depth], color="k")
        axes.plot(mean, depth, "o", color="k", markersize=4, markerfacecolor="k" if low > 0 or high < 0 else "w")
        depth += 0.09
    axes.axvline(0, color="0.6", linewidth=0.6, zorder=0)
    axes.set(ylim=(depth, -0.02), yticks=[], xlabel=paper.wrap(title))
    axes.spines["left"].set_visible(False)
    figure.set_figheight(depth + 0.35 + paper.height(paper.wrap(title)))
    return figure


def _map(cells: list[Effect], paper: Paper) -> Figure:
    types, stages = (list(dict.fromkeys(str(getattr(each, key)) for each in cells)) for key in ("type", "stage"))
    names = [paper.wrap(name, 0.22) for name in types]
    figure = paper.figure(0.4 + len(types) * max(0.3, *map(paper.height, names)))
    axes, values = figure.subplots(), np.full((len(types), len(stages)), np.nan)
    for each in cells:
        row, column = types.index(str(each.type)), stages.index(str(each.stage))
        values[row, column] = each.effect
        text = _minus(f"{each.effect:+.2f}\n±{(each.high - each.low) / 2:.2f}")
        weight = "bold" if each.low > 0 or each.high < 0 else "normal"
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", weight=weight)
    reach, colours = np.nanmax(abs(values)) or 1, LinearSegmentedColormap.from_list("", ["#f0c060", "w", "#7cc0ea"])
    axes.pcolormesh(values, cmap=colours, vmin=-reach, vmax=reach, edgecolors="w")
    titles = [paper.wrap(stage_title(stage), 0.75 / len(stages)) for stage in stages]
    axes.set_xticks(np.arange(len(stages)) + 0.5, titles)
    axes.set_yticks(np.arange(len(types)) + 0.5, names)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def _minus(text: str) -> str:
    return text.replace("-", "−")
