"""Exporting a study's networks, each with a README.md of its figures."""

import json
import os
import re
import sys
from collections.abc import Collection
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from nas_attn import usercode
from nas_attn.analysis.study import Study, open_study
from nas_attn.analysis.wording import amount, metric_name
from nas_attn.errors import unknown
from nas_attn.export.choice import Choice, Limits, choose
from nas_attn.export.folder import publishing
from nas_attn.export.graphs import GRAPHS, IMAGES, Predictor, check, write_graphs
from nas_attn.export.script import holds_pictures, write_script
from nas_attn.export.trained import Trained, restore, trained_model
from nas_attn.guest import as_guest, threads
from nas_attn.runners.worker import Worker, normalisation
from nas_attn.study.identity import versions
from nas_attn.study.loading import StudySource
from nas_attn.study.settings import Candidate
from nas_attn.training.checkpoint import pack

_FITS = {
    "crop": "scaled to cover that size, keeping the centre",
    "stretch": "stretched to that size",
    "pad": "scaled to fit between black bars",
}

_README = """\
# {title}

{summary}

## Use

```sh
pip install {packages}
python model.py {example}
```

```python
import model

inputs = model.read("{example}")
print(model.describe(model.predict(model.build(), inputs)[0]{file}))
```

{files}

Each was reloaded and compared with the trained model on {images} validation images, with torch {torch}.
`architecture.json` feeds `nas-attn train STUDY --architecture architecture.json`.

## Input and output

The input, `images`, is float32 of shape N × {shape} (channels, height, width), for any N.

1. {reading}
2. Each channel becomes (value − mean) / deviation, with the mean {mean} and the deviation {std}.

The output, `{output_name}`, is {output}

| Index | Class |
|---|---|
{classes}
"""

_LOADING = {
    "model.py": "`model.build()`, which reads `weights.safetensors`",
    "model.pt2": '`torch.export.load("model.pt2").module()(inputs)`',
    "model.onnx": '`onnxruntime.InferenceSession("model.onnx").run(None, {"images": inputs.numpy()})`',
}


@dataclass(frozen=True)
class Export:
    id: str
    folder: Path
    summary: list[str]
    """Its figures and the evidence for it, as in its README."""
    differences: dict[str, float]
    """For each file that was reloaded, the largest difference from the trained model's output."""


@as_guest()
def write_export(
    study: Study | str | Path,
    out: str | Path,
    pick: str = "recommended",
    *,
    min_accuracy: float | str | None = None,
    max_params: float | str | None = None,
    max_macs: float | str | None = None,
    study_file: StudySource | None = None,
    skip: Collection[str] = (),
    progress: bool = True,
) -> list[Export]:
    """Write the picked network to `out`, or for "front" each to a folder in it.

    `pick` is recommended, efficiency, accuracy, front or an id. `study_file` says where the study's data and code are
    now. `skip` may hold "onnx" and "pt2".
    """
    study = study if isinstance(study, Study) else open_study(study)
    choices = choose(study, pick, Limits.read(min_accuracy, max_params, max_macs))
    skipped = {name.lower() for name in ([skip] if isinstance(skip, str) else skip)}
    for name in skipped.difference(GRAPHS):
        raise unknown("format to skip", name, GRAPHS)
    formats = [name for name in GRAPHS if name not in skipped]
    # onnxruntime reports its use to Microsoft, unless this is set before anything imports it.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    exports = []
    with publishing(Path(out), "export") as root, redirect_stdout(sys.stderr):
        worker = restore(study, study_file, progress)
        for choice in choices:
            with threads(worker.settings.cluster.cpus_per_trial):
                trained = trained_model(study, choice.row["id"], worker, progress)
                name = trained.architecture.id
                place = name if pick.strip().lower() == "front" else ""
                differences = _write_network(root / place, trained, worker, formats)
            lines = summary(study, choice, trained)
            write_readme(root / place, f"{study.name}: {name}", trained, lines, differences, worker)
            exports.append(Export(name, Path(out, place), lines, differences))
    return exports


