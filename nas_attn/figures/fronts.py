"""Score against each cost, and against E."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from nas_attn.analysis.pareto import efficiency, pareto_ranks
from nas_attn.analysis.wording import amount
from nas_attn.figures.paper import Drawing, Paper
from nas_attn.report.view import View

_COSTS = {"params": "Parameters", "macs": "MACs", "latency": "Latency (ms)"}
_LARGEST_BUBBLE = 110
_BEARINGS = np.array([(-10, 10), (10, 10), (10, -10), (-10, -10), (0, 14), (0, -14), (-14, 0), (14, 0)])
_ENOUGH_ROOM = 8
"""Both are in points."""
_CROWD = 200


def fronts(view: View, paper: Paper) -> Iterator[Drawing]:
    scored = view.results[view.results["score"].notna()]
    heights = "estimates from all runs" if view.has_validation else "means over the runs"
    for cost, title in _COSTS.items():
        if len(networks := scored[scored[cost] > 0]):
            axes = paper.figure(0.68 * paper.width).subplots()
            _draw_front(axes, networks, cost, view, paper)
            caption = f"{view.score_title} against cost. Heights are {heights}, and bars are 95% intervals."
            yield _finished(f"front-{cost}", caption, axes, networks, cost, title, view, paper)
    if len(scored):
        axes = paper.figure(0.68 * paper.width).subplots()
        areas = _LARGEST_BUBBLE * scored["params"] / scored["params"].max() / (4 if len(scored) > _CROWD else 1)
        _draw_networks(axes, scored.assign(area=areas), "e", paper)
        caption = f"{view.score_title} against E. Heights are {heights}, and a mark's area is its network's size."
        yield _finished("efficiency", caption, axes, scored, "e", "E (% per million parameters)", view, paper)


def _draw_front(axes: Axes, networks: pd.DataFrame, cost: str, view: View, paper: Paper) -> None:
    feasible = networks[networks["feasible"]]
    front = feasible[pareto_ranks({"accuracy": feasible["score"], cost: feasible[cost]}, ["accuracy", cost]) == 0]
    if len(front := front.sort_values(cost)):
        axes.step(front[cost], front["score"], where="post", color=paper.blue, label="Pareto front")
    if len(widths := view.widths[view.widths[cost] > 0].sort_values(cost)) > 1:
        axes.plot(widths[cost], widths["score"], "k--", linewidth=0.7, label="plain at each width")
    barred = networks[networks.index.isin(front.index) | networks["test_accuracy"].notna()].dropna(subset="low")
    axes.vlines(barred[cost], barred["low"], barred["high"], color="0.55", linewidth=0.6, zorder=1)
    if (limit := view.history.limits.get(cost)) and limit <= networks[cost].max():
        axes.axvline(limit, color="k", linestyle=":", linewidth=0.7, label="constraint")
    _draw_networks(axes, networks.assign(area=14), cost, paper)


def _draw_networks(axes: Axes, networks: pd.DataFrame, x: str, paper: Paper) -> None:
    is_plain, within = networks["id"] == networks["plain_id"], networks["feasible"]
    is_finalist = networks["role"].isin(["finalist", "candidate"]) & ~is_plain
    kinds = [
        ("searched", within & ~is_plain & ~is_finalist, "o", "0.85", "0.5"),
        ("over a limit", ~within, "X", "0.6", "white"),
        ("plain backbone", within & is_plain, "s", "black", "white"),
        ("finalist or candidate", within & is_finalist, "D", paper.orange, "black"),
    ]
    for label, members, marker, face, edge in kinds:
        if len(each := networks[members].sort_values("area", ascending=False)):
            look: dict[str, Any] = {"marker": marker, "facecolors": face, "edgecolors": edge, "linewidths": 0.4}
            axes.scatter(each[x], each["score"], each["area"].clip(lower=4), label=label, zorder=3, **look)
    if len(pick := networks[networks["recommended"]]):
        ring = (np.sqrt(pick["area"]) + 7) ** 2
        axes.scatter(pick[x], pick["score"], ring, facecolors="none", edgecolors="k", label="recommended", zorder=4)


def _finished(
    name: str, caption: str, axes: Axes, networks: pd.DataFrame, x: str, title: str, view: View, paper: Paper
) -> Drawing:
    """With the published points, a number for each network that has a name to give, and the labels."""
    published = pd.DataFrame(
        [(each.name, each.accuracy, each.params, each.macs, None) for each in view.settings.references],
        columns=["label", "score", *_COSTS],
    ).astype(dict.fromkeys(["score", *_COSTS], float))
    published = published.assign(e=efficiency(published["score"], published["params"])).dropna(subset=x)
    if len(published):
        axes.scatter(published[x], published["score"], 36, "w", marker="*", edgecolors="k", lw=0.6, label="published")
    is_named = networks["recommended"] | networks["name"].notna() | networks["role"].isin(["finalist", "candidate"])
    tables = (networks[is_named].sort_values("recommended", ascending=False), published)
    named = [row for table in tables for row in zip(table["label"], table[x], table["score"], strict=True)]
    axes.set(xscale="log", xlabel=title, ylabel=paper.wrap(view.score_title, 0.58))
    axes.margins(0.1, 0.12)
    _add_ticks(axes)
    _add_numbers(axes, [place for _, *place in named], networks[[x, "score"]].to_numpy(float), paper)
    figure = axes.get_figure(root=True)
    assert figure
    paper.add_legend(figure, *axes.get_legend_handles_labels(), columns=2)
    paper.add_key(figure, [label for label, _, _ in named])
    return Drawing(name, figure, caption)


def _add_numbers(axes: Axes, places: list[list[float]], others: np.ndarray, paper: Paper) -> None:
    """Each on the side of its point that has room."""
    axes.autoscale_view()
    scale, size = axes.transScale + axes.transLimits, 72 * paper.width * np.array([0.85, 0.55])
    taken, line = scale.transform(others) * size, {"arrowstyle": "-", "linewidth": 0.4, "shrinkA": 0}
    look: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "center", "arrowprops": line}
    for number, (across, score) in enumerate(places, start=1):
        spots = scale.transform((across, score)) * size + _BEARINGS
        best = np.linalg.norm(spots[:, None] - taken, axis=2).min(1).clip(max=_ENOUGH_ROOM).argmax()
        taken = np.vstack([taken, spots[best]])
        axes.annotate(str(number), (across, score), tuple(_BEARINGS[best]), zorder=5, **look)


def _add_ticks(axes: Axes) -> None:
    """A logarithmic axis often spans less than a power of ten here, and would then have no label."""
    low, high = axes.get_xlim()
    steps = (1, 2, 5) if high / low < 300 else (1,)
    axes.xaxis.set_major_locator(LogLocator(subs=steps) if high / low > 8 else MaxNLocator(4))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(lambda value, _: amount(value))
