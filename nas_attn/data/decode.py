"""How an image file becomes a network's input.

Exports copy this source, so it imports only Pillow, NumPy and the standard library.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image, ImageOps

DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
FULL_16_BITS = (0, 65535)
LOW_BYTES = "low bytes"
LETTERBOX_GREY = 114


def load_image(
    path: str | os.PathLike[str],
    size: int | tuple[int, int],
    channels: int,
    resize: str,
    levels: tuple[int, int] = FULL_16_BITS,
    crop: float = 1.0,
) -> np.ndarray:
    """The picture as uint8 H×W×C, upright, with transparent parts white.

    `size` is (height, width), `channels` 1 or 3, and `resize` one of crop, stretch, pad and letterbox.
    `levels` are the values that mean black and white in files of more than 8 bits.
    `crop` is the central fraction of each side that is kept after resizing.
    """
    with open_image(path) as image:
        return preprocess(image, (size, size) if isinstance(size, int) else size, channels, resize, levels, crop)


@contextmanager
def open_image(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    # Given a name instead of a file, Pillow memory-maps it, which scrambles a rotated, uncompressed TIFF.
    with open(path, "rb") as file, Image.open(file) as image:  # noqa: PTH123
        # Pillow keeps only the high byte of 16-bit colour. Told the opposite byte order, it gives the low one.
        if image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[:1]):
            low = Image.open(file)
            low.tile = [tile._replace(args=swap_bytes(tile.args)) for tile in low.tile]
            low.load()
            image.info[LOW_BYTES] = low.getchannel("G") if image.tile[0].args == "LA;16B" else low
        yield image


def swap_bytes(arguments: Any) -> Any:
    """A decoder's arguments, which start with a raw mode such as RGB;16B, for the other byte order."""
    if not isinstance(arguments, str):
        return swap_bytes(arguments[0]), *arguments[1:]
    if arguments == "LA;16B":  # has no counterpart, but its four bytes can be read as four channels
        return "RGBA"
    is_big = arguments.endswith("B") or (arguments.endswith("N") and sys.byteorder == "big")
    return arguments[:-1] + ("L" if is_big else "B")


def deep_values(image: Image.Image) -> np.ndarray:
    """The values of an image of more than 8 bits, as H×W or H×W×3."""
    if LOW_BYTES not in image.info:
        return np.asarray(image, np.float32)
    high, low = (np.asarray(part.convert("RGB"), np.float32) for part in (image, image.info[LOW_BYTES]))
    return 256 * high + low


def preprocess(
    image: Image.Image,
    size: tuple[int, int],
    channels: int,
    resize: str,
    levels: tuple[int, int] = FULL_16_BITS,
    crop: float = 1.0,
) -> np.ndarray:
    # JPEG can decode at a fraction of its size, several times faster. Twice the target leaves room to antialias.
    if resize != "letterbox":
        image.draft(None, (round(2 * max(size) / crop),) * 2)
    ImageOps.exif_transpose(image, in_place=True)
    if LOW_BYTES in image.info:
        ImageOps.exif_transpose(image.info[LOW_BYTES], in_place=True)
    image = in_mode(flatten(image, levels), "L" if channels == 1 else "RGB")
    return np.array(fit(image, size, resize, crop)).reshape(*size, channels)


def flatten(image: Image.Image, levels: tuple[int, int]) -> Image.Image:
    """The image in 8 bits, laid on white."""
    if image.mode in DEEP_MODES or (LOW_BYTES in image.info and tuple(levels) != FULL_16_BITS):
        # Pillow's own conversion clips at 255 instead of scaling.
        black, white = levels
        scaled = (np.nan_to_num(deep_values(image)).clip(black, white) - black) * (255 / (white - black))
        deep, image = image, Image.fromarray(scaled.round().astype(np.uint8))
        if deep.mode == "RGBA":
            image.putalpha(deep.getchannel("A"))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)  # which would copy it


def fit(image: Image.Image, size: tuple[int, int], resize: str, crop: float = 1.0) -> Image.Image:
    """Bring an image to (height, width): keep its centre (crop), distort it (stretch) or add black bars (pad).

    A letterbox has grey bars and no antialiasing, which is what Ultralytics' networks are trained on.
    """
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
    if resize not in ("pad", "letterbox"):
        raise ValueError(f"resize must be crop, stretch, pad or letterbox, not {resize!r}")
    # ImageOps.pad fails on a strip so thin that a side rounds to nothing.
    corner, inner = window((image.height, image.width), size, resize)
    if resize == "pad":
        canvas, scaled = Image.new(image.mode, (width, height)), image.resize(inner, Image.Resampling.BILINEAR)
    else:
        canvas = Image.new("L", (width, height), LETTERBOX_GREY * (image.mode != "F")).convert(image.mode)
        scaled = image.transform(inner, Image.Transform.EXTENT, (0, 0, *image.size), Image.Resampling.BILINEAR)
    canvas.paste(scaled, corner)
    return canvas


def window(own: tuple[int, int], size: tuple[int, int], resize: str) -> tuple[tuple[int, int], tuple[int, int]]:
    """The (left, top) and (width, height) at which padding or stretching to `size` puts an image of size `own`."""
    height, width = size
    scale = min(width / own[1], height / own[0])
    inner = (width, height) if resize == "stretch" else (max(1, round(own[1] * scale)), max(1, round(own[0] * scale)))
    return ((width - inner[0]) // 2, (height - inner[1]) // 2), inner
