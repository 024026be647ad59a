"""Assembling the report from its panels."""

import base64
import gzip
import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd
from jinja2 import Environment, FileSystemLoader
from plotly.offline import get_plotlyjs

from nas_attn.analysis import wording
from nas_attn.analysis.spreadsheet import as_csv
from nas_attn.analysis.study import Study
from nas_attn.errors import UserError, counted
from nas_attn.report import conclusions, plain_words
from nas_attn.report.destination import OPENING, write_whole
from nas_attn.report.payload import payload
from nas_attn.report.privacy import private
from nas_attn.report.view import View, differences

PANELS = [
    "answer", "front", "network", "confirmation", "pairs", "effects",
    "landscape", "gates", "progress", "table", "reproduce",
]  # fmt: skip
"""From top to bottom. Each is panels/NAME.html, rendered with a `view`, and may have a script panels/NAME.js.

The task's own panels follow `effects`.
"""

_HERE = Path(__file__).parent
_SHARED_SCRIPTS = ("dom", "saving", "axes", "labels", "plot", "scatter")
_PICTURES = (".pdf", ".svg", ".png", ".jpg", ".jpeg", ".eps", ".tif", ".tiff")


def write_report(studies: Study | Sequence[Study], path: str | Path, images: bool = True) -> None:
    """Write one self-contained page. Several studies are compared on it. `images` are samples of the data."""
    if Path(path).suffix.lower() in _PICTURES:
        raise UserError(
            f"a report is an HTML page, so it cannot be written as {path}. "
            "For figures as PDF and SVG, run `nas-attn figures DIR --out FOLDER`."
        )
    views = [View(study, images) for study in ([studies] if isinstance(studies, Study) else studies)]
    if not views:
        raise UserError("a report needs at least one study")
    names = [view.title for view in views]
    for number, view in enumerate(views, start=1):
        if names.count(view.title) > 1:
            view.title = f"{number}. {view.title} ({view.study.folder.resolve().name})"
    write_whole(Path(path), _page(views))


def _page(views: list[View]) -> str:
    of_tasks = list(dict.fromkeys(panel for view in views for panel in view.task.panels))
    loader = FileSystemLoader([_HERE, _HERE / "panels", *(panel.parent for panel in of_tasks)])
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"amount": wording.amount, "duration": wording.duration, "counted": counted}
    environment.filters |= {"private": private, "csv_link": _csv_link}
    environment.globals |= {"conclusions": conclusions, "plain_words": plain_words}
    sources = [*(_HERE / f"assets/{name}.js" for name in _SHARED_SCRIPTS), *sorted(_HERE.glob("panels/*.js"))]
    sources += [*(panel.with_suffix(".js") for panel in of_tasks), _HERE / "assets/main.js"]
    scripts = [get_plotlyjs(), _joined(sources)]
    data = json.dumps([payload(view) for view in views], separators=(",", ":"))
    return OPENING + environment.get_template("assets/page.html").render(
        views=views,
        panels=_panels,
        styles=_joined(panel.with_suffix(".css") for panel in of_tasks),
        differences=differences(views),
        scripts=scripts,
        hashes=[base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts],
        # Long labels and curves shrink several times over, and base64 cannot close the element that holds it.
        data=base64.b64encode(gzip.compress(data.encode(), compresslevel=2, mtime=0)).decode(),
    )


def _panels(view: View) -> list[str]:
    at = PANELS.index("effects") + 1
    return [*PANELS[:at], *(panel.stem for panel in view.task.panels), *PANELS[at:]]


def _csv_link(table: pd.DataFrame) -> str:
    return f"data:text/csv;base64,{base64.b64encode(as_csv(table).encode(errors='replace')).decode()}"


def _joined(paths: Iterable[Path]) -> str:
    return "\n".join(path.read_text(encoding="utf-8") for path in paths if path.is_file())
