import pickle
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from nas_attn.data import scan
from nas_attn.data.decode import load_image
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError
from nas_attn.tasks.classification.readers.prepare import prepare


def test_training_sees_exactly_what_load_image_gives(pets, load, contents, clothes):
    Image.fromarray(clothes[0][50:53].transpose(1, 2, 0)).resize((900, 500)).save(pets / "cat" / "big.jpg")
    dataset = load(pets, image_size=[20, 30], resize="pad")
    assert dataset.shape == (3, 20, 30)
    assert contents(dataset) == {
        (load_image(file, **dataset.preprocessing).tobytes(), file.parent.name) for file in pets.glob("*/*")
    }
    pixels = np.asarray(dataset.splits["train"].images, float)
    assert np.allclose([dataset.mean, dataset.std], [pixels.mean((0, 1, 2)), pixels.std((0, 1, 2))])


def test_crop_keeps_the_centre_of_the_resized_image_in_files_and_arrays(pets, load, contents, clothes, tmp_path):
    dataset, files = load(pets, crop=0.875), list(pets.glob("*/*"))
    centres = {(load_image(file, 32, 1, "crop")[2:30, 2:30].tobytes(), file.parent.name) for file in files}
    assert contents(dataset) == centres
    assert (load_image(files[0], **dataset.preprocessing).tobytes(), files[0].parent.name) in centres
    np.savez(tmp_path / "pets.npz", x=clothes[0][:20], y=np.repeat(["cat", "dog"], 10))
    assert contents(load(tmp_path / "pets.npz", crop=0.875)) == centres


def test_one_odd_image_among_many_decides_size_and_channels(write, load):
    folder = write(*(f"{label}/{number:02}.png" for label in "ab" for number in range(50)))
    assert load(folder).shape == (1, 28, 28)
    Image.new("RGB", (28, 28), "red").save(folder / "a" / "01.png")
    assert load(folder).shape == (3, 28, 28)
    Image.new("L", (30, 28)).save(folder / "a" / "01.png")
    assert load(folder).shape == (1, 224, 224)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_photographs_are_turned_upright(tmp_path, load, contents, clothes, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = clothes[0][:8, :, 4:24]
    for number, pixels in enumerate(upright):
        (tmp_path / str(number % 2)).mkdir(exist_ok=True)
        Image.fromarray(np.rot90(pixels)).save(tmp_path / f"{number % 2}/{number}.{suffix}", exif=exif, lossless=True)
    dataset = load(tmp_path, channels=1)
    assert dataset.shape == (1, 28, 20)
    assert contents(dataset) == {(pixels.tobytes(), str(number % 2)) for number, pixels in enumerate(upright)}


def test_twelve_bit_images_share_one_scale_that_fills_the_range(pets, load, contents):
    expected = contents(load(pets))
    for file in pets.glob("*/*"):
        Image.fromarray((load_image(file, 28, 1, "crop")[..., 0] * (4095 / 255)).round().astype(np.uint16)).save(file)
    dataset = load(pets)
    assert dataset.levels == (0, 4095)
    assert contents(dataset) == expected
    assert (load_image(pets / "cat/0.png", **dataset.preprocessing).tobytes(), "cat") in expected


def test_unreadable_images_and_tiny_classes_are_named(pets, write, load):
    write("pets/axolotl/only.png")
    (pets / "cat" / "empty.jpg").touch()
    (pets / "dog" / "cut.png").write_bytes((pets / "dog" / "0.png").read_bytes()[:150])
    dataset = load(pets)
    notes = " ".join(dataset.notes)
    assert all(name in notes for name in ("cat/empty.jpg", "dog/cut.png", "axolotl (1 image)"))
    assert sum(map(len, dataset.splits.values())) == 21
    assert dataset.classes.index("axolotl") in dataset.splits["train"].labels
    assert load(pets).notes == dataset.notes


def test_images_that_all_fail_after_their_header_are_refused(write, load):
    folder = write("a/1.bmp", "b/1.bmp")
    for file in folder.glob("*/*"):
        file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"no image .* can be read: a/1\.bmp"):
        load(folder)


