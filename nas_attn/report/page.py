"""Writing the report."""

from collections.abc import Sequence
from pathlib import Path

import plotly.express

from nas_attn.analysis.study import Study
from nas_attn.report.target import OPENING, check_replaceable


def write_report(studies: Sequence[Study], path: Path) -> None:
    check_replaceable(path)
    figure = plotly.express.scatter(studies[0].results(), x="params", y="accuracy", color="on_front")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(OPENING + figure.to_html(full_html=False), encoding="utf-8")
