"""Checking each format of an export against the trained model."""

import os
import subprocess
import sys
from collections.abc import Collection
from functools import partial
from pathlib import Path
from tempfile import gettempdir

import numpy as np
import torch

from nas_attn.errors import UserError
from nas_attn.models.graphs import GRAPHS, Predictor, converting, load_onnx, load_pt2
from nas_attn.runners.worker import Worker
from nas_attn.scratch import scratch_folder
from nas_attn.tasks.task import Task

IMAGES = 32
TOLERANCE = 1e-3
"""Relative to the largest output."""

_WITHOUT_THE_PACKAGE = """
import sys
sys.modules["nas_attn"] = None  # any import of it now fails
sys.path.insert(0, sys.argv[1])
import model, numpy, torch
torch.set_num_threads(int(sys.argv[2]))
numpy.save("outputs.npy", model.predict(model.build(), model.normalise(numpy.load("images.npy"))).numpy())
"""


def check(folder: Path, predictor: Predictor, worker: Worker, formats: Collection[str]) -> dict[str, float]:
    """The largest difference from the trained model's output, by file. Among the `formats`, "py" is model.py."""
    images = np.array(worker.data.dataset.splits["val"].images[:IMAGES])
    inputs = worker.data.normalise(torch.from_numpy(images).to(worker.device)).cpu().contiguous()
    with torch.no_grad():
        expected = predictor(inputs).numpy()
    compare = partial(_difference, worker.task)
    differences = {}
    if "py" in formats:
        differences["model.py"] = compare("model.py", _through_script(folder, images), expected)
    for name in (name for name in formats if name in GRAPHS):
        file = f"model.{name}"
        with converting(name), torch.no_grad():
            run = _LOADERS[name](folder / file)
            differences[file] = max(compare(file, run(inputs[:size]), expected[:size]) for size in (1, IMAGES))
    return differences


def _difference(task: Task, file: str, outputs: np.ndarray, expected: np.ndarray) -> float:
    if outputs.shape != expected.shape:
        raise UserError(f"{file} gives the shape {outputs.shape}, but the trained model {expected.shape}")
    tolerance = TOLERANCE * float(np.abs(expected).max())
    if not (difference := task.difference(outputs, expected, tolerance)) <= tolerance:
        raise UserError(
            f"{file} differs from the trained model by up to {difference:.3g}, so nothing was exported. A model's "
            "output in evaluation mode must follow from its input and its state_dict alone"
        )
    return difference


def _through_script(folder: Path, images: np.ndarray) -> np.ndarray:
    """In a new process and another directory, where neither nas_attn nor the user's original files are at hand."""
    with scratch_folder(gettempdir(), "nas-attn-") as scratch:
        np.save(Path(scratch, "images.npy"), images)
        command = [sys.executable, "-B", "-c", _WITHOUT_THE_PACKAGE, str(folder), str(torch.get_num_threads())]
        process = subprocess.run(
            command, cwd=scratch, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        if process.returncode:
            trace = "\n".join(process.stderr.replace(f"{folder}{os.sep}", "").strip().splitlines()[-4:])
            raise UserError(
                "the exported model.py does not run by itself, so nothing was exported. To build the network, your "
                f"files may use the Python files beside them, installed packages and nas_attn's layers.\n{trace}"
            )
        return np.load(Path(scratch, "outputs.npy"))


_LOADERS = {"pt2": load_pt2, "onnx": load_onnx}
