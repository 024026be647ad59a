"""How many trials the default sampler saves over the stock ones, on a table of recorded training runs.

The table has one row per architecture: choice_0..n, params, and accuracy_0..k (percent, one per run).
If all architectures share their seeds, those columns are accuracy_seed0..k.
The last line of output is JSON.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from numpy.typing import NDArray
from plotly.colors import hex_to_rgb, qualitative
from scipy import stats
from threadpoolctl import threadpool_limits

from nas_attn.analysis.kernel import Floats
from nas_attn.search.proposer import SAMPLERS
from tests.replay import Table, search, summary

MAX_TRIALS = 200


def checkpoints_up_to(trials: int) -> list[int]:
    """Every trial at first, then steps of about 5%."""
    steps = [1]
    while steps[-1] < trials:
        steps.append(steps[-1] + 1 + steps[-1] // 25)
    return sorted({min(step, trials) for step in [*steps, 50, 100]})


def median_interval(regrets: Floats) -> NDArray[np.float64]:
    """The 95% interval of the median over repeats, from order statistics; with under 6 repeats, their range."""
    rank = max(int(stats.binom.ppf(0.025, len(regrets), 0.5)) - 1, 0)
    return np.sort(regrets, axis=0)[[rank, -1 - rank]]


def plot(checkpoints: list[int], regrets: dict[str, Floats], title: str) -> go.Figure:
    figure = go.Figure(layout={"title": title, "template": "plotly_white", "hovermode": "x"})
    for (name, each), colour in zip(regrets.items(), qualitative.D3, strict=False):
        low, high = median_interval(each)
        band = {
            "fill": "toself",
            "fillcolor": f"rgba{(*hex_to_rgb(colour), 0.15)}",
            "mode": "none",
            "hoverinfo": "skip",
        }
        figure.add_scatter(
            x=checkpoints + checkpoints[::-1], y=[*low, *high[::-1]], legendgroup=name, showlegend=False, **band
        )
        figure.add_scatter(
            x=checkpoints, y=np.median(each, axis=0), name=name, legendgroup=name, mode="lines", line_color=colour
        )
    early = max(np.median(each[:, len(checkpoints) // 3]) for each in regrets.values())
    figure.update_yaxes(title="Front regret, points of accuracy (median, 95% interval)", range=[0, 1.3 * early])
    return figure.update_xaxes(title="Trials")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--samplers", nargs="+", choices=[*SAMPLERS, "gp"], default=[*SAMPLERS, "gp"])
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "output", help="the folder for the plot")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    try:
        table = Table(arguments.table)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    checkpoints, agreement = checkpoints_up_to(min(MAX_TRIALS, len(table.points) // 3)), table.agreement()
    print(f"{len(table.points)} architectures; one run against the mean of the others: Spearman {agreement:.2f}")
    searches = {}
    for sampler in arguments.samplers:
        print(f"running {sampler}", file=sys.stderr)
        with threadpool_limits(1):
            searches[sampler] = [search(table, sampler, each, checkpoints) for each in range(arguments.repeats)]
    by_run, by_model = (
        {sampler: np.array([each[rule] for each in repeats]) for sampler, repeats in searches.items()}
        for rule in ("run", "model")
    )
    for rule, each in (("the best run", by_run), ("the accuracy model", by_model)):
        medians = pd.DataFrame({name: np.median(regret, axis=0) for name, regret in each.items()}, checkpoints)
        shown = medians[medians.index.isin([10, 15, 25, 50, 100, checkpoints[-1]])]
        print(f"Median front regret by trials, picking by {rule}:\n{shown.round(3)}")
    regrets = by_run | {"default": by_model["default"]}  # each as its users have it
    arguments.out.mkdir(exist_ok=True)
    page = arguments.out / f"search-quality-{arguments.table.stem}.html"
    plot(checkpoints, regrets, f"{arguments.table.stem}, {arguments.repeats} repeats").write_html(page)
    print(f"Plot: {page}")
    result = summary(checkpoints, regrets) | {"all_picking_by_model": summary(checkpoints, by_model)}
    print(json.dumps(result | {"repeats": arguments.repeats, "seed_agreement": round(agreement, 3)}))


if __name__ == "__main__":
    main()
