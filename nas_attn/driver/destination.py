"""Where a study and its report are written."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nas_attn.report.target import check_replaceable
from nas_attn.study.folder import check_usable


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
