import errno
import os

import pytest

from nas_attn.errors import StudyError, UserError
from nas_attn.study.folder import check_usable, claim, is_running
from nas_attn.study.ledger import FILE_NAME, Ledger, read_history


@pytest.fixture
def written(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.append("study", format=1)
    for run in range(2):
        ledger.append("start", run=run, id="né", phase="search", seed=run)
        ledger.append("finish", run=run, status="complete", accuracy=80.5)
    return tmp_path / FILE_NAME


def test_a_last_line_torn_at_any_byte_loses_nothing_else_and_can_be_written_again(written):
    whole = written.read_bytes()
    for length in range(whole.rindex(b"\n", 0, -1) + 1, len(whole)):
        written.write_bytes(whole[:length])
        assert [run["status"] for run in read_history(written.parent).runs.values()] == ["complete", "unfinished"]
        Ledger(written.parent).append("finish", run=1, status="complete", accuracy=80.5)
        assert written.read_bytes() == whole


def test_a_full_disk_ends_the_search_and_records_nothing(written, monkeypatch):
    ledger, whole = Ledger(written.parent), written.read_bytes()

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(StudyError, match="No space left"):
        patch.setattr(os, "fsync", full)
        ledger.append("start", run=2)
    ledger.append("round")
    assert (len(ledger.history.runs), written.read_bytes()) == (2, whole + b'{"kind":"round"}\n')


def test_damage_in_the_middle_and_a_newer_format_are_refused(written):
    whole = written.read_bytes()
    written.write_bytes(whole.replace(b'"run":0', b'"run":', 1))
    with pytest.raises(UserError, match="damaged in line 2"):
        read_history(written.parent)
    written.write_bytes(whole.replace(b'"format":1', b'"format":2'))
    with pytest.raises(UserError, match="upgrade nas_attn"):
        read_history(written.parent)


def test_a_folder_has_one_writer(written):
    with claim(written.parent):
        assert is_running(written.parent)
        with pytest.raises(UserError, match="another search is running"), claim(written.parent):
            pass
    assert not is_running(written.parent)


@pytest.mark.parametrize("name", ["thesis.tex", FILE_NAME])
def test_a_folder_that_holds_something_else_is_refused(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match="something other than a study"):
        check_usable(tmp_path)
