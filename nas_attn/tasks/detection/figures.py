"""A detector's figure for a paper: precision against recall."""

from collections.abc import Iterator
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from nas_attn.tasks.detection import DetectorInsight

if TYPE_CHECKING:
    from nas_attn.figures.paper import Drawing, Paper
    from nas_attn.report.view import View


def precision_recall(view: "View", paper: "Paper") -> Iterator["Drawing"]:
    shown = [(row, each.curves) for row, each in view.insights if isinstance(each, DetectorInsight) and each.curves]
    if not shown:
        return
    figure = paper.figure(0.68 * paper.width)
    axes = figure.subplots()
    looks = zip(cycle(["black", paper.blue, paper.orange]), cycle(["-", "--", ":", "-."]), cycle("os^Dv"))
    for (_, curves), (colour, dashes, marker) in zip(shown, looks, strict=False):
        precision = np.mean([curve.precision for curve in curves], axis=0)
        axes.plot(precision, color=colour, linestyle=dashes, marker=marker, markevery=20, markersize=3)
    axes.set(xlabel="Recall (%)", ylabel="Precision (%)", xlim=(0, 100), ylim=(0, 102))
    paper.add_legend(figure, axes.lines, [row["label"] for row, _ in shown])
    caption = (
        "Precision against recall on the validation images, at an overlap of 0.5 and averaged over the classes, from "
        "one seed of each network."
    )
    yield paper.drawing("precision-recall", figure, caption)
