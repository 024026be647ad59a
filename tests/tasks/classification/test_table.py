import pytest

from nas_attn.errors import UserError
from nas_attn.tasks.classification.readers.labels import refuse_other_tasks

ROWS = "".join(f"pets/{label}/{number}.png,{label}\n" for label in ("cat", "dog") for number in range(10))
CLEAN = "path,label\n" + ROWS


@pytest.fixture
def read(pets, load):
    def read(text, saved_as="utf-8", **settings):
        (pets.parent / "labels.csv").write_bytes(text.encode(saved_as))
        return load(pets.parent / "labels.csv", **settings)

    return read


def with_column(name, value):
    return f"path,label,{name}\n" + "".join(f"{row},{value(n)}\n" for n, row in enumerate(ROWS.splitlines()))


FORMS = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n").replace("/", "\\"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "title": "Pets, spring survey\n,\n\n" + CLEAN,
    "empty rows and columns": CLEAN.replace("\n", ",,\n,,,\n\n"),
    "padding": CLEAN.replace(",", " , "),
    "quotes": "".join('"' + row.replace(",", '","') + '"\n' for row in CLEAN.splitlines()),
    "header spelling": "File Name,CLASS\n" + ROWS,
    "other language": "Bild,Tierart\n" + ROWS,
    "no header": ROWS,
    "repeated header": CLEAN.replace("pets/dog/0", "path,label\npets/dog/0"),
    "pandas index": ",path,label\n" + "".join(f"{n},{row}\n" for n, row in enumerate(ROWS.splitlines())),
    "reversed": "label,path\n" + "".join(",".join(row.split(",")[::-1]) + "\n" for row in ROWS.splitlines()[::-1]),
    "case of paths": CLEAN.replace("pets/", "Pets/").replace(".png", ".PNG"),
    "no extensions": "id,breed\n" + ROWS.replace(".png", ""),
    "footer": CLEAN + "Total,20\nExported on Monday\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_like_the_folder(read, pets, load, form):
    assert read(FORMS[form]).fingerprint == load(pets).fingerprint


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(read, encoding):
    text = CLEAN.replace(",cat", ",félin")
    with pytest.raises(UserError, match=r"data\.encoding"):
        read(text, encoding)
    assert read(text, encoding, encoding=encoding).classes == ["dog", "félin"]


def test_labels_that_differ_in_case_need_a_decision(read):
    text = CLEAN.replace("0.png,cat", "0.png,Cat")
    with pytest.raises(UserError, match="ignore_case"):
        read(text)
    assert read(text, ignore_case=True).classes == ["cat", "dog"]
    assert read(text, ignore_case=False).classes == ["Cat", "cat", "dog"]
    assert read(CLEAN.replace(",cat", ",A").replace(",dog", ",a")).classes == ["A", "a"]


@pytest.mark.parametrize("two", ["2.0", '"2,00"', "2.00E+00", "２", "2\0"])
def test_numbers_as_spreadsheets_write_them(read, two):
    text = CLEAN.replace(",cat", ",10").replace(",dog", ",2").replace("0.png,2", f"0.png,{two}")
    assert read(text).classes == ["2", "10"]


@pytest.mark.parametrize("name", ["split", "data set"])
def test_a_split_column_is_obeyed(read, name):
    dataset = read(with_column(name, lambda n: ["Train", "train", "VALID", "test"][n % 4]))
    assert [len(split) for split in dataset.splits.values()] == [10, 5, 5]


@pytest.mark.parametrize(("name", "settings"), [("group", {}), ("PatientID", {}), ("farm", {"group_column": "Farm"})])
def test_groups_stay_together(read, name, settings):
    dataset = read(with_column(name, lambda n: f"{n % 4}{'.0' * (n > 9)}"), **settings)
    assert [len(split) for split in dataset.splits.values()] == [10, 5, 5]


def test_a_group_in_two_of_the_users_splits_is_named(read):
    text = with_column("split,group", lambda n: f"{'test' if n % 5 == 0 else 'train'},{'rex' if n < 2 else n}")
    assert "share 1 group, which flatters the scores: rex." in " ".join(read(text).notes)


def test_missing_files_and_labels_are_named_and_noticed_when_they_appear(read, write, load, pets):
    notes = " ".join(read(CLEAN + "pets/cat/late.png,cat\npets/cat/0.png,\npets/cat/1.png,#N/A\n").notes)
    assert "pets/cat/late.png (no such file" in notes
    assert "line 23, 24" in notes
    write("pets/cat/late.png")
    assert sum(map(len, load(pets.parent / "labels.csv").splits.values())) == 21


