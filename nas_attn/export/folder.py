"""Writing a folder whole or not at all, and never over anyone's work."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nas_attn.errors import StudyError, UserError
from nas_attn.scratch import scratch_folder


@contextmanager
def publishing(out: Path, kind: str) -> Iterator[Path]:
    """Yield an empty folder that becomes `out` once filled. Only untouched output of the same `kind` is replaced."""
    target, manifest = out.expanduser().resolve(), f".{kind}.json"
    try:
        _check_replaceable(target, manifest)
        target.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(target.parent, ".partial-") as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            yield new
            (new / manifest).write_text(json.dumps({name: _digest(new / name) for name in _files(new)}, indent=1))
            _check_replaceable(target, manifest)  # retraining may have taken hours
            try:
                if target.exists():
                    target.rename(old)
                new.rename(target)
            finally:
                if old.exists() and not target.exists():
                    old.rename(target)
    except OSError as error:
        raise StudyError(f"cannot write {out}: {error}. Fix this, or name another folder with --out.") from error


def _check_replaceable(target: Path, manifest: str) -> None:
    if not target.exists():
        return
    if not target.is_dir():
        raise UserError(f"{target} is a file; name a new folder with --out")
    if Path.cwd().is_relative_to(target):
        raise UserError(f"{target} is or holds the current folder, and cannot be replaced; name a new one with --out")
    written = {}
    with suppress(OSError, ValueError, TypeError):
        written = dict(json.loads((target / manifest).read_bytes()))
    for name in _files(target):
        file = target / name
        if written and name == manifest:
            continue
        if name not in written or file.is_symlink() or not file.is_file() or _digest(file) != written[name]:
            why = "has been changed since it was written" if name in written else "was not written by this command"
            raise UserError(f"{target} is left alone, because {name} in it {why}; name a new folder with --out")


def _files(folder: Path) -> Iterator[str]:
    for path in folder.rglob("*"):
        is_bytecode = path.parent.name == "__pycache__" and path.suffix == ".pyc"  # importing model.py leaves some
        if not is_bytecode and (path.is_symlink() or not path.is_dir()):
            yield path.relative_to(folder).as_posix()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
