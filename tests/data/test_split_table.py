import shutil

import numpy as np
import pytest

import nas_attn
from nas_attn.errors import UserError
from tests.data.photographs import CHANGES, photograph, save


@pytest.fixture
def album(tmp_path):
    for number in range(60):
        save(photograph(number, (200, 150)), tmp_path / f"album/{'abc'[number % 3]}/private{number}.jpg")
    save(CHANGES["smaller"](photograph(0, (200, 150))), tmp_path / "album/a/private, é.jpg")
    return tmp_path / "album"


def places(rows):
    return {file: row["split"] for file, row in rows.items()}


def test_no_setting_of_size_moves_an_image(album, load, rows_of):
    sizes = [{"image_size": 12}, {"image_size": 100, "resize": "pad", "channels": 1}, {"image_size": 32, "crop": 0.8}]
    first, *others = (places(rows_of(load(album, max_train=20, **each))) for each in sizes)
    assert others == [first, first]
    assert places(rows_of(load(album, max_train=20, seed=1, **sizes[0]))) != first


def test_a_new_image_moves_at_most_two_others(album, load, rows_of):
    before = places(rows_of(load(album, image_size=12)))
    for number in range(60, 64):
        save(photograph(number), album / f"b/{number}.png")
        after = places(rows_of(load(album, image_size=12)))
        assert sum(after[file] != split for file, split in before.items()) <= 2
        before = after


def test_the_planned_table_is_a_source_that_gives_the_same_data(album, tiny, load, tmp_path):
    table, study = tmp_path / "elsewhere/splits.csv", tiny | {"data": {"source": str(album), "image_size": 16}}
    assert str(table) in nas_attn.plan(study, progress=False, splits=table)
    lines = table.read_text("utf-8").splitlines()
    assert (lines[0], len(lines)) == ("file,label,group,split", 62)
    assert len({line.split(",")[-2] for line in lines[1:]}) == 60
    assert load(table, image_size=16, seed=5).fingerprint == load(album, image_size=16).fingerprint


def test_the_table_replaces_no_other_file(pets, tiny):
    (labels := pets / "labels.csv").write_text("path,label\n")
    for file, source, message in (labels, pets, "left alone"), (labels, labels, "data.source"), (pets, pets, ".csv"):
        with pytest.raises(UserError, match=message):
            nas_attn.plan(tiny | {"data": str(source)}, progress=False, splits=file)
    assert labels.read_text() == "path,label\n"


def test_sources_with_the_same_content_keep_their_own_names(pets, load, rows_of, tmp_path, clothes):
    np.savez(tmp_path / "pets.npz", x=clothes[0][:20], y=np.repeat(["cat", "dog"], 10))
    files, arrays = load(pets), load(tmp_path / "pets.npz")
    assert files.folder == arrays.folder
    assert rows_of(files)["pets/dog/0.png"] | {"file": "x[10]"} == rows_of(arrays)["x[10]"]


def test_a_study_folder_gets_counts_and_no_names(album, tiny, tmp_path, caplog):
    (album / "a/private-broken.jpg").touch()
    shutil.copy(album / "a/private3.jpg", album / "b/private-twin.jpg")
    rows = [
        f"{file.parent.name}/{file.name},{file.parent.name},{'test' if n % 4 == 0 else 'train'},private{n // 2}"
        for n, file in enumerate(sorted(album.glob("*/*")))
        if "," not in file.name
    ]
    (album / "t.csv").write_text("\n".join(["path,label,split,patient", *rows]))
    study = tiny | {"data": {"source": str(album / "t.csv"), "image_size": 16}}
    done = nas_attn.train(study, out=tmp_path / "out", progress=False)
    notes = " ".join(done.history.study.notes)
    assert all(text in notes for text in ("1 unreadable image.", "groups, which flatters", "more than one label."))
    assert "private" not in notes and "private-broken" in caplog.text


def test_the_first_version_keeps_its_splits_and_tells_of_their_leaks(tmp_path, load):
    for number in range(20):
        for name in "darker", "mirrored":
            save(CHANGES[name](photograph(number)), tmp_path / f"set/{number % 2}/{number}-{name}.png")
    old, new = load(tmp_path / "set", version=1), load(tmp_path / "set")
    assert old.fingerprint == "955d14bd49a6ef285d8e"  # as release 0.1.0 gives it
    train, val, test = (split.groups for split in old.splits.values())
    leaked = np.isin(test, np.r_[train, val]).sum()
    assert f"{leaked} of {len(test)} test images have a copy" in " ".join(old.shareable_notes)
    assert "flatters" not in " ".join(new.notes)
