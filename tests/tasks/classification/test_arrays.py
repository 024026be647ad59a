import numpy as np
import pytest

from nas_attn.errors import UserError


@pytest.fixture
def read(tmp_path, load):
    def read(settings=None, **arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return load(tmp_path / "data.npz", **(settings or {}))

    return read


@pytest.fixture
def x(clothes):
    return clothes[0][:30]


Y = np.arange(30) % 3


def test_the_usual_spellings_are_the_same_data(read, x, contents):
    plain = read(x=x, y=Y)
    assert contents(plain) == {(image.tobytes(), str(label)) for image, label in zip(x, Y, strict=True)}
    for arrays in (
        {"X_train": x[..., None], "Y_train": np.eye(3)[Y]},
        {"train_images": x[:, None].astype(np.int64), "train_labels": Y[:, None]},
        {"images": np.asfortranarray(x), "labels": Y.astype("S1")},
    ):
        assert read(**arrays).fingerprint == plain.fingerprint


def test_many_channels_of_floats_lose_nothing(read, contents):
    x = np.random.default_rng(0).normal(1e4, 0.5, (30, 13, 8, 8)).astype(np.float32)
    x[:, 0] = 7
    dataset = read(x=x, y=Y)
    assert dataset.shape == (13, 8, 8)
    assert {pixels for pixels, _ in contents(dataset)} == {image.transpose(1, 2, 0).tobytes() for image in x}
    assert dataset.std == pytest.approx([1] + [0.5] * 12, rel=0.1)
    small = read({"image_size": 4}, x=x, y=Y)
    assert small.shape == (13, 4, 4)
    assert small.mean == pytest.approx(dataset.mean, abs=0.1)


def test_one_value_past_8_bits_makes_everything_float(read, clothes):
    x = clothes[0][:100].astype(np.uint16)
    x[1, 0, 0] = 4000
    assert max(split.images.max() for split in read(x=x, y=np.arange(100) % 2).splits.values()) == 4000


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_grey_and_colour_convert(read, x, dtype):
    grey = read(x=x.astype(dtype), y=Y)
    assert read({"channels": 3}, x=x.astype(dtype), y=Y).shape == (3, 28, 28)
    back = read({"channels": 1}, x=np.stack([x] * 3, -1).astype(dtype), y=Y)
    totals = [sum(split.images.sum(dtype=float) for split in d.splits.values()) for d in (grey, back)]
    assert totals[0] == pytest.approx(totals[1])


def test_splits_classes_groups_and_bad_images(read, x):
    x = x.astype(np.float32)
    x[4, 0, 0] = np.nan
    arrays = {
        "x_train": x[:24],
        "y_train": Y[:24],
        "groups_train": np.arange(24) // 6,
        "x_val": x[24:],
        "y_val": Y[24:],
    }
    dataset = read(**arrays, classes=["z", "y", "x"])
    assert dataset.classes == ["z", "y", "x"]
    assert "x_train[4] (holds NaN" in dataset.notes[0]
    assert len(dataset.splits["val"]) == 6
    assert len(dataset.splits["test"]) in (5, 6)


def test_an_ambiguous_layout_must_be_named(read):
    x = np.random.default_rng(0).random((30, 6, 7, 8))
    with pytest.raises(UserError, match=r"data\.layout"):
        read(x=x, y=Y)
    assert read({"layout": "NCHW"}, x=x, y=Y).shape == (6, 7, 8)


def test_mistakes_are_refused_with_their_cause(read, x, tmp_path, load):
    for arrays, message in (
        ({"arr_0": x, "arr_1": Y}, "x_train and y_train.*arr_0"),
        ({"x": x, "y": Y, "x_val": np.stack([x] * 4, -1), "y_val": Y}, "1 or 4 channels"),
        ({"x": x, "y": Y[:5]}, "one entry for each image"),
        ({"x": x.reshape(30, -1), "y": Y}, "N×H×W"),
        ({"x": x, "y": Y + 0.5}, "That is regression"),
        ({"x": x, "y": x > 40}, "That is segmentation"),
        ({"x": x, "y": np.where(Y, Y, np.nan)}, "none missing"),
        ({"x": x, "y": np.ones((30, 3))}, "That is multi-label"),
        ({"x": x, "y": Y.astype(object)}, "not a plain array"),
        ({"x": x, "y": Y, "classes": ["a", "b"]}, r"outside 0\.\.1"),
        ({"x": x[:0], "y": Y[:0]}, "no image"),
        ({"x_test": x, "y_test": Y}, "no readable training images"),
    ):
        with pytest.raises(UserError, match=message):
            read(**arrays)
    (tmp_path / "data.npz").write_text("not an archive")
    with pytest.raises(UserError, match="damaged"):
        load(tmp_path / "data.npz")