def _write_network(folder: Path, trained: Trained, worker: Worker, formats: list[str]) -> dict[str, float]:
    settings, architecture = worker.settings, trained.architecture
    folder.mkdir(exist_ok=True)
    # With the study's own knobs, so that it describes the same network to a study file that lacks them.
    backbone = settings.model.knobs | architecture.backbone
    candidate = Candidate(
        model=model_name(settings.model.name), backbone=backbone, attention={**architecture.attention}
    )
    (folder / "architecture.json").write_text(json.dumps(candidate.model_dump(), indent=2) + "\n")
    (folder / "weights.safetensors").write_bytes(pack(trained.model.state_dict()))
    write_script(folder, trained, worker)
    predictor = Predictor(trained.model, worker.task)
    write_graphs(folder, predictor, worker.data.dataset.shape, worker.task.output_name, formats)
    return check(folder, predictor, worker, formats)


def model_name(name: str) -> str:
    """Without the folders of this machine."""
    if not usercode.is_reference(name):
        return name
    file, member = usercode.split_reference(name)
    return f"{file.name}:{member}"


def summary(study: Study, choice: Choice, trained: Trained) -> list[str]:
    row, run, record = choice.row, trained.run, study.history.study
    origin = f"the seed of run {run.run}, trained again" if trained.retrained else f"run {run.run}"
    own = _scores(trained.accuracy, trained.test_accuracy)
    lines = [
        f"{model_name(record.settings.model.name)}, {row['architecture']}: "
        f"{amount(row['params'])} parameters, {amount(row['macs'])} MACs.",
        f"These weights ({origin}): {metric_name(study)} {own}.",
    ]
    if trained.retrained and run.status == "complete":
        lines.append(f"The recorded run: {_scores(run.accuracy, run.test_accuracy)}.")
    if row["runs"]:
        count = f"{row['runs']} run{'s' * (int(row['runs']) > 1)}"
        lines.append(f"The architecture's mean: {_scores(row['accuracy'], row['test_accuracy'])} ({count} in all).")
    if record.train_on != "train":
        lines.append("It was trained on the validation images too, so it has no validation score.")
    if record.settings.training.function:
        lines.append("It was trained by the study's own training.function; scores that this returned are not checked.")
    return lines + choice.remarks


def write_readme(
    folder: Path, name: str, trained: Trained, lines: list[str], differences: dict[str, float], worker: Worker
) -> None:
    dataset, task, factory = worker.data.dataset, worker.task, worker.factory
    packages = {*task.packages, *factory.source.packages(factory.arguments(trained.architecture.backbone))}
    pictures = holds_pictures(dataset)
    if pictures:
        reading = (
            f"The picture is turned upright, laid on white, converted to {'grey' if dataset.shape[0] == 1 else 'RGB'} "
            f"from 0 to 255, and {_FITS[dataset.resize]} (bilinear, with antialiasing)."
        )
    else:
        reading = "An image is an H × W × C array of that size, in the units of the arrays that it was trained on."
    mean, std = ([float(f"{each:.7g}") for each in values] for values in normalisation(factory, dataset))
    files = [f"| `{file}` | {_LOADING[file]} | {difference:.1e} |" for file, difference in differences.items()]
    text = _README.format(
        title=escaped(name),
        summary="\n".join(f"- {escaped(line)}" for line in lines),
        packages=" ".join(["torch safetensors numpy", *["pillow"] * pictures, *sorted(packages)]),
        example="photo.jpg" if pictures else "image.npy",
        file=', "photo.jpg"' * task.describes_with_file,
        files="\n".join(["| File | Load with | Largest difference |", "|---|---|---|", *files]),
        images=min(IMAGES, len(dataset.splits["val"])),
        torch=versions()["torch"],
        shape=" × ".join(map(str, dataset.shape)),
        reading=reading,
        mean=mean,
        std=std,
        output_name=task.output_name,
        output=task.output,
        classes="\n".join(f"| {index} | {escaped(label)} |" for index, label in enumerate(dataset.classes)),
    )
    (folder / "README.md").write_text(text, "utf-8", errors="backslashreplace")


def escaped(text: str) -> str:
    """Markdown that shows the text as it is, on one line."""
    text = re.sub(r"[\\`*\[\]|#~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _scores(validation: float | None, test: float | None) -> str:
    splits = {"validation": validation, "test": test}
    return " and ".join(f"{score:.2f}% on {split}" for split, score in splits.items() if pd.notna(score))
