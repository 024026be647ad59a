"""Writing the network as .pt2 and ONNX, and checking each format of an export against the trained model."""

import inspect
import io
import logging
import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nas_attn.errors import UserError
from nas_attn.runners.worker import Worker
from nas_attn.tasks.task import Task
from nas_attn.training.scoring import Supervision

GRAPHS = ("pt2", "onnx")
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


class Predictor(nn.Module):
    """The model with the one output that the task scores."""

    def __init__(self, model: nn.Module, task: Supervision) -> None:
        super().__init__()
        self.model, self.task = model, task

    def forward(self, images: Tensor) -> Tensor:
        return self.task.predict(self.model, images)


def write_graphs(
    folder: Path, predictor: Predictor, shape: tuple[int, ...], output: str, formats: Collection[str]
) -> None:
    if not formats:
        return
    # The example is saved in the file, so it must not be the user's image. A batch of one would be taken as fixed.
    example = (torch.zeros(2, *shape),)
    dynamic = ({0: torch.export.Dim("batch")},)
    with converting(*GRAPHS), torch.no_grad(), _with_symbolic_len(predictor.model):
        program = torch.export.export(predictor.eval(), example, dynamic_shapes=dynamic)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # paths on this machine
    if "pt2" in formats:
        with converting("pt2"), (folder / "model.pt2").open("wb") as file:
            torch.export.save(program, file)
    if "onnx" in formats:
        with converting("onnx"):
            graph = torch.onnx.export(
                program, example, dynamic_shapes=dynamic, input_names=["images"], output_names=[output], verbose=False
            )
            assert graph
            graph.save(folder / "model.onnx", external_data=False)


@contextmanager
def _with_symbolic_len(model: nn.Module) -> Iterator[None]:
    """`len(x)` must be a plain number, which would fix the size of the batch. `x.shape[0]` need not."""

    def length(value: Any) -> int:
        return value.shape[0] if isinstance(value, Tensor) else len(value)

    with ExitStack() as stack:
        for module in model.modules():
            scope = getattr(inspect.unwrap(type(module).forward), "__globals__", {})
            if "len" not in scope and not type(module).__module__.startswith("torch."):
                scope["len"] = length
                stack.callback(scope.pop, "len")
        yield


@contextmanager
def converting(*formats: str) -> Iterator[None]:
    """Keep the converters' chatter down, and turn their many kinds of failure into advice."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    except OSError:
        raise
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:400].rstrip(".")
        files, skips = " or ".join(f"model.{each}" for each in formats), " ".join(f"--skip {each}" for each in formats)
        raise UserError(f"this network cannot be written as {files}: {cause}. Export the rest with {skips}") from error
    finally:
        logging.disable(before)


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
    with TemporaryDirectory() as scratch:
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


def _load_pt2(path: Path) -> Callable[[torch.Tensor], np.ndarray]:
    with path.open("rb") as file:
        module = torch.export.load(file).module()
    return lambda inputs: module(inputs).numpy()


def _load_onnx(path: Path) -> Callable[[torch.Tensor], np.ndarray]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, {"images": inputs.numpy()})[0]


_LOADERS = {"pt2": _load_pt2, "onnx": _load_onnx}
