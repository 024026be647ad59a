import pytest

from nas_attn import UserError
from nas_attn.export.folder import publishing


def publish(out, text, kind="export"):
    with publishing(out, kind) as folder:
        (folder / "inner").mkdir()
        (folder / "inner" / f"{text}.py").write_text(text)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_an_earlier_export_is_replaced_even_after_it_was_imported(tmp_path):
    publish(tmp_path / "out", "old")
    (tmp_path / "out/inner/__pycache__").mkdir()
    (tmp_path / "out/inner/__pycache__/old.cpython-311.pyc").write_text("")
    publish(tmp_path / "out", "new")
    assert {file.name for file in contents(tmp_path)} == {".export.json", "new.py"}


@pytest.mark.parametrize("touched", ["inner/old.py", "notes.txt", ".export.json"])
def test_anything_else_is_left_alone(tmp_path, touched):
    publish(tmp_path / "out", "old")
    (tmp_path / "out" / touched).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(UserError, match="left alone"):
        publish(tmp_path / "out", "new")
    assert contents(tmp_path) == before


def test_logs_do_not_replace_an_export(tmp_path):
    publish(tmp_path, "old")
    with pytest.raises(UserError, match="left alone"):
        publish(tmp_path, "new", "logs")


def test_a_file_added_meanwhile_is_kept(tmp_path):
    publish(tmp_path / "out", "old")
    with pytest.raises(UserError, match=r"notes\.txt"), publishing(tmp_path / "out", "export"):
        (tmp_path / "out/notes.txt").write_text("mine")
    assert (tmp_path / "out/notes.txt").read_text() == "mine"


def test_an_interruption_keeps_the_earlier_export(tmp_path):
    publish(tmp_path / "out", "old")
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt), publishing(tmp_path / "out", "export") as folder:
        (folder / "half").write_text("")
        raise KeyboardInterrupt
    assert contents(tmp_path) == before
