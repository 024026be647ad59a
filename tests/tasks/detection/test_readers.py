import json
import shutil
import tarfile

import numpy as np
import pytest
from PIL import Image

from nas_attn.data.settings import DataSettings
from nas_attn.data.split_table import write_split_table
from nas_attn.errors import UserError
from nas_attn.tasks.classification.readers.prepare import prepare
from nas_attn.tasks.detection import CROWD, DIFFICULT
from nas_attn.tasks.detection.readers.keypoints import keypoint_numbers
from nas_attn.tasks.detection.readers.prepare import prepare_boxes
from tests.data.photographs import CHANGES, photograph
from tests.tasks.detection.scenes import COLOURS, as_coco, as_kitti, as_voc, as_yolo, put, scenes, xml


def load(source, **settings):
    return prepare_boxes(DataSettings(source=str(source), **{"image_size": 56} | settings), progress=False)


def sizes(dataset):
    return [len(split) for split in dataset.splits.values()]


def boxes_of(dataset):
    rows = np.concatenate([split.labels.reshape(-1, 6) for split in dataset.splits.values()])
    return rows[rows[:, 4] >= 0]


def says(dataset, *phrases):
    return any(all(phrase in note for phrase in phrases) for note in dataset.notes)


@pytest.fixture
def voc(tmp_path):
    return as_voc(tmp_path / "voc", scenes())


@pytest.fixture
def yolo(tmp_path):
    return as_yolo(tmp_path / "yolo", scenes())


@pytest.fixture
def coco(tmp_path):
    return as_coco(tmp_path / "coco", scenes())


def test_every_format_gives_the_same_data(voc, coco, yolo, tmp_path):
    kitti = as_kitti(tmp_path / "kitti", scenes())
    datasets = [load(source) for source in (voc, coco, yolo, yolo / "data.yaml", kitti)]
    assert len({dataset.fingerprint for dataset in datasets}) == 1
    assert [dataset.notes for dataset in datasets] == [[]] * 5
    assert (datasets[0].classes, sizes(datasets[0])) == (["blue", "green", "red"], [8, 4, 4])


def test_made_splits_are_the_same_in_every_format(tmp_path):
    made = scenes({"train": 30})
    coco = as_coco(tmp_path / "coco", made)
    sources = as_voc(tmp_path / "voc", made), as_yolo(tmp_path / "yolo", made), coco, *coco.glob("annotations/*")
    datasets = [load(source) for source in sources]
    assert len({dataset.fingerprint for dataset in datasets}) == 1
    assert sum(sizes(datasets[0])) == 30 and min(sizes(datasets[0])) >= 3


@pytest.mark.parametrize("resize", ["pad", "stretch"])
def test_boxes_lie_on_their_objects(voc, resize):
    dataset = load(voc, image_size=(96, 160), resize=resize)
    split = dataset.splits["train"]
    for image, labels in zip(split.images, split.labels, strict=True):
        for *corners, label, _ in labels:
            rows, columns = np.nonzero(image[..., np.argmax(COLOURS[dataset.classes[int(label)]])] > 168)
            assert corners == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1)


def test_bad_boxes_are_dropped_and_named(voc):
    bad = [("red", 5, 5, 5, 9), ("red", 9, 9, 3, 3), ("red", "nan", 1, 2, 2), ("red", 70, 1, 80, 9)]
    put(
        voc / "Annotations/p0.xml",
        xml([*bad, ("red", -4, 0, 32, 99), ("red", 1, 1, 9, 9), ("red", 1, 1, 9, 9)], (64, 48)),
    )
    put(voc / "Annotations/p2.xml", xml([], (64, 48)))
    put(voc / "Annotations/p4.xml", xml([("red", "1,5", 1, 9, 9)], (0, 0), "<difficult>1</difficult>"))
    dataset = load(voc, image_size=64)
    for phrase in ("3 boxes without area", "1 box outside", "1 box given twice", "Cut 1 box"):
        assert says(dataset, phrase, "p0.png")
    assert says(dataset, "1 image without objects", "p2.png") and says(dataset, "difficult", "p4.png")
    rows = boxes_of(dataset).tolist()
    assert len(rows) == 2 * 13 + 3 and [0, 8, 32, 56, 2, 0] in rows and [1.5, 9, 9, 17, 2, DIFFICULT] in rows


def test_missing_orphan_and_damaged_files_are_named(voc):
    (voc / "Annotations/p0.xml").unlink()
    (voc / "JPEGImages/p1.png").unlink()
    put(voc / "Annotations/p2.xml", "<annotation><object>")
    put(voc / "JPEGImages/p3.png", "not a picture")
    dataset = load(voc)
    assert sizes(dataset) == [4, 4, 4]
    assert says(dataset, "without usable labels", "p0.png") and says(dataset, "without an image", "p1.xml")
    assert says(dataset, "cannot be read", "p2.xml") and says(dataset, "unreadable", "p3.png")


