import ast
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from nas_attn.data import decode
from nas_attn.data.decode import load_image, preprocess


@pytest.mark.parametrize("form", ["L.png", "P.gif", "RGB.bmp", "RGBA.png", "LA.png", "CMYK.tif", "CMYK.jpg"])
@pytest.mark.parametrize("channels", [1, 3])
def test_every_mode_shows_the_same_picture(tmp_path, clothes, form, channels):
    picture = clothes[0][0]
    Image.fromarray(picture).convert(form.split(".")[0]).save(
        tmp_path / form, **({"quality": 100} if "jpg" in form else {})
    )
    pixels = load_image(tmp_path / form, 28, channels, "crop")
    assert (pixels.shape, pixels.dtype) == ((28, 28, channels), np.uint8)
    assert np.abs(pixels.astype(int) - picture[..., None]).max() <= (2 if "jpg" in form else 0)


@pytest.mark.parametrize("name", ["deep.png", "deep.tif"])
def test_16_bits_are_scaled_not_clipped(tmp_path, clothes, name):
    Image.fromarray(clothes[0][0].astype(np.uint16) * 257).save(tmp_path / name)
    assert np.array_equal(load_image(tmp_path / name, 28, 1, "crop")[..., 0], clothes[0][0])


def test_transparent_parts_are_white_whatever_they_hide():
    image = Image.new("RGBA", (2, 1), (9, 9, 9, 0))
    image.putpixel((1, 0), (1, 2, 3, 255))
    assert preprocess(image, (1, 2), 3, "crop").tolist() == [[[255, 255, 255], [1, 2, 3]]]


def test_the_three_ways_to_fit():
    stripes = np.repeat(np.array([[50, 150, 250]], np.uint8), 30, axis=1).repeat(30, axis=0)
    fitted = {way: preprocess(Image.fromarray(stripes), (9, 9), 1, way)[..., 0] for way in ("crop", "stretch", "pad")}
    assert fitted["crop"][4, [1, 4, 7]].tolist() == [150, 150, 150]
    assert fitted["stretch"][0, [1, 4, 7]].tolist() == fitted["pad"][4, [1, 4, 7]].tolist() == [50, 150, 250]
    assert not fitted["pad"][[0, 2, 6, 8]].any()


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.tuples(*[st.integers(1, 200)] * 4), st.sampled_from(["crop", "stretch", "pad"]))
def test_any_shape_fits_any_size(sides, resize):
    pixels = preprocess(Image.new("RGB", sides[:2], "white"), sides[2:], 3, resize)
    assert pixels.shape == (*sides[2:], 3)
    assert pixels.max() == 255


def test_the_source_can_be_copied_into_an_export():
    nodes = list(ast.walk(ast.parse(Path(decode.__file__).read_text(encoding="utf-8"))))
    imported = {node.module.split(".")[0] for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert imported - sys.stdlib_module_names == {"PIL", "numpy"}
