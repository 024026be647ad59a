import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw

from nas_attn.data.neighbours import layouts, nearest
from tests.data.photographs import CHANGES, photograph, save


def save_with_copies(folder, originals):
    for number, image in enumerate(originals):
        for name, change in {"original": lambda same: same, **CHANGES}.items():
            save(change(image), folder / "ab"[number % 2] / f"{number}-{name}.bmp")


def groups_by_original(rows):
    found = {}
    for file, row in rows.items():
        found.setdefault(file.rpartition("/")[2].partition("-")[0], set()).add((row["group"], row["split"]))
    return found


def test_every_kind_of_copy_joins_its_original_and_nothing_else(tmp_path, load, rows_of):
    save_with_copies(tmp_path / "set", [photograph(seed) for seed in range(16)])
    dataset = load(tmp_path / "set", image_size=16)
    found = groups_by_original(rows_of(dataset))
    assert [len(each) for each in found.values()] == [1] * 16
    assert len(set.union(*found.values())) == 16
    assert dataset.notes == ["144 images are copies of 16 photographs; no split made here parts them."]


def test_copies_of_real_photographs_are_found(shared, tmp_path, load, rows_of):
    files = sorted((shared / "data/flowers").glob("*/*"))[::10]
    save_with_copies(tmp_path / "set", [Image.open(file).convert("RGB").reduce(2) for file in files])
    found = groups_by_original(rows_of(load(tmp_path / "set", image_size=16)))
    assert sum(map(len, found.values())) == len(set.union(*found.values())) <= len(files) + 2


@pytest.mark.parametrize("count", [24, 200])
def test_centred_objects_on_plain_ground_are_not_lumped(tmp_path, load, count):
    rng, images = np.random.default_rng(0), []
    for number in range(count):
        image, (x, y), (a, b) = Image.new("L", (48, 48), 30), rng.uniform(22, 26, 2), rng.uniform(11, 17, 2)
        draw = ImageDraw.Draw(image)
        (draw.ellipse if number % 2 else draw.rectangle)((x - a, y - b, x + a, y + b), fill=int(rng.integers(150, 230)))
        images.append(np.asarray(image) + rng.integers(0, 9, (48, 48), np.uint8))
    np.savez(tmp_path / "shapes.npz", x=images, y=np.arange(count) % 2)
    groups = np.concatenate([split.groups for split in load(tmp_path / "shapes.npz").splits.values()])
    assert np.bincount(groups).max() <= 2 and len(set(groups)) >= 0.9 * count


def test_clothes_that_look_alike_stay_apart(tmp_path, load, clothes):
    np.savez(tmp_path / "clothes.npz", x=clothes[0][:600], y=clothes[1][:600])
    assert len({group for split in load(tmp_path / "clothes.npz").splits.values() for group in split.groups}) >= 590


def test_parts_on_one_fixture_are_told_apart_and_their_exposures_joined(tmp_path, load, rows_of):
    for number in range(20):
        scene = photograph(0, (64, 64))
        scene.paste(photograph(1 + number, (64, 64)).crop((20, 20, 44, 44)), (20, 20))
        for gain in (0.5, 0.8, 1, 1.3):
            save(scene.point(lambda value: value * gain), tmp_path / f"set/{number % 2}/{number}-{gain}.bmp")  # noqa: B023
    found = groups_by_original(rows_of(load(tmp_path / "set")))
    assert sum(map(len, found.values())) == len(set.union(*found.values())) == 20


def test_roboflows_names_join_copies_within_a_class(tmp_path, load, rows_of):
    for number in range(36):  # unrelated pixels, as after a mosaic
        save(photograph(number), tmp_path / f"set/{number % 2}/{number // 6}-x_jpg.rf.{number:032x}.jpg")
    found = groups_by_original(rows_of(load(tmp_path / "set")))
    assert [len(each) for each in found.values()] == [2] * 6


def test_leaks_in_the_users_splits_are_counted_and_the_splits_kept(tmp_path, load):
    for number in range(30):
        save(photograph(number), tmp_path / f"set/{'train' if number < 24 else 'test'}/{number % 2}/{number}.png")
    for number in (0, 1):
        save(CHANGES["several"](photograph(number)), tmp_path / f"set/test/{number}/secret.png")
    dataset = load(tmp_path / "set")
    train, val, test = (set(split.groups) for split in dataset.splits.values())
    assert (len(train & test), len(val & (train | test)), len(dataset.splits["test"])) == (2, 0, 8)
    assert dataset.shareable_notes[-1].startswith("2 of 8 test images have a copy in training")
    assert "secret.png" in dataset.notes[-1]


def test_groups_join_declared_groups_with_copies(pets, load, rows_of):
    shutil.copy(pets / "cat/0.png", pets / "cat/again.png")
    owners = {"cat/0.png": "ann", "cat/1.png": "ann", "cat/again.png": "bob", "dog/0.png": "bob"}
    names = [f"{file.parent.name}/{file.name}" for file in pets.glob("*/*")]
    (pets / "t.csv").write_text("path,label,group\n" + "".join(f"{n},{n[:3]},{owners.get(n, '')}\n" for n in names))
    rows = rows_of(load(pets / "t.csv"))
    assert len({(rows[f"pets/{name}"]["group"], rows[f"pets/{name}"]["split"]) for name in owners}) == 1
    assert len({row["group"] for row in rows.values()}) == 21 - 3


def test_the_forest_finds_mirrored_twins_among_thousands():
    rng = np.random.default_rng(0)
    thumbnails = rng.integers(20, 230, (5000, 8, 8), np.uint8).repeat(4, 1).repeat(4, 2)
    thumbnails[-200:] = thumbnails[:200, :, ::-1] + rng.integers(0, 20, (200, 32, 32), np.uint8)
    near = nearest(layouts(thumbnails, np.arange(5000)))
    assert np.array_equal(near.image[-200:, 0], np.arange(200)) and (near.flip[-200:, 0] == 1).all()