def test_images_changed_since_labelling(voc):
    before = boxes_of(load(voc)).tolist()
    Image.open(voc / "JPEGImages/p0.png").resize((128, 96)).convert("L").save(voc / "JPEGImages/p0.png")
    assert sorted(boxes_of(dataset := load(voc)).tolist()) == sorted(before)
    assert says(dataset, "resized since labelling") and dataset.shape[0] == 3
    Image.open(voc / "JPEGImages/p2.png").rotate(90, expand=True).save(voc / "JPEGImages/p2.png")
    assert says(dataset := load(voc), "turned or cropped", "p2.png") and sizes(dataset) == [7, 4, 4]


def test_boxes_refer_to_the_upright_image(voc):
    before = load(voc).fingerprint
    exif = Image.Exif()
    exif[274] = 6
    Image.open(voc / "JPEGImages/p0.png").rotate(90, expand=True).save(voc / "JPEGImages/p0.png", exif=exif)
    assert load(voc).fingerprint == before


def test_coco_crowds_and_strays(coco):
    file = coco / "annotations/instances_val2017.json"
    content = json.loads(file.read_text())
    content["annotations"][0]["iscrowd"] = 1
    content["annotations"][2]["category_id"] = 55
    content["annotations"].append({"image_id": 999, "category_id": 3, "bbox": [0, 0, 5, 5]})
    put(file, json.dumps(content))
    put(coco / "annotations/captions_val2017.json", json.dumps(content))
    dataset = load(coco)
    assert (boxes_of(dataset)[:, 5] == CROWD).sum() == 1 and sizes(dataset) == [8, 3, 4]
    assert says(dataset, "1 crowd region") and says(dataset, "category 55") and says(dataset, "image_id 999")
    put(file, json.dumps(content)[:-9])
    with pytest.raises(UserError, match=r"instances_val2017.json cannot be read as COCO"):
        load(coco)


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n").replace(" ", "\t") + "\n",
        lambda text: text.replace(" ", ","),
        lambda text: text.replace(" ", ", "),
        lambda text: text.replace(".", ","),
        lambda text: text.replace("\n", " 0.9\n") + " 0.9",
    ],
)
def test_yolo_text_as_people_save_it(yolo, retype):
    before = load(yolo).fingerprint
    for file in yolo.rglob("*.txt"):
        put(file, retype(file.read_text()))
    assert load(yolo).fingerprint == before


def test_yolo_gaps(yolo):
    (yolo / "train/labels/p0.txt").unlink()
    put(yolo / "train/labels/p1.txt", "0 30 20 10 10")
    put(yolo / "train/labels/p2.txt", "7 0.5 0.5 0.1 0.1")
    put(yolo / "train/labels/p4.txt", "0 0.25 0.25 0.5 0.25 0.5 0.75")
    put(yolo / "train/labels/p8.txt", "0 0.5 0.5 0.1 0.1")  # named like a validation image
    shutil.rmtree(yolo / "test/labels")
    dataset = load(yolo, image_size=64)
    assert says(dataset, "no objects", "p0.png") and says(dataset, "not fractions") and says(dataset, "class 7")
    assert says(dataset, "without an image", "p8.txt") and says(dataset, "without usable labels", "p12.png")
    assert sum(sizes(dataset)) == 10 and [16, 20, 32, 44, 2, 0] in boxes_of(dataset).tolist()


def test_darknet_lists_and_names(yolo, tmp_path):
    flat = tmp_path / "flat"
    for word in ("train", "valid", "test"):
        for part in ("images", "labels"):
            shutil.copytree(yolo / word / part, flat / "obj", dirs_exist_ok=True)
        put(flat / f"{word}.txt", "\n".join(f"C:\\data\\obj\\{file.name}" for file in (yolo / word).glob("images/*")))
    put(flat / "obj.names", "red\ngreen\nblue\n")
    assert load(flat).fingerprint == load(yolo).fingerprint


def test_training_images_never_serve_for_validation(yolo):
    put(yolo / "data.yaml", "train: train/images\nval: train/images\nnames: {0: red, 1: green, 2: no}")
    dataset = load(yolo)
    assert sum(sizes(dataset)) == 8 and says(dataset, "several splits") and "no" in dataset.classes


