"""The network as graphs that need no Python source: .pt2 and ONNX."""

import io
import logging
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

import torch
from torch import Tensor, nn

from nas_attn.errors import UserError
from nas_attn.training.task import Task

GRAPHS = ("pt2", "onnx")


class Predictor(nn.Module):
    """The model with the one output that the task scores."""

    def __init__(self, model: nn.Module, task: Task) -> None:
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
    with converting(*GRAPHS), torch.no_grad():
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
