import os
import shutil

import pytest
from PIL import Image

from nas_attn.errors import UserError
from tests.data.photographs import save


def tree(*folders):
    return [f"{folder}/{number}.png" for folder in folders for number in range(5)]


def test_clutter_and_odd_names_change_nothing(pets, write, load):
    clean = load(pets).fingerprint
    write("pets/.ipynb_checkpoints/0.png", "pets/cat/.ipynb_checkpoints/0.png", "pets/__MACOSX/cat/0.png")
    write("pets/cat/._0.png", "pets/overview.png")
    (pets / "cat" / "notes.txt").write_text("tabby")
    (pets / "empty").mkdir()
    (pets / "cat" / "0.png").rename(pets / "cat" / "Mon chat préféré.PNG")
    (pets / "cat" / "1.png").rename(pets / "cat" / os.fsdecode(b"caf\xe9.png"))
    (pets / "dog" / "more").mkdir()
    (pets / "dog" / "0.png").rename(pets / "dog" / "more" / "0.png")
    (pets / "dog" / "loop").symlink_to(pets)
    dataset = load(pets)
    assert dataset.fingerprint == clean
    assert "overview.png" in dataset.notes[0]
    assert "cat/notes.txt" in dataset.notes[1]


def test_a_wrapping_folder_is_looked_through(pets, load):
    assert load(pets.parent).fingerprint == load(pets).fingerprint


@pytest.mark.parametrize("names", [("train", "val", "test"), ("Training", "valid", "seg_test")])
def test_split_folders_are_kept(write, load, names):
    folder = write(*tree(*(f"{name}/{label}" for name in names for label in ("cat", "dog"))), f"{names[1]}/cat/x.png")
    dataset = load(folder)
    assert dataset.classes == ["cat", "dog"]
    assert [len(split) for split in dataset.splits.values()] == [10, 11, 10]


def test_a_missing_split_is_taken_from_training(write, load):
    dataset = load(write(*tree("train/a", "train/b", "test/a", "test/b")))
    assert [len(split) for split in dataset.splits.values()] == [8, 2, 10]


def test_an_unlabelled_test_folder_is_left_out(write, load):
    dataset = load(write(*tree("train/a", "train/b", "test")))
    assert [len(split) for split in dataset.splits.values()] == [6, 2, 2]
    assert "test/0.png" in dataset.notes[0]


@pytest.mark.parametrize(
    "names",
    [["car", "train"], ["mask", "no_mask"], ["with_mask", "without_mask"], ["part1", "part2"], ["bottle", "label"]],
)
def test_classes_whose_names_could_mean_something_else(write, load, names):
    assert load(write(*tree(*names))).classes == names


@pytest.mark.parametrize(
    ("photograph", "mask"),
    [
        ("{label}/scan ({number}).png", "{label}/scan ({number})_mask.png"),
        ("{label}/{number}.png", "{label}/{number}_mask_1.png"),
        ("{label}/img{number}.png", "{label}/mask{number}.png"),
        ("{label}/{number}.png", "{label}/GroundTruth/{number}.png"),
        ("{label}/images/{number}.png", "{label}/masks/{number}.png"),
        ("images/{label}/{number}.png", "masks/{label}/{number}.png"),
        ("{label}/{number}.bmp", "{label}/{number}.png"),
    ],
)
def test_masks_are_left_out(pets, load, tmp_path, photograph, mask):
    for file in pets.glob("*/*"):
        image, names = Image.open(file), {"label": file.parent.name, "number": file.stem}
        save(image, tmp_path / "set" / photograph.format(**names))
        save(image.point(lambda value: 255 * (value > 40)), tmp_path / "set" / mask.format(**names))
    dataset = load(tmp_path / "set")
    assert dataset.fingerprint == load(pets).fingerprint
    assert dataset.shareable_notes == ["Left out 20 segmentation masks."]


def test_a_folder_called_images_is_no_class(write, load):
    dataset = load(write(*tree("train2017/fox/images", "train2017/owl/images", "val2017/images")))
    assert (dataset.classes, dataset.shareable_notes) == (
        ["fox", "owl"],
        ["Left out 5 images outside the class folders."],
    )


def test_one_class_spelt_differently_in_each_split(write, load):
    assert load(write(*tree("train/Café", "train/b", "val/cafe\u0301", "val/b"))).classes == ["Café", "b"]


def test_numbered_classes_are_in_numeric_order(write, load):
    assert load(write(*tree("10", "2", "1"))).classes == ["1", "2", "10"]


def test_leaks_and_strangers_in_the_users_splits_are_named(write, load):
    folder = write(*tree("train/a", "train/b", "test/a", "test/c"))
    shutil.copy(folder / "train/a/0.png", folder / "test/a/copy.png")
    shutil.copy(folder / "train/a/1.png", folder / "train/b/twin.png")
    notes = " ".join(load(folder).notes)
    assert all(text in notes for text in ("test/a/copy.png", "more than one label", "Not in the train split: c (5"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "holds no images"),
        (tree("cat"), "at least two classes"),
        (tree("train", "test"), "no class folders inside"),
        (tree("train/a", "train/b", "train_extra/a", "test/a"), "splits or classes"),
        (tree("train2017", "val2017"), "no class folders inside"),
        (tree("train2017", "val2017", "unlabeled2017"), "no class folders inside"),
        (tree("train/images", "val/images"), "no class folders inside"),
        (tree("fold1", "fold2"), "portions of the data"),
        (tree("Fold 1/a", "Fold 1/b", "Fold 2/a", "Fold 2/b"), "portions of the data"),
        (tree("patient1/a", "patient1/b", "patient2/a", "patient2/b"), "portions of the data"),
        (tree("images", "masks"), "That is segmentation"),
        (tree("train/images", "train/labels", "val/images", "val/labels"), "That is segmentation"),
        (tree("train", "train_masks"), "That is segmentation"),
        ([*tree("images"), "annotations/other.png"], "That is segmentation"),
        (tree("train/a", "train/b", "val/x", "val/y"), "training has none of them"),
        (["a/1.png", "b/1.png"], "too few images"),
    ],
)
def test_other_layouts_are_refused(write, load, files, message):
    with pytest.raises(UserError, match=message):
        load(write(*files))
