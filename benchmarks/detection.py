"""Training throughput on a Pascal VOC folder, beside torchvision's usual input pipeline on the same model.

Usage: python benchmarks/detection.py [FOLDER], by default data/bccd under NAS_ATTN_TEST_DATA.

The usual pipeline is that of torchvision's detection references: a DataLoader whose items are decoded, parsed and
flipped one by one, and a GeneralizedRCNNTransform that normalises, resizes and batches them. It also gets a turn with
this package's mixed precision and memory layout. All turns use one thread and are interleaved. The clock is CPU
time, which workers of a DataLoader would spread over more cores but not lessen.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from itertools import chain, islice, repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from xml.etree import ElementTree

import torch
from PIL import Image
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset
from torchvision import models, tv_tensors
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.transforms import v2

from nas_attn.driver.setup import Setup, set_up
from nas_attn.runners.interface import Job
from nas_attn.study.loading import load_settings
from nas_attn.tasks.detection.readers.prepare import prepare_boxes
from nas_attn.training.device import mixed_precision
from nas_attn.training.guards import GuardedConvolutions

BATCH, ROUNDS = 8, 5
SSDLITE = "ssdlite320_mobilenet_v3_large"
CASES = [
    ({"name": "yolov4", "width": 0.125, "depth": 0.33, "activation": "relu"}, (144, 192), 4),
    ({"name": f"torchvision:{SSDLITE}"}, (320, 320), 1),
]
"""The model, the image size and the steps in a round."""


class Files(Dataset):
    def __init__(self, root: Path, classes: list[str]) -> None:
        self.root, self.classes = root, classes
        self.names = (root / "ImageSets/Main/train.txt").read_text().split()
        self.transform = v2.Compose(
            [v2.ToImage(), v2.RandomHorizontalFlip(), v2.SanitizeBoundingBoxes(), v2.ToDtype(torch.float32, scale=True)]
        )

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Any:
        image = Image.open(self.root / f"JPEGImages/{self.names[index]}.jpg").convert("RGB")
        objects = ElementTree.parse(self.root / f"Annotations/{self.names[index]}.xml").findall("object")
        edges = [
            [float(each.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax")]
            for each in objects
        ]
        target = {
            "boxes": tv_tensors.BoundingBoxes(edges, format="XYXY", canvas_size=image.size[::-1]),
            "labels": torch.tensor([1 + self.classes.index(each.findtext("name", "")) for each in objects]),
        }
        return v2.ToPureTensor()(*self.transform(image, target))


class WithTransform(nn.Module):
    """Gives a YOLO the front end that torchvision's detectors have built in."""

    def __init__(self, detector: nn.Module, size: tuple[int, int]) -> None:
        super().__init__()
        self.detector = detector
        self.transform = GeneralizedRCNNTransform(*size, [0.5] * 3, [0.25] * 3, size_divisible=1, fixed_size=size[::-1])

    def forward(self, images: Any, targets: Any) -> dict[str, torch.Tensor]:
        batch, targets = self.transform(images, list(targets))
        rows = [torch.cat([each["boxes"], each["labels"][:, None] - 1], 1) for each in targets]
        return {"loss": self.detector(batch.tensors, pad_sequence(rows, batch_first=True, padding_value=-1))}


def usual_steps(setup: Setup, size: tuple[int, int], tuned: bool) -> Iterator[None]:
    classes = setup.dataset.classes
    if setup.settings.model.name == "yolov4":
        model: Any = WithTransform(setup.space.catalog.factory.backbone({}, seed=0), size)
    else:
        model = models.get_model(SSDLITE, weights_backbone=None, num_classes=len(classes) + 1)
    precision = mixed_precision(torch.device("cpu")) if tuned else None
    model.to(memory_format=torch.channels_last if tuned else torch.contiguous_format).train()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    files = Files(Path(setup.settings.data.source), classes)
    loader = DataLoader(files, BATCH, shuffle=True, drop_last=True, collate_fn=lambda items: zip(*items, strict=True))
    for images, targets in chain.from_iterable(repeat(loader)):
        with (
            torch.autocast("cpu", precision, precision is not None),
            GuardedConvolutions() if tuned else torch.enable_grad(),
        ):
            loss = sum(model(images, targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(folder: Path, model: dict[str, Any], size: tuple[int, int], steps: int) -> None:
    study = {
        "task": "detection",
        "model": model,
        "data": {"source": str(folder), "image_size": size, "resize": "stretch"},
        "space": {"attention": ["none"]},
        "training": {"batch_size": BATCH, "augment": {"flip": True, "shift": 0}},
    }
    settings = load_settings(study)
    once = seconds(lambda: prepare_boxes(settings.data, progress=False))
    with set_up(settings, study, progress=False) as setup:
        trainer = setup.worker("cpu").trainer(Job(0, setup.space.catalog.base.architecture({}), seed=0))
        turns: dict[str, Iterator[Any]] = {
            "usual": usual_steps(setup, size, tuned=False),
            "usual, tuned": usual_steps(setup, size, tuned=True),
            "nas_attn": trainer.run(),
        }
        rates: dict[str, list[float]] = {name: [] for name in turns}
        for _ in range(1 + ROUNDS):  # the first warms up; all stay within an epoch, so none includes validation
            for name, turn in turns.items():
                rates[name].append(steps * BATCH / seconds(lambda turn=turn: list(islice(turn, steps))))
    print(f"{model['name']} at {size[0]}×{size[1]}; preparing all splits once took {once:.1f} s")
    for name, (_, *each) in rates.items():
        print(f"  {name:<13} {statistics.median(each):6.1f} images per CPU-second ({min(each):.1f} to {max(each):.1f})")


if __name__ == "__main__":
    torch.set_num_threads(1)
    source = Path(sys.argv[1]) if sys.argv[1:] else Path(os.environ["NAS_ATTN_TEST_DATA"], "data/bccd")
    with TemporaryDirectory() as os.environ["NAS_ATTN_CACHE"]:
        for case in CASES:
            measure(source, *case)
