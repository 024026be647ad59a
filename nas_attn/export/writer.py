"""Exporting a study's networks, each with a README.md of its figures."""

import json
import re
import shutil
import sys
from collections.abc import Collection
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from nas_attn import usercode
from nas_attn.analysis.study import Study, open_study
from nas_attn.analysis.wording import amount, metric_name
from nas_attn.codegen.live_source import NoSource
from nas_attn.errors import UserError, unknown
from nas_attn.export.checks import IMAGES, check
from nas_attn.export.choice import Choice, Limits, choose
from nas_attn.export.folder import publishing
from nas_attn.export.script import holds_pictures, write_script
from nas_attn.export.trained import Trained, restore, trained_model
from nas_attn.guest import as_guest, threads
from nas_attn.models.checkpoints import METADATA_KEY
from nas_attn.models.graphs import GRAPHS, Predictor, write_graphs
from nas_attn.models.insertion import resolve, slot_path
from nas_attn.runners.worker import Worker, normalisation
from nas_attn.study.identity import versions
from nas_attn.study.loading import StudySource
from nas_attn.study.objects import keeping_types
from nas_attn.study.settings import Candidate
from nas_attn.tasks import model_file
from nas_attn.training.checkpoint import pack

_FITS = {
    "crop": "scaled to cover {}, keeping the centre",
    "stretch": "stretched to {}",
    "pad": "scaled to fit {} between black bars",
    "letterbox": "scaled to fit {} between bars of the grey 114",
}

_README = """\
# {title}

{summary}

## Use

{script}{files}

Each was reloaded and compared with the trained model on {images} validation images, with torch {torch}.
`architecture.json` feeds `nas-attn train STUDY --architecture architecture.json`.

{more}## Input and output

The input, `images`, is float32 of shape N × {shape} (channels, height, width), for any N.

1. {reading}
2. Each channel becomes (value − mean) / deviation, with the mean {mean} and the deviation {std}.

The output, `{output_name}`, is {output}

| Index | Class |
|---|---|
{classes}
"""

_SCRIPT = """\
```sh
pip install {packages}
python model.py {example}
```

```python
import model

inputs = model.read("{example}")
print(model.describe(model.predict(model.build(), inputs)[0]{file}))
```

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
@keeping_types()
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

    `pick` is recommended, efficiency, accuracy, front, plain or an id. `study_file` says where the study's data and
    code are now. `skip` may hold "onnx" and "pt2".
    """
    study = study if isinstance(study, Study) else open_study(study)
    choices = choose(study, pick, Limits.read(min_accuracy, max_params, max_macs))
    skipped = {name.lower() for name in ([skip] if isinstance(skip, str) else skip)}
    for name in skipped.difference(GRAPHS):
        raise unknown("format to skip", name, GRAPHS)
    formats = [name for name in GRAPHS if name not in skipped]
    exports = []
    with publishing(Path(out), "export") as root, redirect_stdout(sys.stderr):
        worker = restore(study, study_file, progress)
        for choice in choices:
            with threads(worker.settings.cluster.cpus_per_trial):
                trained = trained_model(study, choice.row["id"], worker, progress)
                name = trained.architecture.id
                place = name if pick.strip().lower() == "front" else ""
                differences, remarks = _write_network(root / place, trained, worker, formats)
            lines = summary(study, choice, trained) + remarks
            write_readme(root / place, f"{study.name}: {name}", trained, lines, differences, worker)
            exports.append(Export(name, Path(out, place), lines, differences))
    return exports


def _write_network(
    folder: Path, trained: Trained, worker: Worker, formats: list[str]
) -> tuple[dict[str, float], list[str]]:
    """Returns the differences by file, and remarks on what is missing."""
    settings, architecture = worker.settings, trained.architecture
    folder.mkdir(exist_ok=True)
    # With the study's own knobs, so that it describes the same network to a study file that lacks them.
    backbone = settings.model.knobs | architecture.backbone
    candidate = Candidate(
        model=model_name(settings.model.name), backbone=backbone, attention={**architecture.attention}
    )
    (folder / "architecture.json").write_text(json.dumps(candidate.model_dump(exclude={"name"}), indent=2) + "\n")
    facts = {METADATA_KEY: json.dumps(_facts(trained, worker))}
    (folder / "weights.safetensors").write_bytes(pack(trained.model.state_dict(), facts))
    predictor, differences, remarks = Predictor(trained.model, worker.task.predict), {}, []
    try:
        write_script(folder, trained, worker)
        differences = check(folder, predictor, worker, ["py"])
    except (NoSource, UserError) as error:
        if not any(map(usercode.is_object, [settings.model.name, *settings.plugins])):
            raise
        for entry in (entry for entry in folder.iterdir() if entry.is_dir() or entry.suffix == ".py"):
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        cause = str(error).strip().splitlines()[-1].rstrip(".")
        written = ", ".join(["weights.safetensors", *(f"model.{name}" for name in formats)])
        remarks.append(
            f"There is no model.py, because the Python objects could not be written as source: {cause}. "
            f"The export has {written}. For model.py, define them in a file and name it in the study."
        )
    write_graphs(folder, predictor, worker.data.dataset.shape, worker.task.output_name, formats)
    return differences | check(folder, predictor, worker, formats), remarks


def _facts(trained: Trained, worker: Worker) -> dict[str, Any]:
    """What a study that starts from these weights has to know of them."""
    dataset, factory, architecture = worker.data.dataset, worker.factory, trained.architecture
    placed = resolve(factory.layout(architecture.backbone), architecture.attention) if architecture.attention else {}
    is_8_bit = dataset.splits["train"].images.dtype == "uint8"
    mean, std = ([each / (255 if is_8_bit else 1) for each in values] for values in normalisation(factory, dataset))
    return {
        "attention": {slot_path(site): spec["type"] for site, spec in placed.items()},
        "data": {"image_size": dataset.shape[1:], "resize": dataset.resize, "crop": dataset.crop},
        "is_8_bit": is_8_bit,
        "mean": mean,
        "std": std,
    }


def model_name(name: str) -> str:
    """Without the folders of this machine."""
    if usercode.is_object(name):
        return usercode.object_name(name)
    if named := model_file(name):
        return named[0] + named[1].name
    if not usercode.is_file(name):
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
        larger = " × ".join(str(round(side / dataset.crop)) for side in dataset.shape[1:])
        reading = (
            f"The picture is turned upright, laid on white, converted to {'grey' if dataset.shape[0] == 1 else 'RGB'} "
            f"from 0 to 255, and {_FITS[dataset.resize].format(larger)} "
            f"(bilinear, {'without' if dataset.resize == 'letterbox' else 'with'} antialiasing)."
            + " Then its centre is cut out at the input's size."
            * (dataset.crop < 1)
        )
    else:
        reading = "An image is an H × W × C array of that size, in the units of the arrays that it was trained on."
    mean, std = ([float(f"{each:.7g}") for each in values] for values in normalisation(factory, dataset))
    files = [f"| `{file}` | {_LOADING[file]} | {difference:.1e} |" for file, difference in differences.items()]
    script = _SCRIPT.format(
        packages=" ".join(["torch safetensors numpy", *["pillow"] * pictures, *sorted(packages)]),
        example="photo.jpg" if pictures else "image.npy",
        file=', "photo.jpg"' * task.describes_with_file,
    )
    text = _README.format(
        title=escaped(name),
        summary="\n".join(f"- {escaped(line)}" for line in lines),
        script=script * (folder / "model.py").exists(),
        files="\n".join(["| File | Load with | Largest difference |", "|---|---|---|", *files]),
        more=task.export_readme(factory),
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
