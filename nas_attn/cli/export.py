"""The commands that write a study's contents for other tools."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A study folder.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or one that this command wrote before.")]


@app.command()
def export(
    folder: Folder,
    out: Out,
    pick: Annotated[str, typer.Option(help="recommended, efficiency, accuracy, front, or an id.")] = "recommended",
    min_accuracy: Annotated[str | None, typer.Option(metavar="PERCENT", help="The mean on validation.")] = None,
    max_params: Annotated[str | None, typer.Option(metavar="N", help="Such as 300k or 1.5M.")] = None,
    max_macs: Annotated[str | None, typer.Option(metavar="N", help="Such as 40M.")] = None,
    study: Annotated[str | None, typer.Option(metavar="FILE", help="Says where the data and code are now.")] = None,
    skip: Annotated[list[str] | None, typer.Option(metavar="FORMAT", help="Leave out onnx or pt2.")] = None,
) -> None:
    """Write a trained network as model.py, ONNX and .pt2."""
    from nas_attn.export.writer import write_export

    limits = {"min_accuracy": min_accuracy, "max_params": max_params, "max_macs": max_macs}
    for each in write_export(folder, out, pick, **limits, study_file=study, skip=skip or (), progress=True):
        checked = f"Reloaded and compared with the trained model: {', '.join(each.differences)}."
        print("\n  ".join([f"Exported {each.id} to {each.folder}", *each.summary, checked]))


@app.command()
def logs(folder: Folder, out: Out) -> None:
    """Write the runs for optuna-dashboard and TensorBoard."""
    from nas_attn.analysis.study import open_study
    from nas_attn.export.logs import EVENTS, JOURNAL, write_logs

    write_logs(open_study(folder), out)
    print(shlex.join(["optuna-dashboard", str(out.absolute() / JOURNAL)]))
    print(shlex.join(["tensorboard", "--logdir", str(out.absolute() / EVENTS)]))
