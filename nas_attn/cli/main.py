"""The commands. Each imports what it needs only when it runs, so that help and results come at once."""

import gc
import logging
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, NoReturn

import typer

from nas_attn.errors import StudyError, UserError

app = typer.Typer(
    help="Find out which attention module to add to a CNN, where, and whether it helped.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

StudyFile = Annotated[str, typer.Argument(metavar="STUDY", help="A study file, or a shipped name such as quickstart.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A study folder.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The study folder; the report goes inside it.")]
NewFolder = Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or one that this command wrote before.")]
Images = Annotated[bool, typer.Option(help="Show sample images of the data.")]
Moved = Annotated[str | None, typer.Option(metavar="FILE", help="Says where the data and code are now.")]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY.PATH=VALUE", help="Override a setting.")]


@contextmanager
def _without_collection() -> Iterator[None]:
    """A ledger's records hold no cycles, and looking for some would take half of the time that reading takes."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@app.command()
def search(study: StudyFile, out: Out = None, overrides: Overrides = None) -> None:
    """Run, resume or extend a study, then write its report."""
    from nas_attn.cli.summary import summary
    from nas_attn.driver import commands
    from nas_attn.study.loading import parse_overrides

    print(summary(commands.search(study, out, parse_overrides(overrides or ())), out))


@app.command()
def plan(
    study: StudyFile,
    overrides: Overrides = None,
    splits: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write each image's file, label, group and split.")
    ] = None,
) -> None:
    """Show a study's data, sites, space and expected time."""
    from nas_attn.driver.plan import plan as describe
    from nas_attn.study.loading import parse_overrides

    print(describe(study, parse_overrides(overrides or ()), splits=splits))


@app.command()
@_without_collection()
def status(folder: Folder) -> None:
    """Show the progress of a running or stopped study."""
    from nas_attn.analysis.study import open_study
    from nas_attn.cli.summary import progress

    print(progress(open_study(folder)))


@app.command()
@_without_collection()
def results(
    folder: Folder,
    runs: Annotated[bool, typer.Option("--runs", help="One row per training run.")] = False,
    form: Annotated[
        Literal["table", "csv", "json", "markdown", "latex"], typer.Option("--format", case_sensitive=False)
    ] = "table",
) -> None:
    """Print one row per architecture."""
    from nas_attn.analysis.study import open_study
    from nas_attn.report.formats import render

    print(render(open_study(folder), form, runs))


@app.command()
@_without_collection()
def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Several studies are compared.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: reports/NAME.html")] = None,
    images: Images = True,
) -> None:
    """Write one self-contained HTML page."""
    from nas_attn.analysis.study import open_study
    from nas_attn.report.destination import default_report
    from nas_attn.report.page import write_report

    studies = [open_study(folder) for folder in folders]
    path = out or default_report("-vs-".join(study.name for study in studies))
    write_report(studies, path, images)
    print(path)


@app.command()
def figures(
    folder: Folder,
    out: NewFolder,
    width: Annotated[float, typer.Option(metavar="MM", help="The width of a column, in millimetres.")] = 89,
    images: Images = True,
) -> None:
    """Write figures for a paper, as SVG and PDF."""
    from nas_attn.figures.writer import write_figures

    print("\n".join(map(str, write_figures(folder, out, images, width))))


@app.command()
def landscape(
    folder: Folder,
    pick: Annotated[str | None, typer.Option(metavar="ID", help="Default: the recommended network.")] = None,
    points: Annotated[int, typer.Option(metavar="N", help="Steps along each direction; an odd number.")] = 21,
    reach: Annotated[float, typer.Option(metavar="X", help="The furthest step, relative to the weights.")] = 0.5,
    images: Annotated[int, typer.Option(metavar="N", help="How many training images are scored.")] = 256,
    study: Moved = None,
) -> None:
    """Compute the loss landscapes of a network and its plain backbone, for the report and the figures."""
    from nas_attn.driver.landscape import write_landscape

    print(write_landscape(folder, pick, points=points, reach=reach, images=images, study_file=study))
    print(f"To see it: {shlex.join(['nas-attn', 'report', str(folder.absolute())])}", file=sys.stderr)


