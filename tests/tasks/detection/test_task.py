from types import SimpleNamespace

import numpy as np
import pytest
import torch
from faster_coco_eval import COCO, COCOeval_faster
from hypothesis import given, settings
from hypothesis import strategies as st

from nas_attn.errors import UserError
from nas_attn.models.settings import ModelSettings
from nas_attn.study.loading import load_settings
from nas_attn.tasks.detection import CROWD, DIFFICULT, ORDINARY
from nas_attn.tasks.detection.augment import move, recolour
from nas_attn.tasks.detection.metric import OVERLAPS, Matches
from nas_attn.tasks.detection.networks.detector import Detector, detections
from nas_attn.tasks.detection.task import Detection
from nas_attn.training.recipe import Augmentation, Recipe


def standard_figures(found, labels):
    def entry(image, row, label, **more):
        box = [float(row[0]), float(row[1]), float(row[2]) - float(row[0]), float(row[3]) - float(row[1])]
        return {"image_id": image, "category_id": int(label), "bbox": box, "area": box[2] * box[3], **more}

    truth = [
        entry(image, row, row[4], iscrowd=int(row[5] == CROWD), id=1 + 100 * image + slot)
        for image, rows in enumerate(labels)
        for slot, row in enumerate(rows)
        if row[4] >= 0
    ]
    images, categories = ([{"id": number} for number in range(count)] for count in (len(labels), 3))
    wanted = COCO({"images": images, "categories": categories, "annotations": truth})
    results = [
        entry(i, row, row[5], score=float(row[4])) for i, rows in enumerate(found) for row in rows if row[5] >= 0
    ]
    evaluator = COCOeval_faster(wanted, wanted.loadRes(results), "bbox")
    evaluator.run()
    return {"map": 100 * evaluator.stats[0], "map50": 100 * evaluator.stats[1]}


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(0, 9999))
def test_any_resample_scores_as_the_standard_evaluator_would(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 60, (10, 6, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(10, 40, corners.shape)], 2)
    classes, kinds = rng.integers(-1, 3, (10, 6, 1)), rng.choice([ORDINARY] * 5 + [CROWD], (10, 6, 1))
    labels = np.concatenate([boxes, classes, kinds], 2).astype(np.float32)
    guesses = np.where(rng.random((10, 18, 1)) < 0.8, classes.repeat(3, 1), rng.integers(-1, 3, (10, 18, 1)))
    moved = boxes.repeat(3, 1) + rng.uniform(-4, 4, (10, 18, 4))
    found = np.concatenate([moved, rng.random((10, 18, 1)), guesses], 2).astype(np.float32)
    for images in (np.arange(10), rng.integers(10, size=10)):
        for metric, expected in standard_figures(found[images], labels[images]).items():
            assert Matches(found, labels, 3, OVERLAPS[metric]).score(images) == pytest.approx(expected, abs=1e-6)


def test_a_difficult_box_counts_neither_way():
    labels = np.array([[[0, 0, 10, 10, 0, ORDINARY], [20, 0, 40, 20, 0, DIFFICULT]]], np.float32)

    def score(*rows):
        return Matches(np.array([rows], np.float32), labels, 1, [0.5]).score(np.arange(1))

    right = [0, 0, 10, 10, 0.5, 0]
    assert score(right) == score([20, 0, 40, 20, 0.9, 0], right) == 100
    assert score([20, 0, 25, 5, 0.9, 0], right) == 50  # unlike a crowd, it does not excuse a box inside it
    assert score([0, 0, 0, 0, 0, -1]) == 0


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 999), st.integers(0, 24), st.booleans(), st.sampled_from([0, 0.4]))
def test_boxes_move_with_their_images(seed, shift, flip, zoom):
    images = torch.zeros(4, 40, 56, 1, dtype=torch.uint8)
    images[:, 6:22, 8:28] = 200
    targets = torch.tensor([[8.0, 6, 28, 22, 1], [0, 0, 0, 0, -1]]).repeat(4, 1, 1)
    augment = Augmentation(shift=shift, flip=flip, zoom=zoom)
    for image, (box, padding) in zip(*move(images, targets, augment, torch.Generator().manual_seed(seed)), strict=True):
        rows, columns = (image[..., 0] > 60).nonzero(as_tuple=True)
        assert padding[4] == -1
        if box[4] == 1:
            seen = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
            assert (box[:4] - seen).abs().max() <= 1
        else:
            assert len(rows) < 0.35 * 16 * 20 / (1 - zoom) ** 2


