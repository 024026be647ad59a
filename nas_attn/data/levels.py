"""Which values mean black and white in images of more than 8 bits, and which only mark missing data."""

import math

import numpy as np

# What instruments and map software write where they have no measurement.
_NO_DATA = (-99999, -32768, -32767, -9999, 32767, 65535)
_HUGE = 1e30
_FEW_VALUES = 16


def levels_of(values: np.ndarray) -> tuple[int, int]:
    """The range of the fewest bits that hold the values: a 12-bit sensor fills a sixteenth of its 16-bit file."""
    finite = values[np.isfinite(values)]
    low, high = math.floor(finite.min(initial=0)), math.ceil(finite.max(initial=1))
    return -(1 << (-low - 1).bit_length()) if low else 0, (1 << high.bit_length()) - 1


def measurements(values: np.ndarray) -> np.ndarray:
    """The distinct values, without the usual marks for missing data and without a lone extreme on either side."""
    distinct = np.unique(values).astype(float)
    distinct = distinct[(np.abs(distinct) < _HUGE) & ~np.isin(distinct, _NO_DATA)]
    if len(distinct) <= _FEW_VALUES:
        return distinct
    black, white = levels_of(distinct[1:-1])
    margin = 3 * (white - black)
    return distinct[(distinct >= black - margin) & (distinct <= white + margin)]


def refuse_no_data(pixels: np.ndarray) -> None:
    """Arrays are stored unscaled, so one such value would decide the normalisation of all of them."""
    low, high = float(pixels.min()), float(pixels.max())
    if max(-low, high) >= _HUGE or (low < 0 and low in _NO_DATA and pixels[pixels > low].min(initial=0) > low / 2):
        raise ValueError(f"holds the no-data value {low if -low > high else high:g}; replace it")
