"""Loss and error surfaces: raw on a shared colour scale, and each scaled to its own range."""

from collections.abc import Iterator

import numpy as np
from matplotlib.ticker import MaxNLocator

from nas_attn.analysis.landscapes import MEASURES
from nas_attn.figures.paper import Drawing, Paper
from nas_attn.report.view import View

_LEVELS = 17


def landscapes(view: View, paper: Paper) -> Iterator[Drawing]:
    for number, landscape in enumerate(view.landscapes, start=1):
        count, steps = len(landscape.surfaces), landscape.steps
        ticks = [steps[0], 0, steps[-1]]
        for measure, title in MEASURES.items():
            figure = paper.figure(0.42 * paper.width * count + 0.8)
            grid = figure.subplots(count, 2, sharex=True, sharey=True, squeeze=False)
            for column, scale in zip(grid.T, landscape.scales(measure), strict=True):
                levels = np.linspace(scale.low, scale.high, _LEVELS)
                for index, (axes, values) in enumerate(zip(column, scale.grids, strict=True)):
                    filled = axes.contourf(steps, steps, values, levels, cmap="viridis")
                    axes.contour(steps, steps, values, levels, colors="w", linewidths=0.2)
                    axes.plot(0, 0, "w+", markersize=4)
                    axes.set(title=f"{index + 1}: {scale.name}", aspect="equal", xticks=ticks, yticks=ticks)
                figure.colorbar(filled, ax=column, location="bottom", label=scale.title, ticks=MaxNLocator(4), pad=0.02)
            for axes in grid[-1]:
                axes.set_xlabel("Direction 1")
            for axes in grid[:, 0]:
                axes.set_ylabel("Direction 2")
            paper.add_key(figure, [view.label(surface.id) for surface in landscape.surfaces])
            caption = (
                f"{title} on the same {landscape.images:,} training images, along two filter-normalised random "
                "directions from the trained weights (+). On the left the networks share one colour scale, and on the "
                "right each is scaled from its own minimum to its own maximum."
            )
            yield Drawing(f"landscape-{measure}" + f"-{number}" * (number > 1), figure, caption)
