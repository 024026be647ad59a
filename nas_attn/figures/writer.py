"""Writing a study's figures into a folder, each as SVG and PDF."""

import logging
import pkgutil
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import matplotlib.style

from nas_attn.analysis.study import Study, open_study
from nas_attn.analysis.wording import one_line
from nas_attn.errors import UserError
from nas_attn.export.folder import publishing
from nas_attn.figures.fronts import fronts
from nas_attn.figures.intervals import effects, gains
from nas_attn.figures.landscapes import landscapes
from nas_attn.figures.networks import networks
from nas_attn.figures.paper import STYLE, Drawing, Paper
from nas_attn.report.view import View

FIGURES: list[Callable[[View, Paper], Iterator[Drawing]]] = [fronts, gains, effects, networks, landscapes]
"""The task's own follow these."""
_NARROWEST, _WIDEST, _MILLIMETRES_PER_INCH = 70, 300, 25.4
# Without a date, the same study gives the same bytes.
_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
log = logging.getLogger(__name__)


def write_figures(study: Study | str | Path, out: str | Path, images: bool = True, width: float = 89) -> list[Path]:
    """Returns the files. `images` are samples of the data, and `width` is in millimetres."""
    if not _NARROWEST <= width <= _WIDEST:
        raise UserError(f"--width is in millimetres, from {_NARROWEST} to {_WIDEST}: try 89 or 183, not {width:g}")
    if Path(out).suffix[1:].lower() in _METADATA:
        raise UserError(f"--out names a folder, which gets every figure in both formats; try {Path(out).stem}")
    view = View(study if isinstance(study, Study) else open_study(study), images)
    if not view.statuses["complete"]:
        raise UserError(f"{view.study.folder} has nothing to draw: no run has completed")
    paper, captions = Paper(width / _MILLIMETRES_PER_INCH), {}
    with publishing(Path(out), "figures") as root, matplotlib.style.context(["default", STYLE]):
        for draw in [*FIGURES, *map(pkgutil.resolve_name, view.task.figures)]:
            for drawing in draw(view, paper):
                _save(drawing, root)
                captions[drawing.name] = one_line(drawing.caption)
        text = "\n".join(f"{name}: {caption}\n" for name, caption in captions.items())
        (root / "captions.txt").write_text(text, "utf-8", "replace")
    for problem in view.problems:
        log.warning("%s", one_line(problem))
    return [*(Path(out, f"{name}.{kind}") for name in captions for kind in _METADATA), Path(out, "captions.txt")]


def _save(drawing: Drawing, folder: Path) -> None:
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always", UserWarning)
        for kind, metadata in _METADATA.items():
            drawing.figure.savefig(folder / f"{drawing.name}.{kind}", metadata=metadata)
            drawing.figure.set_layout_engine("none")  # so that both files get one layout
    for message in dict.fromkeys(_in_plain_words(str(each.message)) for each in seen):
        log.warning("%s.pdf: %s", drawing.name, message)


def _in_plain_words(warning: str) -> str:
    if "missing from" in warning:
        return "its font lacks some letters of a name, and shows boxes for them. The SVG file keeps them."
    return warning
