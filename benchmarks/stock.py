"""The baseline of every speed figure: what a competent user writes without nas_attn, and then tunes.

That is autocast where the device has a 16-bit type, channels-last, a fused optimiser, images in the device's memory,
timm's layers, and Ray Tune with OptunaSearch and reused actors. Both sides train the same backbones.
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
from timm import layers
from timm.layers.cbam import CbamModule
from timm.layers.coord_attn import CoordAttn
from torch import nn
from torchvision.transforms import v2

from nas_attn import attention
from nas_attn.attention import ops
from nas_attn.models.resnet import BACKBONES
from nas_attn.training.device import mixed_precision

TIMM: dict[str, Callable[..., nn.Module]] = {
    "se": lambda c, reduction=16: layers.SEModule(c, rd_channels=max(1, c // reduction)),
    "eca": layers.EcaModule,
    "cbam": lambda c, reduction=16: CbamModule(c, rd_channels=max(1, c // reduction), mlp_bias=True),
    "ca": lambda c, reduction=32: CoordAttn(c, rd_channels=max(8, c // reduction), bias=True),
    "gc": lambda c: layers.GlobalContext(c, fuse_add=True, fuse_scale=False, rd_channels=max(2, c // 16)),
    "ge": lambda c: layers.GatherExcite(c, use_mlp=False),
    "sk": lambda c: layers.SelectiveKernel(c, groups=math.gcd(32, c), rd_channels=32, split_input=False),
    "nonlocal": lambda c, subsample: layers.NonLocalAttn(c, rd_channels=c // 2),
}
"""timm's layer of the same form and hidden width as the package's, for c channels."""
KNOBS = {"se": {"reduction": 4}, "cbam": {"reduction": 8}, "ca": {"reduction": 8}, "nonlocal": {"subsample": False}}
GATES = ["none", "se", "eca", "cbam", "ca"]


def position(kind: str) -> str:
    return "replace" if attention.TYPES[kind].replaces else "pre_add"


def layer(kind: str, channels: int, side: int) -> nn.Module:
    """A type that timm lacks is its paper's formula in torch's operations."""
    if kind in TIMM:
        return TIMM[kind](channels, **KNOBS.get(kind, {}))
    ops.is_eager = lambda x: False  # for the whole process, which is the stock stack's own
    return attention.create(kind, channels, size=(side, side))


def resnet(name: str, kinds: Sequence[str], side: int = 32, **knobs: object) -> nn.Module:
    """One type for each stage, in every block. `side` is that of the first stage's maps."""
    model = BACKBONES[name](**knobs)
    for number, (stage, kind) in enumerate(zip(model.stages, kinds, strict=True)):
        for block in stage if kind != "none" else ():
            module = layer(kind, block.bn2.num_features, math.ceil(side / 2**number))
            if position(kind) == "replace":
                block.conv2 = module
            else:
                block.bn2 = nn.Sequential(block.bn2, module)
    return model


class Arrays:
    """N×H×W×C images. With a `shift`, a whole batch is shifted and flipped alike, which costs next to nothing."""

    def __init__(self, images: np.ndarray, labels: np.ndarray, shift: int = 0) -> None:
        self.images, self.labels, self.shift = np.array(images), np.array(labels), shift

    def batches(self, size: int, device: str, epochs: int = 1, shuffle: bool = False) -> Iterator:
        images = torch.from_numpy(self.images).to(device).permute(0, 3, 1, 2).float()
        images, labels = (images - images.mean()) / images.std(), torch.from_numpy(self.labels).to(device)
        augment = v2.Compose([v2.RandomCrop(images.shape[2:], self.shift), v2.RandomHorizontalFlip()])
        for _ in range(epochs):
            order = torch.randperm(len(labels))[: len(labels) // size * size] if shuffle else torch.arange(len(labels))
            for rows in order.to(device).split(size):
                batch = augment(images[rows]) if self.shift else images[rows]
                yield batch.contiguous(memory_format=torch.channels_last), labels[rows]


@dataclass(frozen=True)
class Training:
    epochs: int
    batch_size: int
    learning_rate: float
    device: str = "cpu"

    def autocast(self) -> torch.autocast:
        precision = mixed_precision(torch.device(self.device))
        return torch.autocast(self.device, precision, enabled=precision is not None)

    def steps(self, model: nn.Module, data: Arrays) -> Iterator[None]:
        torch.backends.cudnn.benchmark = True
        model.to(self.device, memory_format=torch.channels_last).train()
        optimizer = torch.optim.AdamW(model.parameters(), self.learning_rate, weight_decay=0.05, fused=True)
        total = self.epochs * (len(data.labels) // self.batch_size)
        warmup = round(total / 10)

        def factor(step: int) -> float:
            progress = (step - warmup) / (total - warmup)
            return (step + 1) / (warmup + 1) if step < warmup else (1 + math.cos(math.pi * progress)) / 2

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        for images, labels in data.batches(self.batch_size, self.device, self.epochs, shuffle=True):
            with self.autocast():
                loss = F.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            yield

    @torch.no_grad()
    def accuracy(self, model: nn.Module, data: Arrays) -> float:
        model.eval()
        with self.autocast():
            batches = data.batches(self.batch_size, self.device)
            return 100 * int(sum((model(x).argmax(1) == labels).sum() for x, labels in batches)) / len(data.labels)


def search(
    build: Callable[[Sequence[str]], nn.Module],
    data: dict[str, Arrays],
    training: Training,
    trials: int,
    seed: int,
    slots: int,
    choices: Sequence[Sequence] = (GATES,) * 3,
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

    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")]))
    gpus = int(training.device == "cuda")
    with private_ray(slots, gpus), tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        searcher = OptunaSearch(metric=["accuracy", "params"], mode=["max", "min"], seed=seed)
        results = tune.Tuner(
            tune.with_resources(tune.with_parameters(objective, data=data), {"cpu": 1, "gpu": gpus / slots}),
            param_space={f"choice_{number}": tune.choice(each) for number, each in enumerate(choices)},
            tune_config=tune.TuneConfig(search_alg=searcher, num_samples=trials, reuse_actors=True),
            run_config=tune.RunConfig(storage_path=scratch, verbose=0),
        ).fit()
        runs = [each.metrics | {"kinds": tuple(each.config.values())} for each in results if not each.error]
    return sorted(runs, key=lambda run: run["elapsed"])


def equivalent_space() -> dict:
    """The space of `search`, as a study file gives it."""
    types = {kind: {knob: [value] for knob, value in KNOBS.get(kind, {}).items()} for kind in GATES}
    return {"attention": types, "where": {"stages": [1, 2, 3], "position": ["pre_add"]}}
