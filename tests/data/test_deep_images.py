import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from nas_attn.data.decode import load_image
from nas_attn.errors import UserError


def save_png(path, pixels):
    """Pillow cannot write 16 bits in more than one channel."""
    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    chunks = b"IHDR" + header, b"IDAT" + rows, b"IEND"
    packed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(packed))


def save_tiff(path, pixels, compression):
    height, width, _ = pixels.shape
    strip = pixels.astype("<u2").tobytes()
    strip = zlib.compress(strip) if compression == 8 else strip
    tags = {256: width, 257: height, 258: 16, 259: compression, 262: 2, 273: 122, 277: 3, 278: height, 279: len(strip)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    path.write_bytes(b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + strip)


FORMS = {
    "rgb.png": save_png,
    "rgba.png": lambda path, pixels: save_png(path, np.dstack([pixels, np.full(pixels.shape[:2], 65535)])),
    "grey-alpha.png": lambda path, pixels: save_png(
        path, np.dstack([pixels[..., 0], np.full(pixels.shape[:2], 65535)])
    ),
    "plain.tif": lambda path, pixels: save_tiff(path, pixels, 1),
    "zipped.tif": lambda path, pixels: save_tiff(path, pixels, 8),
}


@pytest.mark.parametrize("form", FORMS)
def test_twelve_bit_colour_fills_the_range(tmp_path, load, contents, clothes, form):
    images = clothes[0][:36].reshape(12, 3, 28, 28).transpose(0, 2, 3, 1)
    images = images[..., [0, 0, 0]] if "grey" in form else images
    for number, pixels in enumerate(images):
        (tmp_path / str(number % 2)).mkdir(exist_ok=True)
        FORMS[form](tmp_path / f"{number % 2}/{number}{form}", (pixels * (4095 / 255)).round())
    dataset = load(tmp_path)
    assert contents(dataset) == {(pixels.tobytes(), str(number % 2)) for number, pixels in enumerate(images)}
    assert np.array_equal(load_image(tmp_path / f"0/0{form}", **dataset.preprocessing), images[0])


@pytest.mark.parametrize(
    ("dtype", "mark"),
    [("uint16", 65535), ("uint16", 60000), ("int32", -32768), ("float32", -3.4e38), ("float32", -9999)],
)
def test_a_no_data_pixel_changes_only_itself(tmp_path, load, clothes, dtype, mark):
    for number, pixels in enumerate((clothes[0][:12] * (1023 / 255)).round().astype(dtype)):
        if number == 0:
            pixels[0, 0] = mark
        (tmp_path / str(number % 2)).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / f"{number % 2}/{number}.tif")
    dataset = load(tmp_path)
    assert dataset.levels == (0, 1023) and "missing data, are clipped in 1 image" in " ".join(dataset.notes)
    pixels = load_image(tmp_path / "0/0.tif", **dataset.preprocessing)
    assert np.array_equal(pixels.ravel()[1:], clothes[0][0].ravel()[1:])


def test_an_array_with_a_no_data_value_does_not_decide_the_normalisation(tmp_path, load, clothes):
    x = clothes[0][:30] / 255
    x[3, 0, 0] = -9999
    np.savez(tmp_path / "a.npz", x=x, y=np.arange(30) % 2)
    dataset = load(tmp_path / "a.npz")
    assert dataset.std[0] < 1 and "x[3] (holds the no-data value -9999" in dataset.notes[0]


def test_a_stack_is_named_and_a_preview_or_an_animation_is_no_stack(pets, load, clothes):
    pages = [Image.fromarray(pixels) for pixels in clothes[0][30:35]]
    pages[0].save(pets / "cat/stack.tif", save_all=True, append_images=pages[1:3])
    pages[3].save(pets / "cat/preview.tif", save_all=True, append_images=[pages[3].reduce(4)])
    pages[4].save(pets / "cat/moving.gif", save_all=True, append_images=pages[:1])
    dataset = load(pets)
    assert "cat/stack.tif (has 3 pages" in dataset.notes[0] and "first frame" in dataset.notes[1]
    assert (dataset.shape, sum(map(len, dataset.splits.values()))) == ((1, 28, 28), 22)
    for file in [*pets.glob("*/*.png"), pets / "cat/preview.tif", pets / "cat/moving.gif"]:
        file.unlink()
    with pytest.raises(UserError, match="has 3 pages"):
        load(pets)
