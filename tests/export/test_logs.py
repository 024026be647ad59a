import json
import subprocess
import sys
from wsgiref.util import setup_testing_defaults

import optuna
import optuna_dashboard
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

from nas_attn import open_study
from nas_attn.export.logs import write_logs
from nas_attn.study.folder import Ledger
from nas_attn.study.records import Finish, Start

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from nas_attn.cli.main import main; main()"


def journal(folder):
    return JournalStorage(JournalFileBackend(str(folder / "optuna.log")))


def test_the_real_tools_read_the_logs(searched, tmp_path):
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH, "logs", searched.folder, "--out", tmp_path], check=True)
    runs = list(searched.history.runs.values())

    request = {"PATH_INFO": "/api/studies/0"}
    setup_testing_defaults(request)
    shown = json.loads(b"".join(optuna_dashboard.wsgi(journal(tmp_path))(request, lambda *_: None)))
    assert (shown["name"], shown["directions"]) == (searched.name, ["maximize", "minimize"])
    assert [[float(value) for value in trial["values"]] for trial in shown["trials"]] == [
        [run.accuracy, searched.history.architectures[run.id].params] for run in runs
    ]

    events = EventMultiplexer().AddRunsFromDirectory(str(tmp_path / "tensorboard")).Reload()
    for name, run in zip(sorted(events.Runs()), runs, strict=True):
        for tag, values in zip(("training/loss", "validation/score"), zip(*run.curve, strict=True), strict=True):
            assert {each.step: each.value for each in events.Scalars(name, tag)} == pytest.approx(
                dict(enumerate(values, 1))
            )


def test_runs_that_did_not_complete(copied, tmp_path):
    ledger = Ledger(copied)
    last = ledger.history.runs[max(ledger.history.runs)]
    for number, status in enumerate(["stopped", "diverged", "unfinished"], 100):
        ledger.append(Start(number, last.id, "search", 0))
        if status != "unfinished":
            ledger.append(Finish(status, curve=[(None, None)], run=number))
    write_logs(open_study(copied), tmp_path / "logs")
    trials = optuna.load_study(study_name=None, storage=journal(tmp_path / "logs")).trials
    assert [trial.state.name for trial in trials[-3:]] == ["COMPLETE", "PRUNED", "FAIL"]
