"""Made-up photographs, and the ways in which copies of one differ."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageOps


def photograph(seed, size=(96, 72)):
    """Patches of colour at several scales, so that detail falls off as it does in real scenes."""
    rng = np.random.default_rng(seed)
    layers = [Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)) for side in (3, 6, 12, 24)]
    pixels = sum(np.asarray(layer.resize(size, Image.Resampling.BICUBIC), float) for layer in layers) / len(layers)
    return Image.fromarray((2 * pixels - 140).clip(0, 255).astype(np.uint8))


def compressed(image, quality):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def cropped(image, left, top, right, bottom):
    width, height = image.size
    return image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


CHANGES = {
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.5),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.5),
    "gamma": lambda image: image.point(lambda value: 255 * (value / 255) ** 0.6),
    "smaller": lambda image: image.resize((round(0.7 * image.width), round(0.7 * image.height))),
    "compressed": lambda image: compressed(image, 40),
    "mirrored": ImageOps.mirror,
    "cropped": lambda image: cropped(image, 0.07, 0.03, 0.02, 0.06),
    "several": lambda image: compressed(CHANGES["darker"](ImageOps.mirror(cropped(image, 0, 0.05, 0.05, 0))), 75),
}


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
