"""How an image file becomes a network's input.

Exports copy this source, so it imports only Pillow, NumPy and the standard library.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps

DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
FULL_16_BITS = (0, 65535)


def load_image(
    path: str | os.PathLike[str],
    size: int | tuple[int, int],
    channels: int,
    resize: str,
    levels: tuple[int, int] = FULL_16_BITS,
    crop: float = 1.0,
) -> np.ndarray:
    """The picture as uint8 H×W×C, upright, with transparent parts white.

    `size` is (height, width), `channels` 1 or 3, and `resize` one of crop, stretch and pad.
    `levels` are the values that mean black and white in files of more than 8 bits.
    `crop` is the central fraction of each side that is kept after resizing.
    """
    with open_image(path) as image:
        return preprocess(image, (size, size) if isinstance(size, int) else size, channels, resize, levels, crop)


@contextmanager
def open_image(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    # Given a name instead of a file, Pillow memory-maps it, which scrambles a rotated, uncompressed TIFF.
    with open(path, "rb") as file, Image.open(file) as image:  # noqa: PTH123
        yield image


def preprocess(
    image: Image.Image,
    size: tuple[int, int],
    channels: int,
    resize: str,
    levels: tuple[int, int] = FULL_16_BITS,
    crop: float = 1.0,
) -> np.ndarray:
    # JPEG can decode at a fraction of its size, several times faster. Twice the target leaves room to antialias.
    image.draft(None, (round(2 * max(size) / crop),) * 2)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode in DEEP_MODES:
        # Pillow's own conversion clips at 255 instead of scaling.
        black, white = levels
        scaled = (np.nan_to_num(np.asarray(image, np.float32)) - black) * (255 / (white - black))
        image = Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    return np.array(fit(image, size, resize, crop)).reshape(*size, channels)


def fit(image: Image.Image, size: tuple[int, int], resize: str, crop: float = 1.0) -> Image.Image:
    """Bring an image to (height, width): keep its centre (crop), distort it (stretch) or add black bars (pad)."""
    height, width = size
    if crop < 1:
        larger = fit(image, (round(height / crop), round(width / crop)), resize)
        left, top = (larger.width - width) // 2, (larger.height - height) // 2
        return larger.crop((left, top, left + width, top + height))
    if image.size == (width, height):
        return image
    if resize == "crop":
        return ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
    if resize == "stretch":
        return image.resize((width, height), Image.Resampling.BILINEAR)
    if resize != "pad":
        raise ValueError(f"resize must be crop, stretch or pad, not {resize!r}")
    # ImageOps.pad fails on a strip so thin that a side rounds to nothing.
    corner, inner = window((image.height, image.width), size, resize)
    canvas = Image.new(image.mode, (width, height))
    canvas.paste(image.resize(inner, Image.Resampling.BILINEAR), corner)
    return canvas


def window(own: tuple[int, int], size: tuple[int, int], resize: str) -> tuple[tuple[int, int], tuple[int, int]]:
    """The (left, top) and (width, height) at which padding or stretching to `size` puts an image of size `own`."""
    height, width = size
    scale = min(width / own[1], height / own[0])
    inner = (max(1, round(own[1] * scale)), max(1, round(own[0] * scale))) if resize == "pad" else (width, height)
    return ((width - inner[0]) // 2, (height - inner[1]) // 2), inner
