"""A study's figures in plain words, for the terminal and the report alike."""

import shlex
from pathlib import Path
from typing import Any

from nas_attn.analysis.study import Study
from nas_attn.tasks import TASKS

_CONTROL_CODES = dict.fromkeys([*range(32), *range(127, 160)], " ")


def amount(number: float) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= size * 0.99995:  # which rounds up to 1
            return f"{max(number / size, 1):.4g}{unit}"
    return f"{number:g}"


def one_line(text: object) -> str:
    """Without line breaks, or codes that a terminal would obey."""
    return " ".join(str(text).translate(_CONTROL_CODES).split())


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def metric_name(study: Study) -> str:
    metric = study.history.study.settings.training.metric
    return TASKS[study.history.study.settings.task].metrics.get(metric, metric.rpartition(":")[2])


def interval(row: Any, column: str = "gain") -> str:
    return f"{row[column]:+.2f} points (interval {row[f'{column}_low']:+.2f} to {row[f'{column}_high']:+.2f})"


def export_command(study: Study, shown: Path | None = None, pick: str | None = None) -> str:
    folder = str(shown or study.folder)
    options = ["--pick", pick, "--out", f"exports/{pick}"] if pick else ["--out", "exports/best"]
    return shlex.join(["nas-attn", "export", f"./{folder}" if folder.startswith("-") else folder, *options])
