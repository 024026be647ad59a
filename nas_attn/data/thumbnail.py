"""A small grey picture of a whole image. It is the same at every `image_size`, so copies and splits are too."""

import numpy as np
from PIL import Image, ImageOps

from nas_attn.data.decode import FULL_16_BITS, fit, flatten, in_mode, open_image
from nas_attn.data.formats import Traits

SIDE = 32


def thumbnail(image: Image.Image | np.ndarray, traits: Traits, file: str | None) -> bytes:
    """`image` has been through `conform`, which turns it upright, and decodes a JPEG file at a fraction of its size."""
    if isinstance(image, np.ndarray):
        return _shrunk(_picture(image, traits))
    is_large = min(traits.size) >= 4 * SIDE or (image.height, image.width) != traits.size
    if file and is_large and image.format in ("JPEG", "MPO"):
        with open_image(file) as again:
            again.draft(None, (2 * SIDE, 2 * SIDE))
            if sorted(again.size) != sorted(image.size):
                ImageOps.exif_transpose(again, in_place=True)
                return _shrunk(again)
    return _shrunk(flatten(image, traits.levels or FULL_16_BITS))


def _shrunk(image: Image.Image) -> bytes:
    return fit(in_mode(image, "L"), (SIDE, SIDE), "stretch").tobytes()


def _picture(pixels: np.ndarray, traits: Traits) -> Image.Image:
    if traits.eight_bit and traits.channels in (1, 3):
        return Image.fromarray((pixels[..., 0] if traits.channels == 1 else pixels).astype(np.uint8, copy=False))
    grey = pixels.mean(axis=2, dtype=float)
    return Image.fromarray(np.rint((grey - grey.min()) * (255 / (np.ptp(grey) or 1))).astype(np.uint8))