def test_root_is_where_paths_start(read, pets, load):
    text = CLEAN.replace("pets/", "")
    with pytest.raises(UserError, match=r"data\.root"):
        read(text)
    assert read(text, root=str(pets)).fingerprint == load(pets).fingerprint


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("", {}, "no table"),
        ("path,label\n", {}, "no rows"),
        (CLEAN, {"label_column": "lable"}, "Did you mean 'label'"),
        (with_column("class", lambda n: n % 2), {}, "label_column"),
        (with_column("split", lambda n: "tarin" if n == 3 else "train"), {}, "line 5: the split is 'tarin'"),
        (CLEAN.replace("3.png,cat", "3.png,cat, tabby"), {}, "line 5: more cells"),
        (CLEAN.replace("3.png,cat", '3.png,"cat'), {}, "line 5.*quotation"),
    ],
    ids=range(7),
)
def test_unclear_tables_are_refused(read, text, settings, message):
    with pytest.raises(UserError, match=message):
        read(text, **settings)


def table(header, cells):
    return f"filename,{header}\n" + "".join(f"{row.split(',')[0]},{cells(n)}\n" for n, row in enumerate(ROWS.split()))


@pytest.mark.parametrize(
    "text",
    [
        table("dog,cat", lambda n: f"{int(n > 9)},{int(n < 10)}") + "Total,10,10\n",
        table("cat,dog,age", lambda n: f"{float(n < 10)},{float(n > 9)},{n}"),
        table("cat,dog,Unlabeled", lambda n: f"{n < 10},{n > 9},False"),
        table("x,y,species", lambda n: f"{n},{n % 2},{'cat' if n < 10 else 'dog'}"),
    ],
    ids=["one-hot", "one-hot with more", "true and false", "coordinates"],
)
def test_labels_in_other_columns_read_like_the_folder(read, pets, load, text):
    assert read(text).fingerprint == load(pets).fingerprint


@pytest.mark.parametrize(
    ("text", "task"),
    [
        (table("label", lambda n: n / 7), "regression"),
        (table("label", lambda n: 100 + n * n), "regression"),
        (table("age", lambda n: 20 + 3 * n), "regression"),
        (table("x,y", lambda n: f"{n},{n % 2}"), "regression"),
        (table("mask", lambda n: f"masks/{n}.png"), "segmentation"),
        (table("cat,dog", lambda n: f"{int(n < 12)},{int(n > 9)}"), "multi-label"),
        (table("labels", lambda n: ["cat", "dog", "cat dog"][n % 3]), "multi-label"),
        (table("labels", lambda n: ["Mass", "Edema", "No Finding", "Edema|Mass"][n % 4]), "multi-label"),
        (table("labels", lambda n: ["[1]", '"[1, 3]"'][n % 2]), "multi-label"),
        (CLEAN + ROWS.replace(",cat", ",small"), "multi-label"),
    ],
    ids=range(10),
)
def test_other_tasks_are_refused_by_name(read, text, task):
    with pytest.raises(UserError, match=f"That is {task}"):
        read(text)


@pytest.mark.parametrize(
    "names",
    [
        ["0.5", "1.0", "1.5"],
        ["apple", "apple pie", "cherry pie"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus"],
        ["joker", *(f"{rank} of {suit}" for rank in "A23456" for suit in ("hearts", "spades", "clubs"))],
        [f"{fruit}{state}" for fruit in ("fig", "plum", "pear") for state in ("", " rotten")],
        [str(number) for number in range(1, 40)],
    ],
    ids=range(6),
)
def test_classes_that_only_look_like_another_task_pass(names):
    refuse_other_tasks(names * 5, "the column", "target")


def test_images_are_found_in_any_folder_below_root_if_their_names_are_unique(read, pets, load, write):
    expected = load(pets).fingerprint
    for file in list(pets.glob("*/*")):
        file.rename(file.with_stem(file.parent.name + file.stem))
    text = "image_id,label\n" + ROWS.replace("pets/", "").replace("/", "").replace(".png", "")
    write("pets/masks/cat0.png")
    assert read(text, root=str(pets)).fingerprint == expected
    write("pets/more/cat0.png")
    with pytest.raises(UserError, match="'cat0' could mean any of"):
        read(text, root=str(pets))
