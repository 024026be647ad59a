"""The one size, depth and type in which all images of a data set are stored, and how an image is brought to it."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from nas_attn.data.decode import DEEP_MODES, FULL_16_BITS, fit, preprocess
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError

LARGEST_OWN_SIDE = 224
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Traits(NamedTuple):
    """What one image asks of the form."""

    size: tuple[int, int]
    channels: int
    eight_bit: bool = True
    levels: tuple[int, int] | None = None


@dataclass(frozen=True)
class Form:
    size: tuple[int, int]
    channels: int
    dtype: str
    resize: str
    levels: tuple[int, int]

    @property
    def shape(self) -> tuple[int, int, int]:
        return (*self.size, self.channels)

    @property
    def image_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


def converts(channels: set[int]) -> bool:
    return len(channels) == 1 or channels == {1, 3}


def choose_form(seen: Collection[Traits], settings: DataSettings) -> Form:
    sizes, depths = {traits.size for traits in seen}, {traits.channels for traits in seen}
    own = next(iter(sizes))
    size = settings.size or (own if len(sizes) == 1 and max(own) <= LARGEST_OWN_SIDE else (LARGEST_OWN_SIDE,) * 2)
    channels = settings.channels or max(depths)
    if not converts(depths | {channels}):
        raise UserError(
            f"the images of {settings.source} have {' or '.join(map(str, sorted(depths)))} channels and cannot be "
            f"given {channels}: only grey (1) and colour (3) convert. Check data.channels and data.layout."
        )
    ranges = [traits.levels for traits in seen if traits.levels] or [FULL_16_BITS]
    levels = min(black for black, _ in ranges), max(white for _, white in ranges)
    dtype = "uint8" if all(traits.eight_bit for traits in seen) else "float32"
    return Form(size, channels, dtype, settings.resize or "crop", levels)


def traits_of(image: Image.Image | np.ndarray) -> Traits:
    if isinstance(image, np.ndarray):
        if image.dtype.kind == "f" and not np.isfinite(image.astype(np.float32, copy=False)).all():
            raise ValueError("holds NaN or infinity")
        eight_bit = image.dtype == np.uint8 or (image.dtype.kind != "f" and image.min() >= 0 and image.max() <= 255)
        return Traits((image.shape[0], image.shape[1]), image.shape[2], bool(eight_bit))
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    # Pillow turns a TIFF upright by itself.
    turned = orientation in (5, 6, 7, 8) and image.format != "TIFF"
    size = image.size if turned else (image.height, image.width)
    if image.mode in DEEP_MODES:
        return Traits(size, 1, levels=_levels(np.asarray(image)))
    if image.mode == "P":
        palette = image.getpalette() or []
        return Traits(size, 1 if palette[0::3] == palette[1::3] == palette[2::3] else 3)
    return Traits(size, 1 if image.mode in ("1", "L", "LA") else 3)


def _levels(values: np.ndarray) -> tuple[int, int]:
    """The range of the fewest bits that hold the values: a 12-bit sensor fills a sixteenth of its 16-bit file."""
    finite = values[np.isfinite(values)]
    low, high = math.floor(finite.min(initial=0)), math.ceil(finite.max(initial=1))
    return -(1 << (-low - 1).bit_length()) if low else 0, (1 << high.bit_length()) - 1


def conform(image: Image.Image | np.ndarray, form: Form) -> np.ndarray:
    """The image as H×W×C in the form's type."""
    if isinstance(image, Image.Image):
        return preprocess(image, form.size, form.channels, form.resize, form.levels).astype(form.dtype, copy=False)
    pixels = image.astype(form.dtype, copy=False)
    if pixels.shape == form.shape:
        return pixels
    if form.dtype == "uint8" and pixels.shape[2] in (1, 3):
        return conform(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), form)
    if (pixels.shape[2], form.channels) == (3, 1):
        pixels = pixels @ LUMA[:, None]
    planes = [fit(Image.fromarray(plane), form.size, form.resize) for plane in pixels.transpose(2, 0, 1)]
    return np.broadcast_to(np.stack([np.asarray(plane) for plane in planes], axis=-1), form.shape)
