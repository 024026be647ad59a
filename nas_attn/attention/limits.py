"""Reasons for which a type cannot serve a site. Each takes the channels, the pixels and all knobs."""

from collections.abc import Callable, Mapping
from typing import Any

Knobs = Mapping[str, Any]
Limit = Callable[[int, int, Knobs], str | None]

# At this length, one float32 table of all pairs takes 512 MB for a batch of 128.
MOST_PAIRED = 1024


def several_pixels(channels: int, pixels: int, knobs: Knobs) -> str | None:
    return "it compares pixels, and this map has only one" if pixels == 1 else None


def several_channels(channels: int, pixels: int, knobs: Knobs) -> str | None:
    return "it splits the channels in two, and this map has only one" if channels == 1 else None


def pixel_pairs(channels: int, pixels: int, knobs: Knobs) -> str | None:
    if not knobs.get("position", True):
        return None
    most = 2 * MOST_PAIRED if knobs.get("subsample") else MOST_PAIRED
    return _too_many("grows with the square of the pixels", pixels, most) or several_pixels(channels, pixels, knobs)


def channel_pairs(channels: int, pixels: int, knobs: Knobs) -> str | None:
    return (
        _too_many("grows with the square of the channels", channels, MOST_PAIRED)
        if knobs.get("channel", True)
        else None
    )


def row_and_column_pairs(channels: int, pixels: int, knobs: Knobs) -> str | None:
    return _too_many("grows with the pixels times the side", pixels, 80 * 80)


def _too_many(growth: str, count: int, most: int) -> str | None:
    return f"its memory {growth}: {count:,} here, and at most {most:,} fit" if count > most else None
