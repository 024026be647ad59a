import os
import shutil

import pytest

from nas_attn.errors import UserError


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


def test_trains_are_a_class(write, load):
    assert load(write(*tree("car", "train"))).classes == ["car", "train"]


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
        (["a/1.png", "b/1.png"], "too few images"),
    ],
)
def test_other_layouts_are_refused(write, load, files, message):
    with pytest.raises(UserError, match=message):
        load(write(*files))