@pytest.mark.parametrize(
    ("points", "shape"), [("{x} {y} {x} {y}", "[2, 2]"), ("{x} {y} 2 0 0 0", "[2, 3]"), ("{x} {y} 2 0 0 0", None)]
)
def test_keypoints_leave_the_boxes_as_they_are(yolo, points, shape):
    before = load(yolo).fingerprint
    for file in yolo.rglob("*.txt"):
        lines = [(line, *line.split()[1:3]) for line in file.read_text().splitlines()]
        put(file, "\n".join(f"{line} {points.format(x=x, y=y)}" for line, x, y in lines))
    put(yolo / "data.yaml", (yolo / "data.yaml").read_text() + f"\nkpt_shape: {shape}" * bool(shape))
    assert load(yolo).fingerprint == before


def test_lines_without_kpt_shape_are_judged_by_their_geometry():
    assert keypoint_numbers([[0.7, 0.6, 0.1, 0.2, 0.68, 0.55, 0.72, 0.65]], "") == 4
    assert keypoint_numbers([[0.4, 0.4, 0.6, 0.4, 0.6, 0.6, 0.4, 0.6]], "") == 0  # a turned box
    assert keypoint_numbers([[0.1, 0.1, 0.9, 0.2, 0.5, 0.9]], "") == 0
    with pytest.raises(UserError, match=r"kpt_shape: \[2, 2\]"):
        keypoint_numbers([[0.5, 0.5, 0.6, 0.6, 0.45, 0.45, 0.55, 0.55]], "")


@pytest.mark.parametrize(("folder", "entry"), [("valid", "val: ../valid/images"), ("test", "test: ../test/images")])
def test_a_split_whose_path_leads_nowhere_is_not_replaced(yolo, folder, entry):
    (yolo / folder).rename(yolo / f"{folder}_set")
    with pytest.raises(UserError, match=f"no images at `{entry}`"):
        load(yolo)


def test_a_validation_path_on_another_disk_is_not_replaced(tmp_path):
    yolo = as_yolo(tmp_path, scenes({"train": 9}))
    assert says(load(yolo), "without images", "../valid/images")  # Roboflow writes that line in any case
    put(yolo / "data.yaml", "train: train/images\nval: /mnt/absent/val\nnames: [red, green, blue]")
    with pytest.raises(UserError, match="/mnt/absent/val"):
        load(yolo)


