"""The studies and search spaces that come with the package."""

from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).parents[1]


def shipped(kind: Literal["studies", "search_spaces"]) -> dict[str, Path]:
    # A wheel holds them inside the package, a checkout beside it.
    root = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent
    return {file.stem: file for file in sorted((root / kind).glob("*.yaml"))}


def summary(file: Path) -> str:
    """The comment in the file's first line."""
    return file.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
