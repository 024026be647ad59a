"""YOLOv3, YOLOv5 and YOLOX, and the studies that compare them."""

import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import box_iou

import nas_attn
from nas_attn.models.cost import count_parameters
from nas_attn.models.insertion import seeded
from nas_attn.tasks.detection.networks.detector import Detector, cell_centres
from nas_attn.tasks.detection.networks.factory import BuiltInDetector
from nas_attn.tasks.detection.networks.parts import STRIDES
from nas_attn.tasks.detection.networks.simota import assign_cells
from tests.tasks.detection.scenes import as_kitti, as_voc, scenes

PUBLISHED = {"yolov3": 61_949_149, "yolov5": 7_235_389, "yolox": 8_968_255}
KITTI_TYPES = ["Car", "Van", "Truck", "Tram", "Pedestrian", "Person_sitting", "Cyclist", "Misc", "DontCare"]


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_published_counts(name):
    with torch.device("meta"):
        assert count_parameters(BuiltInDetector.models[name](classes=80)) == PUBLISHED[name]


def test_yolox_learns_where_and_what():
    targets = torch.tensor([[[4.0, 10, 30, 40, 1], [36, 30, 60, 50, 0]], [[20, 8, 56, 30, 2], [0, 0, 0, 0, -1]]])
    with seeded(0):
        model, images = Detector(BuiltInDetector.models["yolox"](3, width=0.06), 3), torch.randn(2, 3, 64, 64)
    optimizer = torch.optim.Adam(model.parameters(), 0.02, fused=True)
    for _ in range(40):
        optimizer.zero_grad()
        model(images, targets).backward()
        optimizer.step()
    for found, wanted in zip(model(images).detach(), targets, strict=True):
        for row in wanted[wanted[:, 4] >= 0]:
            assert box_iou(found[found[:, 5] == row[4]][:1, :4], row[None, :4]) > 0.5


@pytest.mark.parametrize("seed", range(5))
def test_simota_assigns_as_the_paper_says(seed):
    centres, strides = cell_centres([torch.zeros(1, 1, 96 // step, 96 // step) for step in STRIDES], STRIDES)
    with seeded(seed):
        corners, logits = 40 * torch.rand(4, 2), torch.randn(len(centres), 4)
        objects = torch.cat([corners, corners + 25 + 30 * torch.rand(4, 2), torch.randint(3, (4, 1))], 1)
        boxes = torch.cat([centres - 30 * torch.rand_like(centres), centres + 30 * torch.rand_like(centres)], 1)
    scores, offers = (logits[:, :1].sigmoid() * logits[:, 1:].sigmoid()).sqrt(), []
    for number, row in enumerate(objects):
        inside = ((centres > row[:2]) & (centres < row[2:4])).all(1)
        central = ((centres - (row[:2] + row[2:4]) / 2).abs() < 2.5 * strides).all(1)
        iou = box_iou(row[None, :4], boxes)[0] * (inside | central)
        naming = F.binary_cross_entropy(scores, torch.eye(3)[int(row[4])].expand_as(scores), reduction="none").sum(1)
        cost = (naming - 3 * iou.log()).masked_fill(~(inside & central), torch.inf)
        offers += [(cost[cell], int(cell), number) for cell in cost.argsort()[: max(int(iou.topk(10)[0].sum()), 1)]]
    expected = {cell: number for _, cell, number in sorted(offers, reverse=True)}
    padded = F.pad(objects, (0, 0, 0, 1), value=-1)
    owners, is_taken = assign_cells(boxes[None], logits[None], padded[None], centres, strides)
    assert {cell: int(owners[0, cell]) for cell in is_taken[0].nonzero().flatten().tolist()} == expected


@pytest.mark.parametrize("data, model", [("voc2007", "yolov3"), ("voc0712", "yolov5"), ("kitti", "yolox")])
def test_the_studies_across_detectors_run_on_their_data_sets_layout(data, model, tmp_path):
    made, root = scenes({"train": 16, "val": 8, "test": 4}), tmp_path / "data"
    if data == "kitti":
        for number, scene in enumerate(made):
            scene.boxes[:] = [(KITTI_TYPES[(number + 4 * half) % 9], *scene.boxes[half][1:]) for half in range(2)]
        as_kitti(root, [each._replace(split="training") for each in made])
    else:
        as_voc(root / "VOCdevkit/VOC2007", made[::2]), as_voc(root / "VOCdevkit/VOC2012", made[1::2])
    shortened = {"model.name": model, "model.width": 0.06, "model.depth": 0.1, "data.root": str(root)}
    shortened |= {"data.image_size": 64, "data.folds": 1, "training.epochs": 1, "confirm.seeds": 0}
    study = nas_attn.search(f"m3att-{data}", tmp_path / "s", shortened | {"cluster.runner": "local"}, progress=False)
    assert study.runs()["status"].tolist() == ["complete"] * 2
    assert study.results()["architecture"].str.contains("m3att").sum() == 1
    assert data != "kitti" or study.history.study.data.classes == ["Car", "Cyclist", "Pedestrian"]
