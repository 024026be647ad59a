"""Reading `insights/`. The files may come from a stranger, so only what fits these models reaches the page."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

MOST_BYTES = 4_000_000
Share = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Png = Annotated[str, Field(pattern=r"^iVBORw0KGgo[A-Za-z0-9+/]*={0,2}$")]
"""In base64."""
Jpeg = Annotated[str, Field(pattern=r"^/9j/[A-Za-z0-9+/]*={0,2}$")]
Percent = Annotated[float, Field(ge=0, le=100)]
HeatRow = Annotated[list[Annotated[int, Field(ge=0, le=100)]], Field(min_length=1, max_length=64)]


class Example(BaseModel):
    image: Png
    label: NonNegativeInt
    guess: NonNegativeInt
    confidence: Share
    heat: Annotated[list[HeatRow], Field(min_length=1, max_length=64)]


class Gate(BaseModel):
    slot: str
    output: Share | None
    gate: Share | None


class Curve(BaseModel):
    """A detector's figures for one class."""

    label: NonNegativeInt
    objects: NonNegativeInt
    ap50: Percent
    ap: Percent
    precision: Annotated[list[Percent], Field(min_length=101, max_length=101)]
    """At an overlap of 0.5, for each percent of recall."""


class Box(BaseModel):
    corners: tuple[Share, Share, Share, Share]
    label: NonNegativeInt
    score: Share


class Scene(BaseModel):
    image: Jpeg
    truth: list[Box]
    found: list[Box]


class Insight(BaseModel):
    examples: Annotated[list[Example], Field(max_length=32)] = []
    curves: list[Curve] = []
    scenes: Annotated[list[Scene], Field(max_length=32)] = []
    gates: list[Gate] = []
    error: str | None = None


def read_insights(folder: Path, ids: Collection[str]) -> dict[str, Insight]:
    # Listed, and not named after the ids, which could lead out of the folder.
    paths = sorted(folder.glob("insights/*.json"))
    return {path.stem: _read(path) for path in paths if path.stem in ids and path.is_file()}


def _read(path: Path) -> Insight:
    try:
        if path.stat().st_size > MOST_BYTES:
            return Insight(error=f"insights/{path.name} is larger than {MOST_BYTES:,} bytes")
        return Insight.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return Insight(error=f"insights/{path.name} is damaged")
