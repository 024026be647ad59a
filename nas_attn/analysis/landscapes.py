"""The loss landscapes in a study folder."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, PositiveInt, ValidationError, model_validator

from nas_attn.analysis.study import Study

FOLDER = "landscapes"
MEASURES = {"loss": "Loss", "error": "Top-1 error (%)"}
MOST_POINTS = 101
NEAR = 10
"""An error counts as near that of the trained weights if it is at most this many points higher."""
_MOST_BYTES = 2_000_000

Grid = list[list[FiniteFloat | None]]
"""A row for each step along the second direction. None where the network's output is not finite."""


class Surface(BaseModel):
    id: str
    run: int
    loss: Grid
    error: Grid

    @property
    def flat_share(self) -> float:
        """The percentage of the grid on which the error stays near that of the trained weights."""
        errors, middle = np.array(self.error, dtype=float), len(self.error) // 2
        return float(100 * np.mean(errors <= errors[middle, middle] + NEAR))


@dataclass(frozen=True)
class Scale:
    """One grid for each surface, and the ends of the colour scale that they share."""

    name: str
    title: str
    grids: np.ndarray
    low: float
    high: float


class Landscape(BaseModel):
    """A network, and then its plain backbone. The file may come from a stranger, so only what fits is drawn."""

    steps: Annotated[list[FiniteFloat], Field(min_length=3, max_length=MOST_POINTS)]
    images: PositiveInt
    surfaces: Annotated[list[Surface], Field(min_length=1, max_length=2)]

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        size = len(self.steps)
        for grid in (getattr(surface, measure) for surface in self.surfaces for measure in MEASURES):
            if {len(grid), *map(len, grid)} != {size} or grid[size // 2][size // 2] is None:
                raise ValueError("a grid does not fit the steps, or has no value for the trained weights")
        return self

    def scales(self, measure: str) -> tuple[Scale, Scale]:
        """The raw values; and each surface scaled from its own minimum to its own maximum, as UPANets shows them."""
        raw = np.array([getattr(surface, measure) for surface in self.surfaces], dtype=float)
        lows, highs = (end(raw, axis=(1, 2), keepdims=True) for end in (np.nanmin, np.nanmax))
        scaled = (raw - lows) / np.where(highs > lows, highs - lows, 1)
        low, high = float(lows.min()), float(highs.max())
        return (
            Scale("raw", MEASURES[measure], raw, low, high if high > low else low + 1),
            Scale("min-max scaled", f"Scaled {measure}", scaled, 0.0, 1.0),
        )


def read_landscapes(study: Study) -> tuple[list[Landscape], list[str]]:
    """Those that can be drawn, the recommended network's first; and a sentence for each file that cannot."""
    found, problems = [], []
    results = study.results()
    ids, picks = set(results["id"]), set(results["id"][results["recommended"]])
    for path in sorted(study.folder.glob(f"{FOLDER}/*.json"), key=lambda path: (path.stem not in picks, path)):
        try:
            fits = path.is_file() and path.stat().st_size <= _MOST_BYTES
            landscape = Landscape.model_validate_json(path.read_bytes()) if fits else None
        except (OSError, ValidationError):
            landscape = None
        if landscape and all(surface.id in ids for surface in landscape.surfaces):
            found.append(landscape)
        else:
            problems.append(f"{FOLDER}/{path.name} is damaged. Remove it, or run `nas-attn landscape` again.")
    return found, problems
