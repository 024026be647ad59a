"""A network as a graph that runs without its code: .pt2 and ONNX."""

import inspect
import io
import logging
import os
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nas_attn.errors import UserError

GRAPHS = ("pt2", "onnx")
_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


class Predictor(nn.Module):
    """The model with the one output that the task scores."""

    def __init__(self, model: nn.Module, predict: Callable[[nn.Module, Tensor], Tensor]) -> None:
        super().__init__()
        self.model, self.predict = model, predict

    def forward(self, images: Tensor) -> Tensor:
        return self.predict(self.model, images)


def write_graphs(
    folder: Path, predictor: Predictor, shape: tuple[int, ...], output: str, formats: Collection[str]
) -> None:
    if not formats:
        return
    # onnxruntime reports its use to Microsoft, unless this is set before anything imports it.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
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


def load_pt2(path: Path) -> Callable[[torch.Tensor], np.ndarray]:
    with path.open("rb") as file:
        module = torch.export.load(file).module()
    return lambda inputs: module(inputs).numpy()


def load_onnx(path: Path, device: str = "cpu") -> Callable[[torch.Tensor], np.ndarray]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    if _PROVIDERS[device] not in onnxruntime.get_available_providers():
        raise UserError(f"this onnxruntime cannot run on {device}; install onnxruntime-gpu in its place")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    session = onnxruntime.InferenceSession(path, options, providers=[_PROVIDERS[device]])
    return lambda inputs: session.run(None, {"images": inputs.numpy()})[0]
