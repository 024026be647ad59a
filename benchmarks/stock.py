"""The baseline of every speed figure: what a competent user writes without nas_attn.

Ray Tune with OptunaSearch and reused actors, a DataLoader with torchvision's transforms, float32 and timm's layers.
The backbones are the package's own plain torch classes, so both sides train the same networks.
"""

import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from timm import layers
from timm.layers.cbam import CbamModule
from timm.layers.coord_attn import CoordAttn
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from nas_attn import attention
from nas_attn.models.resnet import BACKBONES

REDUCTIONS = {"se": 4, "cbam": 8, "ca": 8}
LAYERS: dict[str, Callable[[int], nn.Module]] = {
    "none": lambda channels: nn.Identity(),
    "se": lambda channels: layers.SEModule(channels, rd_channels=channels // REDUCTIONS["se"]),
    "eca": layers.EcaModule,
    "cbam": lambda channels: CbamModule(channels, rd_channels=channels // REDUCTIONS["cbam"], mlp_bias=True),
    "ca": lambda channels: CoordAttn(channels, rd_channels=max(8, channels // REDUCTIONS["ca"]), bias=True),
}


REPLACING = ("sk", "psa")
"""timm has no such layers with these formulas, so the stock stack gets the package's own."""


def spec(kind: str) -> dict:
    """The package's module of the same hidden width."""
    return {"type": kind} | ({"reduction": REDUCTIONS[kind]} if kind in REDUCTIONS else {})


def resnet(name: str, kinds: Sequence[str], **knobs: object) -> nn.Module:
    """One type for each stage, before the sum of each of its blocks or in place of their last convolution."""
    model = BACKBONES[name](**knobs)
    for stage, kind in zip(model.stages, kinds, strict=True):
        for block in stage:
            if kind in REPLACING:
                block.conv2 = attention.create(kind, block.bn2.num_features)
            else:
                block.bn2 = nn.Sequential(block.bn2, LAYERS[kind](block.bn2.num_features))
    return model


class Arrays(Dataset):
    """Images in memory, as torchvision's CIFAR and MNIST classes hold them."""

    def __init__(self, images: np.ndarray, labels: np.ndarray, shift: int = 0) -> None:
        self.images, self.labels = np.array(images.squeeze()), labels.tolist()
        augment = [transforms.RandomCrop(images.shape[1], shift), transforms.RandomHorizontalFlip()] if shift else []
        normalise = transforms.Normalize(images[:1000].mean() / 255, images[:1000].std() / 255)
        self.transform = transforms.Compose([*augment, transforms.ToTensor(), normalise])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


@dataclass(frozen=True)
class Training:
    epochs: int
    batch_size: int
    learning_rate: float
    device: str = "cpu"
    workers: int = 0
    tuned: bool = False
    """Autocast and channels-last, for comparison."""

    def steps(self, model: nn.Module, data: Dataset) -> Iterator[None]:
        on_gpu = self.device == "cuda"
        torch.backends.cudnn.benchmark = on_gpu
        layout = torch.channels_last if self.tuned else torch.contiguous_format
        model.to(self.device, memory_format=layout).train()
        parallel = {"num_workers": self.workers, "persistent_workers": self.workers > 0, "pin_memory": on_gpu}
        loader = DataLoader(data, self.batch_size, shuffle=True, drop_last=True, **parallel)
        optimizer = torch.optim.AdamW(model.parameters(), self.learning_rate, weight_decay=0.05)
        total = self.epochs * len(loader)
        warmup = round(total / 10)

        def factor(step: int) -> float:
            progress = (step - warmup) / (total - warmup)
            return (step + 1) / (warmup + 1) if step < warmup else (1 + math.cos(math.pi * progress)) / 2

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        for _ in range(self.epochs):
            for images, labels in loader:
                images = images.to(self.device, memory_format=layout, non_blocking=True)
                with torch.autocast(self.device, torch.bfloat16, enabled=self.tuned):
                    loss = F.cross_entropy(model(images), labels.to(self.device, non_blocking=True))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                schedule.step()
                yield

    @torch.no_grad()
    def accuracy(self, model: nn.Module, data: Dataset) -> float:
        model.eval()
        batches = DataLoader(data, self.batch_size)
        right = sum((model(images.to(self.device)).argmax(1).cpu() == labels).sum() for images, labels in batches)
        return 100 * int(right) / len(data)


def search(
    build: Callable[[Sequence[str]], nn.Module],
    data: dict[str, Arrays],
    training: Training,
    trials: int,
    seed: int,
    slots: int,
    choices: Sequence[Sequence] = (list(LAYERS),) * 3,
) -> list[dict]:
    """Each run's `kinds`, `accuracy` and the seconds that had `elapsed`, Ray's start included, when it ended."""
    start = time.time()
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    from nas_attn.runners.connecting import private_ray

    def objective(config: dict, data: dict[str, Arrays]) -> dict:
        model = build(list(config.values()))
        for _ in training.steps(model, data["train"]):
            pass
        params = sum(each.numel() for each in model.parameters())
        return {"accuracy": training.accuracy(model, data["val"]), "params": params, "elapsed": time.time() - start}

    os.environ["PYTHONPATH"] = str(Path(__file__).parent)
    cpus, gpus = max(training.workers, 1), int(training.device == "cuda")
    with private_ray(cpus * slots, gpus), tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        searcher = OptunaSearch(metric=["accuracy", "params"], mode=["max", "min"], seed=seed)
        results = tune.Tuner(
            tune.with_resources(tune.with_parameters(objective, data=data), {"cpu": cpus, "gpu": gpus / slots}),
            param_space={f"choice_{number}": tune.choice(each) for number, each in enumerate(choices)},
            tune_config=tune.TuneConfig(search_alg=searcher, num_samples=trials, reuse_actors=True),
            run_config=tune.RunConfig(storage_path=scratch, verbose=0),
        ).fit()
        runs = [each.metrics | {"kinds": tuple(each.config.values())} for each in results if not each.error]
    return sorted(runs, key=lambda run: run["elapsed"])


def equivalent_space() -> dict:
    """The space of `search`, as a study file gives it."""
    types = {kind: {knob: [value] for knob, value in spec(kind).items() if knob != "type"} for kind in LAYERS}
    return {"attention": types, "where": {"stages": [1, 2, 3], "position": ["pre_add"]}}
