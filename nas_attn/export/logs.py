"""A study's ledger for optuna-dashboard and TensorBoard. This imports no torch."""

import json
import re
import warnings
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.storages.journal import BaseJournalBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter

from nas_attn.analysis.pareto import MAXIMISED, efficiency
from nas_attn.analysis.study import Study
from nas_attn.export.folder import publishing
from nas_attn.study.records import ArchitectureRecord, History, Run

JOURNAL, EVENTS = "optuna.log", "tensorboard"
_FACTS = ("run", "id", "phase", "seed", "status", "device", "error")
_STATES = {"complete": TrialState.COMPLETE, "stopped": TrialState.PRUNED}


def write_logs(study: Study, out: Path) -> None:
    runs = [run for run in study.history.runs.values() if run.status != "unfinished"]
    with publishing(out, "logs") as folder:
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        try:
            (folder / JOURNAL).write_text(_journal(study, runs))
        finally:
            optuna.logging.set_verbosity(verbosity)
        (folder / EVENTS).mkdir()
        for run in runs:
            _write_curve(folder / EVENTS, study.history, run)


class _MemoryJournal(BaseJournalBackend):
    """Optuna's file backend locks and syncs for every trial."""

    def __init__(self) -> None:
        self.logs: list[dict[str, Any]] = []

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self.logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.logs += json.loads(json.dumps(logs))


def _journal(study: Study, runs: list[Run]) -> str:
    history, backend = study.history, _MemoryJournal()
    figures = {run.run: _figures(history, run) for run in runs if run.status == "complete"}
    # Latency is missing until a search ends, and validation accuracy after training on that split.
    objectives: list[str] = [
        name for name in history.study.settings.objectives if all(each[name] is not None for each in figures.values())
    ]
    objectives = [*objectives, "test_accuracy"] if history.study.train_on != "train" else objectives
    directions: list[Any] = [
        "maximize" if name.removeprefix("test_") in MAXIMISED else "minimize" for name in objectives
    ]
    target = optuna.create_study(storage=JournalStorage(backend), study_name=study.name, directions=directions)
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        target.set_metric_names(objectives)
    parameters = _parameters({run.id: history.architectures[run.id] for run in runs})
    choices = defaultdict(set)
    for name, value in (item for each in parameters.values() for item in each.items()):
        choices[name].add(value)
    distributions = {name: CategoricalDistribution(sorted(values)) for name, values in choices.items()}
    for run in runs:
        values = [figures[run.run][name] for name in objectives] if run.run in figures else None
        own = parameters[run.id]
        target.add_trial(_trial(history, run, values, own, {name: distributions[name] for name in own}))
    return "".join(json.dumps(log, separators=(",", ":")) + "\n" for log in backend.logs)


def _figures(history: History, run: Run) -> dict[str, Any]:
    record, accuracy = history.architectures[run.id], run.accuracy
    figures = {name: getattr(record, name) for name in ("params", "macs", "latency")}
    figures["efficiency"] = None if accuracy is None else efficiency(accuracy, record.params)
    return figures | {"accuracy": accuracy, "test_accuracy": run.test_accuracy}


def _parameters(architectures: dict[str, ArchitectureRecord]) -> dict[str, dict[str, str]]:
    """For each architecture, every backbone knob, the type at every site in use, and those types' knobs."""
    unset = {knob: "default" for each in architectures.values() for knob in each.backbone}
    unset |= {site: "none" for each in architectures.values() for site in each.attention}
    parameters = {}
    for name, record in architectures.items():
        own = unset | {knob: str(value) for knob, value in record.backbone.items()}
        for site, spec in record.attention.items():
            own |= {site if knob == "type" else f"{site}.{spec['type']}.{knob}": str(spec[knob]) for knob in spec}
        parameters[name] = own
    return parameters


def _trial(
    history: History, run: Run, values: list[float] | None, params: dict[str, str], spaces: dict[str, BaseDistribution]
) -> FrozenTrial:
    facts = {key: fact for key in _FACTS if (fact := getattr(run, key)) is not None}
    trial = optuna.trial.create_trial(
        state=_STATES.get(run.status, TrialState.FAIL),
        values=values,
        params=params,
        distributions=spaces,
        user_attrs=facts | {"architecture": history.architectures[run.id].label},
        intermediate_values={epoch: score for epoch, (_, score) in enumerate(run.curve, 1) if score is not None},
    )
    trial.datetime_start = _start(history, run)
    trial.datetime_complete = trial.datetime_start + timedelta(seconds=run.seconds)
    return trial


def _start(history: History, run: Run) -> datetime:
    """The ledger counts the seconds spent searching, so pauses between sittings are left out."""
    began = datetime.fromisoformat(history.study.date).astimezone().replace(tzinfo=None)
    return began + timedelta(seconds=run.elapsed - run.seconds)


def _write_curve(root: Path, history: History, run: Run) -> None:
    if not run.curve:
        return
    folder = root / re.sub(r"[^\w-]", "_", f"{run.run:05}-{run.phase}-{run.id}")
    folder.mkdir()
    start = _start(history, run).timestamp()
    # SummaryWriter would start a thread for every run.
    writer = RecordWriter(str(folder / "events.out.tfevents.0"))
    writer.write(Event(wall_time=start, file_version="brain.Event:2").SerializeToString())
    for epoch, point in enumerate(run.curve, 1):
        event = Event(wall_time=start + run.seconds * epoch / len(run.curve), step=epoch)
        for tag, value in zip(("training/loss", "validation/score"), point, strict=True):
            if value is not None:
                event.summary.value.add(tag=tag, simple_value=value)
        writer.write(event.SerializeToString())
    writer.close()
