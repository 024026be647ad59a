"""Writing model.py, and the user's files that it loads."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nas_attn import usercode
from nas_attn.data.dataset import Dataset
from nas_attn.data.decode import load_image
from nas_attn.export.editing import literal
from nas_attn.export.network import attention_lines
from nas_attn.export.own_code import OwnCode
from nas_attn.export.slicing import Slice
from nas_attn.export.tasks import KINDS
from nas_attn.export.trained import Trained
from nas_attn.models.trace import tensors_in
from nas_attn.study.workbench import Workbench, normalisation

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
        model.load_state_dict(load_file(weights))
    return model.eval()


def normalise(images: np.ndarray) -> Tensor:
    """From N×H×W×C, in the units of MEAN and STD, to the network's input, N×C×H×W."""
    values = (torch.tensor(images, dtype=torch.float32) - torch.tensor(MEAN)) / torch.tensor(STD)
    return values.permute(0, 3, 1, 2).contiguous()


def read(*paths: str | Path) -> Tensor:
    """{reads}"""
    return normalise(np.stack([{load} for path in paths]))


@torch.no_grad()
def predict(model: nn.Module, inputs: Tensor) -> Tensor:
    return {output}


{describe}


{definitions}if __name__ == "__main__":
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


def write_script(folder: Path, trained: Trained, bench: Workbench) -> None:
    settings, dataset, kind = bench.settings, bench.data.dataset, KINDS[bench.settings.task]
    code = Slice()
    code.require(_IMPORTS)
    model_file = (
        [usercode.split_reference(settings.model.name)[0]] if usercode.is_reference(settings.model.name) else []
    )
    own = OwnCode([*settings.plugins, *model_file], code)
    parts = (bench.factory, trained.architecture, trained.model, code, own)
    network = [*kind.backbone(*parts), *attention_lines(*parts)]
    with torch.no_grad():
        gives_tensor = isinstance(trained.model(bench.factory.example), Tensor)
    output = "model(inputs)" if gives_tensor else f"next({code.take(tensors_in)}(model(inputs)))"

    mean, std = normalisation(bench.factory, dataset)
    constants: dict[str, Any] = {"CLASSES": dataset.classes, "SHAPE": dataset.shape, "MEAN": mean, "STD": std}
    if holds_pictures(dataset):
        constants["PREPROCESSING"] = dataset.preprocessing
        reads = "The network's input from image files, prepared as the training images were."
        load = f"{code.take(load_image)}(path, **PREPROCESSING)"
    else:
        reads = "The network's input from .npy files that each hold one H×W×C array like those it was trained on."
        load = "np.load(path)"
    script = _SCRIPT.format(
        imports=code.imports(),
        constants="\n".join(_assignment(name, value) for name, value in constants.items()),
        network="\n    ".join(network),
        reads=reads,
        load=load,
        output=output,
        describe=kind.describe,
        file=", file" * kind.describes_with_file,
        definitions=code.definitions() and f"{code.definitions()}\n\n\n",
    )
    (folder / "model.py").write_text(script, "utf-8")
    own.write(folder)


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
