"""Where a study and its report go. A report is written whole or not at all, and never over another kind of file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nas_attn.errors import UserError
from nas_attn.scratch import scratch_folder
from nas_attn.study.folder import check_usable

OPENING = "<!doctype html><!-- nas_attn report -->"


@dataclass(frozen=True)
class Destination:
    folder: Path
    report: Path

    @classmethod
    def of(cls, name: str, out: str | Path | None) -> Self:
        """Refuses places that hold something else."""
        if out is None:
            destination = cls(Path("studies") / _file_name(name), default_report(name))
        else:
            destination = cls(Path(out), Path(out) / "report.html")
        check_usable(destination.folder)
        check_replaceable(destination.report)
        return destination


def default_report(name: str) -> Path:
    return Path("reports") / f"{_file_name(name)}.html"


def _file_name(name: str) -> str:
    return re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.', "_", name)[:80]


def check_replaceable(path: Path) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder; name a file, such as {path / 'report.html'}")
    if path.exists() and not (path.is_file() and _opens_like_a_report(path)):
        raise UserError(f"{path} holds something other than a report and is left alone; move it, or use --out")


def write_whole(path: Path, page: str) -> None:
    try:
        check_replaceable(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        # A folder of its own, because a search and `nas-attn report` may write the same report at once.
        with scratch_folder(path.parent, ".report-") as scratch:
            draft = Path(scratch, "report.html")
            draft.write_bytes(page.encode(errors="replace"))
            draft.replace(path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}; name another file with --out") from error


def _opens_like_a_report(path: Path) -> bool:
    with path.open("rb") as file:
        return OPENING.encode().startswith(file.read(len(OPENING)))
