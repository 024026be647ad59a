import json
import logging
import signal
import subprocess
import sys

import pytest

from nas_attn.cli.main import main


@pytest.fixture
def command(tiny, tmp_path, monkeypatch, capsys):
    def run(line):
        monkeypatch.setattr(sys, "argv", ["nas-attn", *line.split()])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(logging.getLogger("nas_attn"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("nas_attn"), "propagate", True)
    (tmp_path / "tiny.yaml").write_text(json.dumps(tiny))
    return run


def test_from_a_study_file_to_results_a_report_and_a_final_training(command, tmp_path):
    status, out, err = command("search tiny.yaml --set search.trials=2")
    assert status == 0
    assert "Pareto front, and the pick:" in out
    assert "Study:  studies/tiny\nReport: reports/tiny.html" in out
    assert "Searching: 3/3 runs" in err
    assert "search: 2 complete (2 planned)" in command("status studies/tiny")[1]
    assert len(json.loads(command("results studies/tiny --runs --format json")[1])) == 7
    assert command("results studies/tiny --format CSV")[1].startswith("id,architecture,role")

    (tmp_path / "mine.json").write_text('{"attention": {"stage3.end": {"type": "se"}}}')
    assert command("train tiny.yaml --architecture mine.json")[0] == 0
    assert command("report studies/tiny studies/tiny-train --out both.html")[:2] == (0, "both.html\n")

    reading = (
        "import sys, nas_attn, nas_attn.cli.summary\n"
        "study = nas_attn.open_study('studies/tiny')\n"
        "nas_attn.write_report([study], 'again.html')\n"
        "print(len(study.front()) > 0, {'torch', 'ray', 'optuna'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", reading], text=True) == "True set()\n"


def test_plan_describes_a_study_and_writes_nothing(command, tmp_path):
    status, out, _ = command("plan tiny.yaml --set space.attention.nonlocal={}")
    assert status == 0
    for part in ("256 train", "can reveal a gain", "stage2.block1", "different networks", "Expected time"):
        assert part in out
    assert [file.name for file in tmp_path.iterdir()] == ["tiny.yaml"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("search tiny.yaml --set search.trails=3", "tiny.yaml: search: unknown key 'trails'"),
        ("search tiny.yaml --set space.attention.cbma={}", "tiny.yaml: space.attention: unknown attention type 'cbma'"),
        ("search tiny.yaml --set space.attention.eca.kernel=[4]", "tiny.yaml: space.attention.eca"),
        ("search tiny.yaml --set space.where.stages=[7]", "tiny.yaml: space.where.stages: the model has no stage 7"),
        ("search tiny.yaml --set constraints.macs=10", "tiny.yaml: constraints.macs"),
        ("search tiny.yaml --set training.freeze=true", "would keep random weights"),
        ("search tiny.yaml --set training.loss=absent.py:loss", "absent.py does not exist"),
        ("search tiny.yaml --set trials", "write it as key.path=value"),
        ("search tiny.yaml --out .", "holds something other than a study"),
        ("search tiny.yaml --set cluster.runner=ray --set cluster.cpus_per_trial=9999", "but this machine has"),
        ("search tiny.yaml --set cluster.runner=ray --set cluster.address=ray://head", "ray job submit"),
        ("search quikstart", "Did you mean 'quickstart'"),
        ("train tiny.yaml --architecture absent.json", "absent.json is not a file"),
        ("results .", "is not a study folder"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2_before_any_training(command, tmp_path, line, message):
    status, out, err = command(line)
    assert (status, out) == (2, "")
    assert message in err
    assert err.count("Error:") == 1
    assert not list(tmp_path.rglob("weights"))


@pytest.mark.parametrize(
    ("what", "entry"),
    [
        ("attention", "reduction=16"),
        ("models", "upanet16"),
        ("datasets", "cifar10"),
        ("spaces", "lightweight"),
        ("", "quickstart"),
    ],
)
def test_lists(command, what, entry):
    assert entry in command(f"list {what}")[1]
