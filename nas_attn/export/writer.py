"""Exporting a study's networks."""

import json
import os
import sys
from collections.abc import Collection
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from nas_attn.analysis.study import Study, open_study
from nas_attn.errors import unknown
from nas_attn.export.checking import check
from nas_attn.export.choice import Limits, choose
from nas_attn.export.folder import publishing
from nas_attn.export.graphs import GRAPHS, Predictor, write_graphs
from nas_attn.export.readme import model_name, summary, write_readme
from nas_attn.export.restoring import restore
from nas_attn.export.script import write_script
from nas_attn.export.tasks import KINDS
from nas_attn.export.trained import Trained, trained_model
from nas_attn.models.threads import threads
from nas_attn.study.loading import StudySource
from nas_attn.study.settings import Candidate
from nas_attn.study.workbench import Workbench
from nas_attn.training.checkpoint import pack


@dataclass(frozen=True)
class Export:
    id: str
    folder: Path
    summary: list[str]
    """Its figures and the evidence for it, as in its README."""
    differences: dict[str, float]
    """For each file that was reloaded, the largest difference from the trained model's output."""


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
        bench = restore(study, study_file, progress)
        for choice in choices:
            with threads(bench.settings.cluster.cpus_per_trial):
                trained = trained_model(study, choice.row["id"], bench, progress)
                name = trained.architecture.id
                place = name if pick.strip().lower() == "front" else ""
                differences = _write_network(root / place, trained, bench, formats)
            lines = summary(study, choice, trained)
            write_readme(root / place, f"{study.name}: {name}", lines, differences, bench)
            exports.append(Export(name, Path(out, place), lines, differences))
    return exports


def _write_network(folder: Path, trained: Trained, bench: Workbench, formats: list[str]) -> dict[str, float]:
    settings, architecture = bench.settings, trained.architecture
    folder.mkdir(exist_ok=True)
    # With the study's own knobs, so that it describes the same network to a study file that lacks them.
    backbone = settings.model.knobs | architecture.backbone
    candidate = Candidate(
        model=model_name(settings.model.name), backbone=backbone, attention={**architecture.attention}
    )
    (folder / "architecture.json").write_text(json.dumps(candidate.model_dump(), indent=2) + "\n")
    (folder / "weights.safetensors").write_bytes(pack(trained.model.state_dict()))
    write_script(folder, trained, bench)
    predictor = Predictor(trained.model, bench.task)
    write_graphs(folder, predictor, bench.data.dataset.shape, KINDS[settings.task].output_name, formats)
    return check(folder, predictor, bench, formats)
