"""The one size, depth and type in which a data set is stored, and how each image is brought to it."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageSequence

from nas_attn.data.decode import DEEP_MODES, FULL_16_BITS, LOW_BYTES, deep_values, fit, preprocess, window
from nas_attn.data.levels import levels_of, measurements, refuse_no_data
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError

LARGEST_OWN_SIDE = 224
_LETTERBOX_STEP = 32
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Traits(NamedTuple):
    """What one image asks of the format."""

    size: tuple[int, int]
    channels: int
    eight_bit: bool = True
    levels: tuple[int, int] | None = None
    has_outliers: bool = False  # beyond its levels
    is_animated: bool = False


@dataclass(frozen=True)
class ImageFormat:
    size: tuple[int, int]
    channels: int
    dtype: str
    resize: str
    levels: tuple[int, int]
    crop: float

    @property
    def shape(self) -> tuple[int, int, int]:
        return (*self.size, self.channels)

    @property
    def image_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


def converts(channels: set[int]) -> bool:
    return len(channels) == 1 or channels == {1, 3}


def choose_format(seen: Collection[Traits], settings: DataSettings) -> ImageFormat:
    sizes, depths = {traits.size for traits in seen}, {traits.channels for traits in seen}
    own = next(iter(sizes))
    size = settings.size or (own if len(sizes) == 1 and max(own) <= LARGEST_OWN_SIDE else (LARGEST_OWN_SIDE,) * 2)
    if settings.resize == "letterbox" and isinstance(settings.image_size, int):
        size = _without_shared_bars(size, sizes)
    channels = settings.channels or max(depths)
    if not converts(depths | {channels}):
        raise UserError(
            f"the images of {settings.source} have {' or '.join(map(str, sorted(depths)))} channels and cannot be "
            f"given {channels}: only grey (1) and colour (3) convert. Check data.channels and data.layout."
        )
    ranges = [traits.levels for traits in seen if traits.levels] or [FULL_16_BITS]
    levels = min(black for black, _ in ranges), max(white for _, white in ranges)
    dtype = "uint8" if all(traits.eight_bit for traits in seen) else "float32"
    return ImageFormat(size, channels, dtype, settings.resize or "crop", levels, settings.crop)


def _without_shared_bars(square: tuple[int, int], sizes: Collection[tuple[int, int]]) -> tuple[int, int]:
    """Bars would take a quarter of the work for 4:3 photographs, and two fifths for video."""
    width, height = np.max([window(own, square, "letterbox")[1] for own in sizes], axis=0).tolist()
    return min(square[0], height + -height % _LETTERBOX_STEP), min(square[1], width + -width % _LETTERBOX_STEP)


def traits_of(image: Image.Image | np.ndarray, version: int) -> Traits:
    if isinstance(image, np.ndarray):
        if image.dtype.kind == "f" and not np.isfinite(image.astype(np.float32, copy=False)).all():
            raise ValueError("holds NaN or infinity")
        eight_bit = image.dtype == np.uint8 or (image.dtype.kind != "f" and image.min() >= 0 and image.max() <= 255)
        if not eight_bit and version > 1:
            refuse_no_data(image)
        return Traits((image.shape[0], image.shape[1]), image.shape[2], bool(eight_bit))
    is_animated = image.format in ("GIF", "PNG", "WEBP", "TIFF") and getattr(image, "is_animated", False)
    if is_animated and image.format == "TIFF" and version > 1:
        _refuse_stack(image)
        is_animated = False
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    # Pillow turns a TIFF upright by itself.
    turned = orientation in (5, 6, 7, 8) and image.format != "TIFF"
    size = image.size if turned else (image.height, image.width)
    if image.mode in DEEP_MODES and version == 1:
        return Traits(size, 1, levels=levels_of(np.asarray(image)))
    if image.mode in DEEP_MODES or (LOW_BYTES in image.info and version > 1):
        values = deep_values(image)
        levels = levels_of(measurements(values))
        return Traits(size, 1 if values.ndim == 2 else 3, levels=levels, has_outliers=levels != levels_of(values))
    if image.mode == "P":
        palette = image.getpalette() or []
        return Traits(size, 1 if palette[0::3] == palette[1::3] == palette[2::3] else 3, is_animated=is_animated)
    return Traits(size, 1 if image.mode in ("1", "L", "LA") else 3, is_animated=is_animated)


def _refuse_stack(image: Image.Image) -> None:
    """Smaller pages are previews, but pages of one size are slices or channels that the first cannot stand for."""
    size = image.size
    pages = sum(page.size == size for page in ImageSequence.Iterator(image))
    image.seek(0)
    if pages > 1:
        raise ValueError(f"has {pages} pages; save each as a file, or all as the channels of an array in an .npz file")


def conform(image: Image.Image | np.ndarray, image_format: ImageFormat) -> np.ndarray:
    """The image as H×W×C in the format's type."""
    if isinstance(image, Image.Image):
        return preprocess(
            image, image_format.size, image_format.channels, image_format.resize, image_format.levels, image_format.crop
        ).astype(image_format.dtype, copy=False)
    pixels = image.astype(image_format.dtype, copy=False)
    if pixels.shape == image_format.shape and image_format.crop == 1:
        return pixels
    if image_format.dtype == "uint8" and pixels.shape[2] in (1, 3):
        return conform(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), image_format)
    if (pixels.shape[2], image_format.channels) == (3, 1):
        pixels = pixels @ LUMA[:, None]
    planes = [
        fit(Image.fromarray(plane), image_format.size, image_format.resize, image_format.crop)
        for plane in pixels.transpose(2, 0, 1)
    ]
    return np.broadcast_to(np.stack([np.asarray(plane) for plane in planes], axis=-1), image_format.shape)
