"""The images of the released study `format-1-photos`, made again from their seed."""

import numpy as np
from PIL import Image

COLOURS = {"green": (40, 160, 60), "red": (190, 50, 40), "violet": (120, 60, 170)}


def write_photos(folder):
    """Class folders of noisy squares on a noisy ground, with no splits."""
    rng = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (folder / name).mkdir(parents=True)
        for number in range(40):
            pixels = rng.integers(0, 200, (20, 20, 3))
            top, left = rng.integers(0, 12, 2)
            pixels[top : top + 8, left : left + 8] = np.add(colour, rng.integers(-40, 40, (8, 8, 3)))
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.png")
