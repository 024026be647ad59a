"""Writing model.py, and the user's files that it loads."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nas_attn import attention
from nas_attn.attention.plugins import Formula, PlugIn
from nas_attn.codegen.own_code import Script
from nas_attn.codegen.slicing import call, literal
from nas_attn.data.dataset import Dataset
from nas_attn.data.decode import load_image
from nas_attn.export.trained import Trained
from nas_attn.models.factory import Factory
from nas_attn.models.fitting import load_state
from nas_attn.models.insertion import AttentionSlot, attach, in_attachment_order, resolve, slot_name, slot_path, split
from nas_attn.models.trace import tensors_in
from nas_attn.runners.worker import Worker, normalisation
from nas_attn.space.architecture import Architecture

_IMPORTS = """
import sys
from pathlib import Path
import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
"""

_SCRIPT = '''\
"""A trained network: `build()` returns it, and `python model.py FILE...` applies it. README.md has its figures."""

{imports}

HERE = Path(__file__).resolve().parent
{constants}


def build(weights: str | Path | None = HERE / "weights.safetensors") -> nn.Module:
    """The trained network in evaluation mode; with None, an untrained one."""
    {network}
    if weights is not None:
        load_state(model, load_file(weights))
    return model.eval()


def normalise(images: np.ndarray) -> Tensor:
    """From N×H×W×C, in the units of MEAN and STD, to the network's input, N×C×H×W."""
    values = (torch.tensor(images, dtype=torch.float32) - torch.tensor(MEAN)) / torch.tensor(STD)
    return values.permute(0, 3, 1, 2).clone(memory_format=torch.contiguous_format)


def read(*paths: str | Path) -> Tensor:
    """{reads}"""
    return normalise(np.stack([{load} for path in paths]))


@torch.no_grad()
def predict(model: nn.Module, inputs: Tensor) -> Tensor:
    return {output}


{describe}


{definitions}


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("usage: python model.py FILE...")
    network = build()
    for file in sys.argv[1:]:
        try:
            result = describe(predict(network, read(file))[0]{file})
        except OSError as error:
            sys.exit(f"{{file}}: {{error}}")
        print(result if len(sys.argv) == 2 else f"{{file}}: {{result}}")
'''


def holds_pictures(dataset: Dataset) -> bool:
    """Whether an image file can hold an input. Arrays may be floats, or have any number of channels."""
    return dataset.shape[0] in (1, 3) and dataset.splits["val"].images.dtype == "uint8"


def write_script(folder: Path, trained: Trained, worker: Worker) -> None:
    dataset, task, factory, architecture = worker.data.dataset, worker.task, worker.factory, trained.architecture
    code = Script([*worker.settings.plugin_files, *factory.source.files])
    code.require(_IMPORTS)
    code.take(load_state)
    network = [
        *factory.lines(architecture.backbone, trained.model, code),
        *attention_lines(factory, architecture, trained.model, code),
    ]
    with torch.no_grad():
        gives_tensor = isinstance(trained.model(factory.example), Tensor)
    position = factory.fit(architecture.backbone).scores_at[0]
    output = "model(inputs)" if gives_tensor else f"list({code.take(tensors_in)}(model(inputs)))[{position}]"

    mean, std = normalisation(factory, dataset)
    constants: dict[str, Any] = {"CLASSES": dataset.classes, "SHAPE": dataset.shape, "MEAN": mean, "STD": std}
    if holds_pictures(dataset):
        constants["PREPROCESSING"] = dataset.preprocessing
        reads = "The network's input from image files, prepared as the training images were."
        load = f"{code.take(load_image)}(path, **PREPROCESSING)"
    else:
        reads = "The network's input from .npy files that each hold one H×W×C array like those it was trained on."
        load = "np.load(path)"
    more = task.export_code(factory, worker.settings.data, code)
    script = _SCRIPT.format(
        imports=code.imports(),
        constants="\n".join(_assignment(name, value) for name, value in constants.items()),
        network="\n    ".join(network),
        reads=reads,
        load=load,
        output=output,
        describe=task.describe_code,
        file=", file" * task.describes_with_file,
        definitions="\n\n\n".join(filter(None, [code.definitions(), more])),
    )
    (folder / "model.py").write_text(script, "utf-8")
    code.write(folder)


def _assignment(name: str, value: Any) -> str:
    line = f"{name} = {literal(value)}"
    if len(line) <= 120 or not isinstance(value, list):
        return line
    rows = ["   "]
    for item in map(literal, value):
        if len(rows[-1]) + len(item) > 117:
            rows.append("   ")
        rows[-1] += f" {item},"
    return "\n".join([f"{name} = [", *filter(str.strip, rows), "]"])


def attention_lines(factory: Factory, architecture: Architecture, model: nn.Module, code: Script) -> Iterator[str]:
    """Insert the attention into `model`."""
    placed = resolve(factory.layout(architecture.backbone), architecture.attention) if architecture.attention else {}
    for site in in_attachment_order(placed):
        kind, knobs = split(placed[site])
        entry = attention.TYPES[kind]
        arguments = attention.constructor_arguments(kind, site.channels, size=site.size, stride=site.stride, **knobs)
        if not isinstance(entry, PlugIn):
            module = call(code.take(entry.module), [str(site.channels)], arguments)
        elif entry.is_formula:
            module = call(code.take(Formula), [code.plug_in(kind)], arguments)
        else:
            positional, keywords = entry.inputs(site.channels)
            module = call(code.plug_in(kind), map(str, positional), keywords | arguments)
        slot = model.get_submodule(slot_path(site))
        options = {"blend": slot.blend is not None, "channels_last": site.channels_last}
        yield f"slot = {call(code.take(AttentionSlot), [module], {key: True for key in options if options[key]})}"
        yield call(
            code.take(attach), ["model", literal(slot_name(site)), "slot", literal(site.module), literal(site.side)]
        )