@pytest.mark.parametrize("seed", range(5))
def test_a_mosaics_boxes_lie_on_the_objects_of_four_images(seed):
    images = torch.zeros(8, 40, 56, 8, dtype=torch.uint8)
    for number in range(8):  # each image's object has a channel and a class of its own
        images[number, 6:34, 8:48, number] = 200
    targets = torch.tensor([[[8.0, 6, 48, 34, number]] for number in range(8)])
    augment, counts = Augmentation(shift=4, flip=True, zoom=0.3, mosaic=1), []
    for image, boxes in zip(*move(images, targets, augment, torch.Generator().manual_seed(seed)), strict=True):
        counts.append(int((boxes[:, 4] >= 0).sum()))
        for box in boxes[: counts[-1]]:
            rows, columns = (image[..., int(box[4])] > 60).nonzero(as_tuple=True)
            seen = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
            assert (box[:4] - seen).abs().max() <= 1
    assert max(counts) > 1


def test_the_last_epochs_have_no_mosaics():
    recipe = Recipe(epochs=10, augment=Augmentation(mosaic=1))
    task = Detection(recipe, SimpleNamespace(dataset=SimpleNamespace(resize="pad"), normalise=lambda images: images))
    images, labels = torch.rand(4, 8, 8, 3), torch.zeros(4, 1, 6)
    for epoch, is_whole in ((7, False), (8, True), (0, False)):
        task.begin_epoch(Detector(None, 1), epoch)
        assert torch.equal(task.training_batch(images, labels, torch.Generator())[0], images) == is_whole


def test_colours_change_and_greys_stay_grey():
    images = torch.tensor([[[[100, 100, 100], [140, 80, 80]]]] * 50, dtype=torch.uint8)
    grey, red = recolour(images, 0.4, torch.Generator().manual_seed(0))[:, 0].unbind(1)
    assert grey.std(1).max() < 1e-3 and 60 <= grey.min() < 70 and 130 < grey.max() <= 140
    assert (red.argmax(1) == 0).all() and (red[:, 1] - red[:, 2]).std() > 1 and (red[:, 0] / grey[:, 0]).std() > 0.05


def test_the_recipe_fits_the_task():
    defaults = Detection.recipe_defaults(False, False, 64)
    resolved = Recipe().resolved(False, defaults)
    assert resolved.metric == "map50" and resolved.resolved(False, defaults) == resolved
    for keys, task in [({"metric": "accuracy"}, "detection"), ({"mixup": 0.2}, "detection"), ({"metric": "mAP"}, None)]:
        with pytest.raises(UserError, match=f"training.{next(iter(keys))}"):
            load_settings({"model": "yolov4", "data": "voc2007", "task": task, "training": keys})


@pytest.mark.parametrize(("objects", "limit"), [(100, 100), (144, 288)])
def test_crowded_images_are_not_capped_at_100_detections(objects, limit):
    corners = 10 * np.array([divmod(number, 12) for number in range(objects)], np.float32)
    labels = np.hstack([corners, corners + 8, np.zeros((objects, 2), np.float32)])[None]
    dataset = SimpleNamespace(splits={"train": SimpleNamespace(labels=labels)})
    assert Detection.model_defaults(ModelSettings(name="yolov4"), dataset).get("max_detections", 100) == limit
    scores = torch.linspace(0.9, 0.5, objects)[None, :, None]
    found = detections(torch.from_numpy(labels[..., :4]), scores, 0.5, limit).numpy()
    assert Matches(found, labels, 1, [0.5]).score(np.arange(1)) == pytest.approx(100)
