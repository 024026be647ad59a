"""What `doctor` finds on one machine: versions, disk, memory, GPUs, and the fast path for every attention type."""

import platform
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import joblib
import psutil
import torch

from nas_attn import attention
from nas_attn.data.cache import area
from nas_attn.driver.setup import set_up
from nas_attn.guest import threads
from nas_attn.space.architecture import Architecture
from nas_attn.study.identity import versions
from nas_attn.study.loading import load_settings
from nas_attn.training.device import device_name, gpu_problem, mixed_precision

TINY_STUDY: dict[str, Any] = {
    "model": {"name": "resnet8", "width": 0.5, "stem_stride": 2},
    "data": {"source": "fashion-mnist-sample", "max_train": 256, "max_val": 100, "max_test": 100},
    "space": {"attention": ["none", "se"], "where": {"position": ["pre_add"]}},
    "training": {"epochs": 2, "batch_size": 32},
    "search": {"trials": 2},
    "confirm": {"seeds": 0},
}
_GB = 2**30
_LEAST_DISK, _LEAST_MEMORY = 2 * _GB, 2 * _GB


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "note", "FAILED"]
    """Searches work in spite of a note."""
    text: str

    def __str__(self) -> str:
        return f"  {self.status:<7}{self.text}"


@dataclass(frozen=True)
class Examination:
    versions: dict[str, str]
    findings: list[Finding]


def examine() -> Examination:
    found = versions()
    listed = ", ".join(f"{name} {version}" for name, version in found.items())
    cuda = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
    about = Finding("ok", f"{platform.platform()}, {listed}; torch is built for {cuda}")
    return Examination(found, [about, *_room(), *_devices()])


def _room() -> Iterator[Finding]:
    for name, variable, folder in (
        ("the cache", "NAS_ATTN_CACHE", lambda: area("scratch")),
        ("temporary files", "TMPDIR", tempfile.gettempdir),
    ):
        try:
            free = shutil.disk_usage(folder()).free
            tempfile.TemporaryFile(dir=folder()).close()
        except OSError as error:
            yield Finding("FAILED", f"Cannot write {name} ({error}). Name another folder in {variable}.")
        else:
            fix = f"Make room, or name a folder on another disk in {variable}."
            yield _enough(free, _LEAST_DISK, f"of disk are free for {name}", fix)
    yield _enough(psutil.virtual_memory().available, _LEAST_MEMORY, "of memory are free", "End other programs.")


def _enough(free: int, least: int, what: str, fix: str) -> Finding:
    text = f"{free / _GB:.1f} GB {what}"
    return Finding("ok", text) if free >= least else Finding("FAILED", f"Only {text}. {fix}")


def _devices() -> Iterator[Finding]:
    kinds: dict[str, torch.device] = {}
    for index in range(torch.cuda.device_count()):
        if problem := gpu_problem(index):
            yield Finding("FAILED", f"GPU {index}: {problem}.")
            continue
        kinds.setdefault(name := device_name(device := torch.device("cuda", index)), device)
        free, total = torch.cuda.mem_get_info(index)
        yield Finding("ok", f"GPU {index}, {name}, computes; {free / _GB:.1f} of {total / _GB:.1f} GB are free")
    if not torch.cuda.device_count():
        cpu = torch.device("cpu")
        kinds[device_name(cpu)] = cpu
        if shutil.which("nvidia-smi") and not torch.backends.cuda.is_built():
            yield Finding("note", f"NVIDIA's driver is installed, but {gpu_problem()}.")
        yield Finding("ok", f"No GPU, so runs train on {joblib.cpu_count()} cores of {device_name(cpu)}")
    for name, device in kinds.items():
        try:
            with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
                yield from _fast_path(name, device)
        except Exception as error:  # each is what a bug report needs to hold
            yield Finding("FAILED", f"Cannot train on {name} ({type(error).__name__}: {error}). Please report this.")


def _fast_path(name: str, device: torch.device) -> Iterator[Finding]:
    specs: list[dict[str, Any]] = [{"type": kind} for kind in attention.TYPES if kind != "none"]
    specs.append({"type": "ge", "extent": 2})  # the one form that pools with padding
    agreeing = 0
    with set_up(load_settings(TINY_STUDY), TINY_STUDY, progress=False) as setup, threads(1):
        worker = setup.worker(device.type)
        for spec in specs:
            check = worker.check([Architecture.of({}, {"stage2.block1.after": spec})])
            agreeing += not check.without
            for part, fault in check.without.items():
                yield Finding("note", f"With {spec['type']}, {part} {fault}. Studies that meet this go without it.")
    precision = str(mixed_precision(device) or "float32").removeprefix("torch.")
    yield Finding(
        "ok" if agreeing == len(specs) else "note",
        f"On {name}, the fast path in {precision} agrees with plain float32 for {agreeing} of {len(specs)} modules",
    )
