import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from nas_attn.errors import UserError
from nas_attn.report.destination import OPENING
from nas_attn.report.hypervolume import progress
from nas_attn.report.page import write_report
from nas_attn.report.payload import payload
from nas_attn.report.view import View
from tests.report.made_up import MadeUp, usual


def test_writing_imports_no_torch_and_leaves_one_file(tmp_path):
    usual(tmp_path / "s")
    code = """if True:
        import sys
        from nas_attn.analysis.study import open_study
        from nas_attn.report.page import write_report
        write_report(open_study(sys.argv[1]), sys.argv[2])
        assert not {"torch", "ray", "optuna"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code, tmp_path / "s", tmp_path / "new/report.html"], check=True)
    (written,) = (tmp_path / "new").iterdir()
    assert written.read_text(encoding="utf-8").startswith(OPENING)


def test_only_a_report_is_replaced(tmp_path):
    study, path = MadeUp(tmp_path / "s").open(), tmp_path / "page.html"
    path.write_text("my notes")
    os.mkfifo(tmp_path / "pipe")
    for target in (path, tmp_path, tmp_path / "pipe", path / "below.html"):
        with pytest.raises(UserError, match=r"name|--out"):
            write_report(study, target)
    assert path.read_text() == "my notes"


def test_a_full_disk_keeps_the_old_report(tmp_path, monkeypatch):
    study, path = MadeUp(tmp_path / "s").open(), tmp_path / "out/page.html"
    write_report(study, path)
    before = path.read_bytes()

    def fill_up(self, content):
        self.write_text("half a page")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(UserError, match="No space left"):
        write_report(study, path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_hypervolume_by_hand(tmp_path):
    study = MadeUp(tmp_path / "s").network("se", 200_000, "se").network("eca", 150_000, "eca")
    study.run("plain", 80.0).run("eca", status="failed").run("se", 90.0).run("plain", 80.0, phase="confirm")
    # Two corners of the unit square, seen from (1.1, 1.1): 0.11 for one, 0.21 for both.
    assert progress(study.open()) == {"seconds": [10, 30, 30], "share": [52.38, 100, 100]}


def test_a_long_curve_is_thinned_and_keeps_its_epochs(tmp_path):
    study = MadeUp(tmp_path / "s").run("plain", 90.0, curve=[(epoch, 50.0) for epoch in range(1, 1000)]).open()
    ((first, step, points),) = payload(View(study))["runs"]["curve"]
    assert (
        len(points) <= 300 and [loss for loss, _ in points] == list(range(first, 1000, step)) and points[-1][0] == 999
    )


def test_a_network_without_an_estimate_has_the_interval_of_its_own_runs(tmp_path):
    networks = payload(View(usual(tmp_path / "s").open()))["networks"]
    highs = dict(zip(networks["id"], networks["high"], strict=True))
    assert highs["plain"] == pytest.approx(90 + 2.776 * 0.02**0.5 / 5**0.5, abs=1e-3) and highs["eca"] is None
