import os
import shutil
import subprocess
import sys

import pytest

from nas_attn.data import prepare as preparing
from nas_attn.data.dataset import Dataset

HOLD = (
    "import sys; from nas_attn.data.settings import DataSettings\n"
    "from nas_attn.tasks.classification.readers.prepare import prepare\n"
    "dataset = prepare(DataSettings(source=sys.argv[1]), progress=False)\n"
    "print(dataset.fingerprint, flush=True); sys.stdin.read()"
)


def holder(source):
    return subprocess.Popen(
        [sys.executable, "-c", HOLD, source], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def stored(cache):
    return {folder.name for folder in (cache / "datasets").iterdir()}


def test_unchanged_files_are_not_read_again(pets, load, monkeypatch):
    first = load(pets)
    monkeypatch.setattr(preparing, "build", None)
    assert load(pets).folder == first.folder


def test_an_edit_that_keeps_size_and_date_is_noticed(pets, write, load):
    file = write("pets/cat/x.bmp") / "pets/cat/x.bmp"
    before, status = load(pets).fingerprint, file.stat()
    write("pets/cat/x.bmp")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert file.stat().st_size == status.st_size
    assert load(pets).fingerprint != before


def test_old_versions_go_but_never_one_in_use(pets, write, load, cache):
    def change():
        write("pets/cat/0.png")
        return load(pets).fingerprint

    with holder(pets) as first, holder(pets) as second:  # both prepare at once
        theirs = first.stdout.readline().strip()
        assert second.stdout.readline().strip() == theirs
        ours = Dataset.open(cache / "datasets" / change())
        versions = [change() for _ in range(4)]
        assert stored(cache) == {theirs, ours.fingerprint, *versions[-2:]}
        first.kill()
    del ours
    latest = change()
    assert stored(cache) == {versions[-1], latest}
    assert [file.name for file in (cache / "leases").iterdir() if file.suffix != ".lock"] == []


def test_data_unused_for_a_month_and_abandoned_work_are_cleared(pets, load, cache):
    os.utime(load(pets).folder, (0, 0))
    (cache / "scratch" / "killed").mkdir()
    latest = load(pets, seed=1).fingerprint
    assert stored(cache) == {latest}
    assert not list((cache / "scratch").iterdir())


@pytest.mark.parametrize("damage", [os.remove, lambda file: os.truncate(file, 200)])
def test_a_damaged_entry_is_made_again(pets, load, contents, damage):
    dataset = load(pets)
    expected = contents(dataset)
    damage(dataset.folder / "val-images.npy")
    assert contents(load(pets)) == expected


def test_a_copied_folder_is_enough(pets, load, contents, tmp_path, cache):
    dataset = load(pets)
    assert {file.suffix for file in dataset.folder.iterdir()} == {".json", ".npy"}
    expected, copy = contents(dataset), shutil.copytree(dataset.folder, tmp_path / "node" / dataset.fingerprint)
    shutil.rmtree(pets)
    shutil.rmtree(cache)
    assert contents(Dataset.open(copy)) == expected


def test_sources_that_share_a_folder_keep_their_own_notes(pets, load):
    clean = load(pets)
    (pets / "cat" / "broken.png").touch()
    assert load(pets).folder == clean.folder
    assert "broken.png" in load(pets).notes[0]