@app.command()
def train(
    study: StudyFile,
    architecture: Annotated[Path | None, typer.Option(metavar="FILE", help="An architecture.json.")] = None,
    out: Out = None,
    overrides: Overrides = None,
    seeds: Annotated[int, typer.Option(min=1, help="How many times to train it.")] = 1,
    with_validation: Annotated[bool, typer.Option("--with-validation", help="Train on that split too.")] = False,
) -> None:
    """Train one architecture, by default the plain backbone."""
    from nas_attn.cli.summary import summary
    from nas_attn.driver import commands
    from nas_attn.study.loading import parse_overrides

    print(
        summary(commands.train(study, architecture, out, parse_overrides(overrides or ()), seeds, with_validation), out)
    )


@app.command()
def export(
    folder: Folder,
    out: NewFolder,
    pick: Annotated[
        str, typer.Option(help="recommended, efficiency, accuracy, front, plain, or an id.")
    ] = "recommended",
    min_accuracy: Annotated[str | None, typer.Option(metavar="PERCENT", help="The mean on validation.")] = None,
    max_params: Annotated[str | None, typer.Option(metavar="N", help="Such as 300k, 1.5M or 0.5x.")] = None,
    max_macs: Annotated[str | None, typer.Option(metavar="N", help="Such as 40M.")] = None,
    study: Moved = None,
    skip: Annotated[list[str] | None, typer.Option(metavar="FORMAT", help="Leave out onnx or pt2.")] = None,
) -> None:
    """Write a trained network as model.py, ONNX and .pt2."""
    from nas_attn.export.writer import write_export

    limits = {"min_accuracy": min_accuracy, "max_params": max_params, "max_macs": max_macs}
    for each in write_export(folder, out, pick, **limits, study_file=study, skip=skip or (), progress=True):
        checked = f"Reloaded and compared with the trained model: {', '.join(each.differences)}."
        print("\n  ".join([f"Exported {each.id} to {each.folder}", *each.summary, checked]))


@app.command()
def logs(folder: Folder, out: NewFolder) -> None:
    """Write the runs for optuna-dashboard and TensorBoard."""
    from nas_attn.analysis.study import open_study
    from nas_attn.export.logs import EVENTS, JOURNAL, write_logs

    write_logs(open_study(folder), out)
    print(shlex.join(["optuna-dashboard", str(out.absolute() / JOURNAL)]))
    print(shlex.join(["tensorboard", "--logdir", str(out.absolute() / EVENTS)]))


@app.command()
def scores(folder: Folder, out: NewFolder) -> None:
    """Write each retrained classifier's predictions, scores by class and confusion matrix."""
    from nas_attn.analysis.study import open_study
    from nas_attn.export.scores import write_scores

    print("\n".join(map(str, write_scores(open_study(folder), out))))


@app.command()
def doctor(
    address: Annotated[
        str | None, typer.Argument(metavar="[ADDRESS]", help="A cluster's host:port, or auto. Default: this machine.")
    ] = None,
) -> None:
    """Check that searches will work on this machine or a cluster."""
    from nas_attn.driver.doctor import doctor as check

    if not check(address, lambda line: print(line, flush=True)):
        raise typer.Exit(1)


@app.command("list")
def list_built_in(
    what: Annotated[Literal["attention", "models", "datasets", "spaces", "studies"] | None, typer.Argument()] = None,
) -> None:
    """List what is built in, with its knobs."""
    from nas_attn.cli.listing import LISTS

    print("\n\n".join(f"{name}\n{lister()}" for name, lister in LISTS.items()) if what is None else LISTS[what]())


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(f"Note: {record.getMessage()}", file=sys.stderr)  # looked up now, as the progress display redirects it


def main() -> None:
    received = []

    def interrupt(number: int, frame: object) -> NoReturn:
        received.append(number)
        raise KeyboardInterrupt  # also for SIGTERM: Ray's waits pass on no other exception

    logger = logging.getLogger("nas_attn")
    logger.handlers, logger.propagate = [_Notices()], False
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    try:
        app(prog_name="nas-attn")
    except (UserError, StudyError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
    finally:
        if received:
            print("Interrupted. Finished runs are kept; the same command resumes.", file=sys.stderr)
            sys.exit(128 + received[0])