def test_duplicates_in_another_format_stay_in_one_split(pets, load, contents):
    for file in list(pets.glob("*/*")):
        with Image.open(file) as image:
            image.save(file.with_suffix(".bmp"))
    dataset = load(pets)
    assert sum(len(contents(dataset, name)) for name in dataset.splits) == len(contents(dataset)) == 20


def test_the_fingerprint_follows_content_not_names(pets, load):
    before = load(pets).fingerprint
    moved = shutil.move(pets, pets.with_name("moved"))
    (moved / "cat" / "0.png").rename(moved / "cat" / "zebra.png")
    assert load(moved).fingerprint == before
    assert load(moved, seed=1).fingerprint != before
    (moved / "cat" / "1.png").rename(moved / "dog" / "x.png")
    assert load(moved).fingerprint != before


def test_a_subset_of_training_images_leaves_the_other_splits_alone(pets, load, contents):
    whole, part = load(pets), load(pets, max_train=6)
    assert np.bincount(part.splits["train"].labels).tolist() == [3, 3]
    assert contents(part, "train") < contents(whole, "train")
    assert contents(part, "val", "test") == contents(whole, "val", "test")


def test_worker_processes_give_what_threads_give(pets, load, monkeypatch, cache):
    (pets / "cat" / "empty.jpg").touch()
    threaded = load(pets)
    monkeypatch.setenv("NAS_ATTN_CACHE", str(cache / "other"))
    monkeypatch.setattr(scan, "FILES_WORTH_PROCESSES", 10)
    monkeypatch.setattr(scan, "PROBES", 2)
    again = load(pets)
    assert (again.fingerprint, again.notes) == (threaded.fingerprint, threaded.notes)


def test_memory_does_not_follow_the_size_of_the_data(tmp_path, load, clothes):
    np.savez(tmp_path / "big.npz", x=clothes[0][:700].repeat(10, 1).repeat(10, 2), y=clothes[1][:700])
    tracemalloc.start()
    try:
        dataset = load(tmp_path / "big.npz", image_size=280)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert isinstance(dataset.splits["train"].images, np.memmap)
    assert peak < 700 * 280 * 280 / 3
    assert len(pickle.dumps(dataset)) < 1000
    assert pickle.loads(pickle.dumps(dataset)).fingerprint == dataset.fingerprint


def test_progress_goes_to_standard_error(pets, capsys):
    prepare(DataSettings(source=str(pets)))
    printed = capsys.readouterr()
    assert "20/20" in printed.err
    assert not printed.out


def test_settings_are_light_and_preparing_needs_no_torch(pets):
    script = (
        "import sys; from nas_attn.data.settings import DataSettings\n"
        "assert not {'numpy', 'PIL', 'torch'} & set(sys.modules)\n"
        "from nas_attn.tasks.classification.readers.prepare import prepare\n"
        "for source in sys.argv[1], 'fashion-mnist-sample': prepare(DataSettings(source=source))\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, pets], check=True)


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("cifar-10", {}, "Did you mean 'cifar10'"),
        ("labels.csv", {}, "does not exist"),
        ("pets/cat/0.png", {}, "not a folder"),
        ("pets/cat", {}, "no class folders"),
        ("pets", {"channels": 4}, "cannot be given 4"),
        ("pets", {"max_train": 1}, "each of the 2 classes"),
        ("pets", {"val_fraction": 0.9}, "no images to train on"),
        ("pets", {"group_column": "patient"}, "only to a CSV"),
    ],
)
def test_mistakes_are_refused_with_their_cause(pets, load, cache, source, settings, message):
    with pytest.raises(UserError, match=message):
        load(pets.parent / source, **settings)
    assert not [*cache.glob("datasets/*"), *cache.glob("scratch/*")]


def test_a_disk_too_small_is_refused_before_decoding(pets, load, monkeypatch):
    usage = shutil.disk_usage(pets)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match="larger disk"):
        load(pets)


def test_real_photographs(shared, load):
    dataset = load(shared / "data" / "flowers")
    assert dataset.shape == (3, 224, 224)
    assert [np.bincount(split.labels).tolist() for split in dataset.splits.values()] == [[28] * 5, [6] * 5, [6] * 5]
