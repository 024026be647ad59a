"""A classifier's figures for a paper: confusion matrices and Grad-CAM."""

import base64
import io
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from nas_attn.errors import UserError
from nas_attn.tasks.classification import ClassifierInsight, Example

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from nas_attn.figures.paper import Drawing, Paper
    from nas_attn.report.view import View

_SMALLEST_CELL_WITH_TEXT = 0.2
"""In inches."""
_MOST_CELLS_AS_SHAPES = 2500


def confusion(view: "View", paper: "Paper") -> Iterator["Drawing"]:
    """The recommended network first."""
    classes = view.record.data.classes
    matrices = [(row, tables["confusion"]) for row, tables in view.score_tables if "confusion" in tables]
    cell = 0.62 * paper.width / len(classes)
    for number, (row, table) in enumerate(matrices, start=1):
        counts, title = table.iloc[:, 1:].to_numpy(), paper.wrap(row["label"])
        shares = 100 * counts / counts.sum(1, keepdims=True).clip(min=1)
        figure = paper.figure(0.62 * paper.width + 0.9 + paper.height(title))
        figure.suptitle(title, size="medium")
        axes, edges = figure.subplots(), np.arange(len(classes) + 1) + 0.5
        is_large = shares.size > _MOST_CELLS_AS_SHAPES
        mesh = axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=100, rasterized=is_large)
        figure.colorbar(mesh, location="bottom", label="Share of the class's test images (%)", aspect=40, pad=0.02)
        axes.set(xlabel="Guess", ylabel="Label", ylim=edges[[-1, 0]])
        if cell >= paper.line:
            names = [paper.wrap(f"{name} {index}", 0.3) for index, name in enumerate(classes, start=1)]
            figure.set_figheight(figure.get_figheight() + len(classes) * max(max(map(paper.height, names)) - cell, 0))
            axes.set_yticks(edges[1:] - 0.5, names)
            axes.set_xticks(edges[1:] - 0.5)
        if cell >= _SMALLEST_CELL_WITH_TEXT:
            for label, guess in np.argwhere(counts).tolist():
                colour = "white" if shares[label, guess] > 55 else "black"
                axes.text(guess + 1, label + 1, counts[label, guess], ha="center", va="center", color=colour, size=6)
        caption = f"The test images of each class, by the guess of one seed of {row['label']}."
        yield paper.drawing("confusion" + f"-{number}" * (number > 1), figure, caption)


def gradcam(view: "View", paper: "Paper") -> Iterator["Drawing"]:
    shown = [(row, each.examples) for row, each in view.insights if isinstance(each, ClassifierInsight)]
    shown = [(row, examples) for row, examples in shown if examples]
    if not (shown and view.shows_images):
        return
    classes, first = dict(enumerate(view.record.data.classes)), shown[0][1]
    share = 0.9 / len(first)
    titles = [paper.wrap(classes.get(example.label, ""), share) for example in first]
    figure = paper.figure((len(shown) + 1) * (share * paper.width + 0.14) + max(map(paper.height, titles)))
    grid = figure.subplots(len(shown) + 1, len(first), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for axes, example, title in zip(grid[0], first, titles, strict=True):
        axes.imshow(_decoded(example, "RGB")[0], interpolation="none")
        axes.set_title(title, size=6)
    for number, (line, (_, examples)) in enumerate(zip(grid[1:], shown, strict=True), start=1):
        line[0].set_ylabel(str(number), rotation=0, va="center", labelpad=6)
        for axes, example in zip(line, examples, strict=False):
            _draw_heat(axes, example)
    paper.add_key(figure, [row["label"] for row, _ in shown])
    caption = (
        "Grad-CAM for the true class of the same validation images, from one seed of each network. Light is the "
        "strongest evidence in that picture, and the line encloses what is above half of it. Under each picture is "
        "whether the network's own guess was right."
    )
    yield paper.drawing("gradcam", figure, caption)


def _draw_heat(axes: "Axes", example: Example) -> None:
    picture, heat = _decoded(example, "L")
    axes.imshow(picture, cmap="gray", vmin=0, vmax=255, interpolation="none")
    axes.imshow(heat, cmap="viridis", vmin=0, vmax=100, alpha=0.65, interpolation="none")
    if heat.min() < 50 < heat.max() and min(heat.shape) > 1:
        axes.contour(heat, [50], colors="white", linewidths=0.5)
    axes.set_xlabel("right" if example.guess == example.label else "wrong", size=6, labelpad=1)


def _decoded(example: Example, mode: str) -> tuple[np.ndarray, np.ndarray]:
    """Its image, and its heat at that size."""
    try:
        cells = Image.fromarray(np.array(example.heat, dtype=np.float32))
        with Image.open(io.BytesIO(base64.b64decode(example.image)), formats=["PNG"]) as image:
            return np.asarray(image.convert(mode)), np.asarray(cells.resize(image.size, Image.Resampling.BILINEAR))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise UserError("a picture in the study's insights/ is damaged; --no-images leaves the pictures out") from error