@pytest.mark.parametrize("saved_as", [as_voc, as_coco, as_yolo])
def test_copies_share_a_split_and_the_table_of_splits_is_a_source(tmp_path, saved_as):
    made = [each._replace(image=photograph(n // 2, (70, 70))) for n, each in enumerate(scenes({"train": 24}))]
    made[1::2] = [each._replace(image=CHANGES["darker"](each.image)) for each in made[1::2]]
    dataset = load(saved_as(tmp_path / "set", made))
    assert [set(np.unique(split.groups, return_counts=True)[1]) for split in dataset.splits.values()] == [{2}] * 3
    write_split_table(dataset, tmp_path / "splits.csv")
    assert load(tmp_path / "splits.csv", seed=3).fingerprint == dataset.fingerprint


def test_one_class_is_enough(yolo):
    for file in yolo.rglob("*.txt"):
        put(file, "0 0.5 0.5 0.2 0.2")
    assert load(yolo).classes == ["red"]


def test_mistakes(voc, yolo):
    put(voc / "JPEGImages/p0.txt", "0 0.5 0.5 0.1 0.1")
    for call, message in [
        (lambda: load(voc), "choose one with data.format"),
        (lambda: load(yolo, resize="crop"), "pad or stretch"),
        (lambda: load(yolo, crop=0.9), "cut objects"),
        (lambda: load(yolo / "train/images"), "holds no known labels"),
        (lambda: load(yolo, group_column="patient"), "only to a CSV"),
        (lambda: prepare(DataSettings(source="voc2007")), "task: detection"),
    ]:
        with pytest.raises(UserError, match=message):
            call()
    assert sizes(load(voc, format="voc")) == [8, 4, 4]
    put(yolo / "train/labels/p0.txt", "0 0.5 0.5 0.1 0.1\n" * 2001)
    with pytest.raises(UserError, match="limit is 2,000"):
        load(yolo)


def test_voc2007_trains_on_most_of_trainval(tmp_path):
    as_voc(tmp_path / "VOCdevkit/VOC2007", scenes({"train": 15, "val": 15, "test": 4}))
    unpacked = load("voc2007", root=str(tmp_path))
    assert sizes(unpacked)[0] >= 26 and sizes(unpacked)[2] == 4 and unpacked.mirror
    (tmp_path / "packed").mkdir()
    for name in ("VOCtrainval_06-Nov-2007.tar", "VOCtest_06-Nov-2007.tar"):
        with tarfile.open(tmp_path / "packed" / name, "w") as archive:
            archive.add(tmp_path / "VOCdevkit", "VOCdevkit")
    assert load("voc2007", root=str(tmp_path / "packed")).fingerprint == unpacked.fingerprint


def test_voc2012_adds_only_training_images(tmp_path):
    made = scenes({"train": 20, "val": 10, "test": 8})
    as_voc(tmp_path / "VOCdevkit/VOC2007", made[::2])
    with pytest.raises(UserError, match="neither VOCdevkit/VOC2012 nor VOCtrainval_11-May-2012"):
        load("voc2007+2012", root=str(tmp_path))
    as_voc(tmp_path / "VOCdevkit/VOC2012", made[1::2])
    both, alone = (load(name, root=str(tmp_path)) for name in ("voc2007+2012", "voc2007"))
    assert sum(sizes(both)[:2]) == 30 and np.array_equal(both.splits["test"].images, alone.splits["test"].images)


def test_kitti_as_it_is_downloaded(tmp_path):
    made = [each._replace(split="training") for each in scenes({"train": 20}, [(64, 48)])]
    made[0].boxes.append(("DontCare", 1, 2, 9, 8))
    as_kitti(tmp_path, made)
    put(tmp_path / "testing/image_2/p0.png", made[1].image)  # no labels, and the names of the training images
    (file := tmp_path / "training/label_2/p1.txt").write_bytes(b"\xef\xbb\xbf" + file.read_bytes() + b"\r\n\r\n")
    put(tmp_path / "training/label_2/p2.txt", "red 0 0 0 1 1")
    dataset = load("kitti-object", root=str(tmp_path), image_size=(48, 64))
    assert dataset.classes == sorted(COLOURS) and sum(sizes(dataset)) == 19 and says(dataset, "p2.txt")
    rows = boxes_of(dataset)
    assert rows[rows[:, 5] == CROWD].tolist() == [[1, 2, 9, 8, number, CROWD] for number in range(3)]
    with pytest.raises(UserError, match="after registering"):
        load("kitti-object")


def test_classes_are_merged_renamed_or_dropped(voc, yolo):
    counts = np.bincount(boxes_of(load(voc))[:, 4].astype(int))
    for source in (voc, yolo):
        merged = load(source, classes={"warm": ["Red", "green"]})
        assert merged.classes == ["warm"] and len(boxes_of(merged)) == counts[1:].sum()
        assert says(merged, f"Dropped {counts[0]} boxes", "blue")
    assert load(voc, classes=["red", "blue"]).classes == ["blue", "red"]
    for classes, message in [(["gren"], "Did you mean 'green'"), ({"a": "red", "b": "red"}, "listed for both")]:
        with pytest.raises(UserError, match=message):
            load(voc, classes=classes)


@pytest.mark.parametrize(
    "name, content, advice",
    [
        ("annotations.xml", '<annotations><image name="a.png"><box label="x"/></image></annotations>', "In CVAT"),
        ("a.xml", "<annotation><object><polygon><pt><x>1</x></pt></polygon></object></annotation>", "LabelMe 3.0"),
        ("a.json", '{"shapes": [{"label": "x", "points": [[1, 2], [9, 8]]}], "imagePath": "a.png"}', "labelme2coco"),
    ],
)
def test_cvat_and_labelme_files_get_advice(name, content, advice, tmp_path):
    put(tmp_path / "a.png", scenes()[0].image)
    put(tmp_path / name, content)
    for source in (tmp_path, tmp_path / name):
        with pytest.raises(UserError, match=advice):
            load(source)


def test_a_letterbox_leaves_out_the_bars_that_every_image_has(voc, tmp_path):
    wide = as_voc(tmp_path / "wide", scenes(shapes=[(96, 48), (96, 40)]))
    trimmed, square = (load(wide, image_size=size, resize="letterbox") for size in (96, (96, 96)))
    assert (trimmed.shape, square.shape) == ((3, 64, 96), (3, 96, 96))
    assert set(map(bytes, trimmed.splits["val"].images)) == set(map(bytes, square.splits["val"].images[:, 16:80]))
    assert sorted(boxes_of(square).tolist()) == sorted(np.add(boxes_of(trimmed), [0, 16, 0, 16, 0, 0]).tolist())
    assert load(voc, image_size=96, resize="letterbox").shape == (3, 96, 96)  # some of these stand upright


def test_blood_cells(shared):
    dataset = load(shared / "data/bccd")
    assert (dataset.classes, sizes(dataset)) == (["Platelets", "RBC", "WBC"], [205, 87, 72])
    assert len(boxes_of(dataset)) == 4888 - 2 and says(dataset, "2 boxes without area")
