"""What all figures share: a column's width, the type, and text that fits."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from nas_attn.analysis.wording import one_line

FONT_SIZE = 7
STYLE: dict[str, Any] = {
    "svg.fonttype": "none", "pdf.fonttype": 42, "svg.hashsalt": "nas_attn", "savefig.dpi": 300,
    # A user's text is never a formula.
    "text.parse_math": False,
    "font.size": FONT_SIZE, "axes.titlesize": FONT_SIZE, "figure.labelsize": FONT_SIZE,
    "axes.linewidth": 0.6, "lines.linewidth": 1, "xtick.major.width": 0.6, "ytick.major.width": 0.6,
    "axes.spines.top": False, "axes.spines.right": False, "axes.formatter.useoffset": False, "legend.frameon": False,
}  # fmt: skip
_LETTER = 0.6 * FONT_SIZE / 72
"""The width of an average letter in inches, with some room to spare."""


@dataclass(frozen=True)
class Drawing:
    name: str
    figure: Figure
    caption: str


@dataclass(frozen=True)
class Paper:
    """Lengths are in inches. Shapes, dashes and lightness say all that colour says, so that figures survive in grey."""

    width: float
    line: ClassVar[float] = 1.3 * FONT_SIZE / 72
    blue: ClassVar[str] = "#0072b2"
    orange: ClassVar[str] = "#e69f00"
    drawing: ClassVar[type[Drawing]] = Drawing
    """For the tasks' figures, which cannot import this package."""

    def figure(self, height: float) -> Figure:
        return Figure((self.width, height), layout="constrained")

    def wrap(self, text: str, share: float = 0.92) -> str:
        """On as many lines as it takes to fit this share of the width."""
        return textwrap.fill(one_line(text), max(int(share * self.width / _LETTER), 4))

    def height(self, text: str) -> float:
        return self.line * (text.count("\n") + 1)

    def add_legend(self, figure: Figure, handles: Sequence[Any], labels: Sequence[str], columns: int = 1) -> None:
        """Above the plot. The figure grows to hold it."""
        labels = [self.wrap(label, 0.94 / columns - 0.4 / self.width) for label in labels]
        figure.legend(handles, labels, loc="outside upper left", ncols=columns, labelspacing=0.25, markerscale=0.75)
        figure.set_figheight(figure.get_figheight() + 1.1 * sum(map(self.height, labels)) / columns + 0.1)

    def add_key(self, figure: Figure, names: Sequence[str]) -> None:
        """Below the plot, the names for which the numbers in it stand."""
        if labels := [self.wrap(f"{number}: {name}") for number, name in enumerate(names, start=1)]:
            blanks = [Line2D([], [], linestyle="")] * len(labels)
            figure.legend(blanks, labels, loc="outside lower left", handlelength=0, handletextpad=0, labelspacing=0.25)
            figure.set_figheight(figure.get_figheight() + 1.1 * sum(map(self.height, labels)) + 0.1)
