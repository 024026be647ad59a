"""Time forward plus backward of every attention type, and compare those that timm also has with timm's layers.

Both sides get the same input, layout, precision and hidden width. They run in turns on one thread, and the least CPU
time counts, because first runs pay for fresh memory. The last line printed is JSON; a ratio is timm's time over ours.
"""

import argparse
import json
import statistics
import time
from typing import Any

import torch
from stock import KNOBS, TIMM
from torch import nn

from nas_attn import attention
from nas_attn.guest import keep_freed_memory

Shape = tuple[int, int, int, int]

RESNET20_SHAPES: list[Shape] = [(128, 16, 32, 32), (128, 32, 16, 16), (128, 64, 8, 8)]
SHAPES: list[Shape] = [*RESNET20_SHAPES, (16, 64, 56, 56), (32, 256, 14, 14), (32, 512, 7, 7)]
MODES = {
    "bf16 channels-last": (torch.bfloat16, torch.channels_last),
    "float32 channels-last": (torch.float32, torch.channels_last),
    "float32 NCHW": (torch.float32, torch.contiguous_format),
}
# These cost as much as whole layers, so they get an eighth of each batch.
HEAVY = {"nonlocal", "danet", "crisscross", "rga", "gsop", "gcsa", "psa", "ma"}


def milliseconds(modules: list[nn.Module], shape: Shape, mode: str, repeats: int) -> list[float]:
    dtype, layout = MODES[mode]
    x, gradient = (torch.randn(shape).to(dtype, memory_format=layout) for _ in range(2))
    x.requires_grad_()
    times: list[list[float]] = [[] for _ in modules]
    for module in modules:
        module.to(memory_format=layout)
    for _ in range(repeats):
        for module, taken in zip(modules, times, strict=True):
            inputs = [x, *module.parameters()]
            start = time.thread_time()
            with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
                y = module(x)
            torch.autograd.grad(y, inputs, gradient)
            taken.append(1000 * (time.thread_time() - start))
    return [min(taken) for taken in times]


def measure(name: str, shape: Shape, mode: str, repeats: int) -> list[float]:
    """Our time, then timm's if it has the type; nothing if the type cannot serve this shape."""
    batch, channels, *size = shape
    knobs, theirs = KNOBS[name] if name == "nonlocal" else {}, TIMM.get(name)
    if attention.unfit(name, channels, (size[0], size[1]), knobs):
        return []
    modules = [attention.create(name, channels, size=(size[0], size[1]), **knobs)]
    if theirs:
        modules.append(theirs(channels, **knobs))
    return milliseconds(modules, (batch // 8 if name in HEAVY else batch, *shape[1:]), mode, repeats)


def print_row(label: str, cells: list[str]) -> None:
    print(f"{label:22}" + "".join(f"{cell:>18}" for cell in cells), flush=True)


def label(name: str) -> str:
    return f"{name} (batch/8)" if name in HEAVY else name


def compare(names: list[str], mode: str, repeats: int) -> dict[str, Any]:
    print(f"\n{mode}: our milliseconds, and timm's time over ours")
    print_row("", ["×".join(map(str, shape)) for shape in SHAPES])
    ratios = {}
    for name in names:
        rows = [measure(name, shape, mode, repeats) for shape in SHAPES]
        print_row(label(name), [f"{row[0]:.2f} {row[1] / row[0]:5.2f}×" if row else "unfit" for row in rows])
        ratios[name] = [row[1] / row[0] for row in rows if row]
    by_type = {name: statistics.geometric_mean(each) for name, each in ratios.items()}
    return {
        "geometric_mean": round(statistics.geometric_mean(by_type.values()), 2),
        "worst_case": round(min(map(min, ratios.values())), 2),
        "by_type": {name: round(ratio, 2) for name, ratio in by_type.items()},
    }


def time_alone(names: list[str], mode: str) -> None:
    print(f"\n{mode}: milliseconds of the types that timm lacks")
    for name in names:
        rows = [measure(name, shape, mode, repeats=3) for shape in SHAPES]
        print_row(label(name), [f"{row[0]:.2f}" if row else "unfit" for row in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--types", nargs="+", choices=attention.TYPES, default=list(attention.TYPES)[1:])
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--repeats", type=int, default=6)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    keep_freed_memory()
    paired = [name for name in options.types if name in TIMM]
    results = {mode: compare(paired, mode, options.repeats) for mode in options.modes if paired}
    time_alone([name for name in options.types if name not in TIMM], options.modes[0])
    print(json.dumps(results))


if __name__ == "__main__":
    main()
