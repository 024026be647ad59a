import errno
import os
import shutil

import pytest

from nas_attn.errors import StudyError, UserError
from nas_attn.study.folder import FILE_NAME, FolderStore, Ledger, check_usable, claim, is_running, read_history
from nas_attn.study.loading import load_settings
from nas_attn.study.records import Clock, DataSummary, Finish, Start, StudyRecord


@pytest.fixture
def written(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.append(StudyRecord(load_settings("quickstart"), DataSummary([], (1, 8, 8), {}, "")))
    for run in range(2):
        ledger.append(Start(run, "né", "search", run))
        ledger.append(Finish("complete", 80.5, run=run))
    return tmp_path / FILE_NAME


def test_a_last_line_torn_at_any_byte_loses_nothing_else_and_can_be_written_again(written):
    whole = written.read_bytes()
    for length in range(whole.rindex(b"\n", 0, -1) + 1, len(whole)):
        written.write_bytes(whole[:length])
        assert [run.status for run in read_history(written.parent).runs.values()] == ["complete", "unfinished"]
        Ledger(written.parent).append(Finish("complete", 80.5, run=1))
        assert written.read_bytes() == whole


def test_a_full_disk_ends_the_search_and_records_nothing(written, monkeypatch):
    ledger, whole = Ledger(written.parent), written.read_bytes()

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(StudyError, match="No space left"):
        patch.setattr(os, "fsync", full)
        ledger.append(Start(2, "n", "search", 2))
    ledger.append(Clock(1.0))
    assert (len(ledger.history.runs), written.read_bytes()) == (2, whole + b'{"kind":"clock","elapsed":1.0}\n')


def test_damage_in_the_middle_and_a_newer_format_are_refused(written):
    whole = written.read_bytes()
    written.write_bytes(whole.replace(b'"run":0', b'"run":', 1))
    with pytest.raises(UserError, match="damaged in line 2"):
        read_history(written.parent)
    written.write_bytes(whole.replace(b'"format":2', b'"format":3'))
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


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"seed":0', b'"seed":"x"', r"2 \(start.seed"),
        (b'"finish","status":"complete"', b'"finish"', r"3 \(finish.status"),
    ],
)
def test_a_record_of_the_wrong_shape_is_named_on_reading(written, old, new, cause):
    study, rest = written.read_bytes().split(b"\n", 1)
    written.write_bytes(study + b"\n" + rest.replace(old, new, 1))
    with pytest.raises(UserError, match=f"damaged in line {cause}"):
        read_history(written.parent)


def test_an_error_that_names_a_file_in_another_encoding_is_kept(written):
    Ledger(written.parent).append(Finish("failed", error="caf\udce9.png", run=1))
    assert read_history(written.parent).runs[1].error == "caf\udce9.png"


def test_a_writer_notices_that_its_folder_is_now_another_studys(tmp_path):
    folder = tmp_path / "study"
    with claim(folder):
        ledger, store = Ledger(folder), FolderStore(folder)
        shutil.rmtree(folder)
        with claim(folder):
            Ledger(folder).append(Clock(1.0))
        for write in (lambda: ledger.append(Clock(2.0)), lambda: store.put("weights/0.safetensors", b"old")):
            with pytest.raises(StudyError, match="removed or replaced"):
                write()
    assert read_history(folder).elapsed == 1 and not (folder / "weights").exists()


def test_a_loss_that_format_1_recorded_as_a_failure_is_no_evidence(tmp_path):
    ledger = Ledger(tmp_path)
    for run, error in enumerate(["its worker was lost 4 times: it gave no reason", "KeyError: 'x'"]):
        ledger.append(Start(run, "n", "search", 0))
        ledger.append(Finish("failed", error=error, run=run))
    assert [run.status for run in read_history(tmp_path).runs.values()] == ["lost", "failed"]
