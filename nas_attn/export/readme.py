"""What an export says about itself: its README.md, and the lines that the command prints."""

import re
from pathlib import Path

import pandas as pd

from nas_attn import usercode
from nas_attn.analysis.study import Study
from nas_attn.analysis.wording import amount, metric_name
from nas_attn.export.checking import IMAGES
from nas_attn.export.choice import Choice
from nas_attn.export.script import holds_pictures
from nas_attn.export.tasks import KINDS
from nas_attn.export.trained import Trained
from nas_attn.study.versions import versions
from nas_attn.study.workbench import Workbench, normalisation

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


def model_name(name: str) -> str:
    """Without the folders of this machine."""
    if not usercode.is_reference(name):
        return name
    file, member = usercode.split_reference(name)
    return f"{file.name}:{member}"


def summary(study: Study, choice: Choice, trained: Trained) -> list[str]:
    row, run, record = choice.row, trained.run, study.history.study
    origin = f"the seed of run {run['run']}, trained again" if trained.retrained else f"run {run['run']}"
    own = _scores(trained.accuracy, trained.test_accuracy)
    lines = [
        f"{model_name(record['settings']['model']['name'])}, {row['architecture']}: "
        f"{amount(row['params'])} parameters, {amount(row['macs'])} MACs.",
        f"These weights ({origin}): {metric_name(study)} {own}.",
    ]
    if trained.retrained and run["status"] == "complete":
        lines.append(f"The recorded run: {_scores(run['accuracy'], run['test_accuracy'])}.")
    if row["runs"]:
        count = f"{row['runs']} run{'s' * (int(row['runs']) > 1)}"
        lines.append(f"The architecture's mean: {_scores(row['accuracy'], row['test_accuracy'])} ({count} in all).")
    if record["train_on"] != "train":
        lines.append("It was trained on the validation images too, so it has no validation score.")
    if record["settings"]["training"]["function"]:
        lines.append("It was trained by the study's own training.function; scores that this returned are not checked.")
    return lines + choice.remarks


def write_readme(folder: Path, name: str, lines: list[str], differences: dict[str, float], bench: Workbench) -> None:
    dataset, kind, model = bench.data.dataset, KINDS[bench.settings.task], bench.settings.model
    libraries = {str(each).partition(":")[0] for each in (model.name, model.knobs.get("backbone"))}
    packages = {*kind.packages, *libraries & {"torchvision", "timm"}}
    pictures = holds_pictures(dataset)
    if pictures:
        reading = (
            f"The picture is turned upright, laid on white, converted to {'grey' if dataset.shape[0] == 1 else 'RGB'} "
            f"from 0 to 255, and {_FITS[dataset.resize]} (bilinear, with antialiasing)."
        )
    else:
        reading = "An image is an H × W × C array of that size, in the units of the arrays that it was trained on."
    mean, std = ([float(f"{each:.7g}") for each in values] for values in normalisation(bench.factory, dataset))
    files = [f"| `{file}` | {_LOADING[file]} | {difference:.1e} |" for file, difference in differences.items()]
    text = _README.format(
        title=escaped(name),
        summary="\n".join(f"- {escaped(line)}" for line in lines),
        packages=" ".join(["torch safetensors numpy", *["pillow"] * pictures, *sorted(packages)]),
        example="photo.jpg" if pictures else "image.npy",
        file=', "photo.jpg"' * kind.describes_with_file,
        files="\n".join(["| File | Load with | Largest difference |", "|---|---|---|", *files]),
        images=min(IMAGES, len(dataset.splits["val"])),
        torch=versions()["torch"],
        shape=" × ".join(map(str, dataset.shape)),
        reading=reading,
        mean=mean,
        std=std,
        output_name=kind.output_name,
        output=kind.output,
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
