"""A study folder: its ledger, one JSON record a line and only ever appended to, and the files beside it."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Protocol

from filelock import FileLock, Timeout
from pydantic import Field, TypeAdapter, ValidationError

from nas_attn.errors import StudyError, UserError
from nas_attn.section import explain
from nas_attn.study.records import FORMAT, History, Record
from nas_attn.study.settings import Settings

FILE_NAME = "ledger.jsonl"
TEST_IMAGES = "scores/test-images.json"
_RECORD: TypeAdapter[Record] = TypeAdapter(Annotated[Record, Field(discriminator="kind")])
_LOCK, _OWNER = ".lock", ".owner"
_MISHAPS_OF_FORMAT_1 = {"its worker was lost": "lost", "It had the GPU to itself.": "out_of_memory"}


def read_history(folder: Path) -> History:
    """Safe beside a running search: a last line without its newline is not a record yet."""
    path, history = folder / FILE_NAME, History()
    if not path.is_file():
        raise UserError(f"{folder} is not a study folder: it has no {FILE_NAME}")
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1], start=1):
        try:
            fields = json.loads(line)
            if fields.get("format", FORMAT) > FORMAT:
                raise UserError(f"{folder} has format {fields['format']}; upgrade nas_attn, which reads up to {FORMAT}")
            if fields["kind"] == "study":  # one that records no version of its data began with the first
                fields["settings"]["data"].setdefault("version", 1)
            elif fields.get("status") == "failed":
                error_text = fields.get("error") or ""
                fields["status"] = next(
                    (new for old, new in _MISHAPS_OF_FORMAT_1.items() if old in error_text), "failed"
                )
            history.apply(_RECORD.validate_python(fields))
        except UserError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            raise UserError(f"{path} is damaged in line {number} ({cause}); restore it from a copy") from error
    return history


class Ownership:
    """A lock cannot stop a search that was suspended while its folder was replaced, so each write checks this."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._token = self._read()

    def check(self) -> None:
        if self._read() != self._token:
            raise StudyError(f"{self._folder} was removed or replaced while this search ran, so it writes nothing more")

    def _read(self) -> bytes | None:
        try:
            return (self._folder / _OWNER).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None


class Ledger:
    """The one writer. Without a folder it keeps the history in memory only."""

    def __init__(self, folder: Path | None) -> None:
        self.history = History()
        self._path = folder / FILE_NAME if folder else None
        self._length = 0
        self.ownership = Ownership(folder) if folder else None
        if folder and self._path and self._path.exists():
            self.history = read_history(folder)
            self._length = self._path.read_bytes().rfind(b"\n") + 1

    def restart(self) -> None:
        self.history, self._length = History(), 0

    def append(self, record: Record) -> None:
        """The record is on disk when this returns."""
        fields = {"kind": record.kind} | _RECORD.dump_python(record, mode="json")
        line = json.dumps(fields, allow_nan=False, separators=(",", ":")).encode() + b"\n"
        if self._path and self.ownership:
            self.ownership.check()
            try:
                with self._path.open("ab") as file:
                    file.truncate(self._length)  # drops a line torn by a crash or a full disk
                    file.write(line)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:
                raise StudyError.cannot_write(self._path, error) from error
        self._length += len(line)
        self.history.apply(_RECORD.validate_python(json.loads(line)))


def weights_name(run: int) -> str:
    return f"weights/{run}.safetensors"


def checkpoint_name(run: int) -> str:
    return f"checkpoints/{run}.safetensors"


def insight_name(architecture_id: str) -> str:
    return f"insights/{architecture_id}.json"


class Store(Protocol):
    """The study folder as a worker sees it, from this machine or another."""

    def put(self, name: str, content: bytes) -> None: ...

    def get(self, name: str) -> bytes | None: ...


class FolderStore:
    def __init__(self, folder: Path) -> None:
        self.folder, self._ownership = folder, Ownership(folder)

    def put(self, name: str, content: bytes) -> None:
        """The file appears whole or not at all."""
        self._ownership.check()
        path = self.folder / name
        partial = path.with_name(f"{path.name}.partial")
        try:
            path.parent.mkdir(exist_ok=True)
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except OSError as error:
            raise StudyError.cannot_write(path, error) from error
        finally:
            if partial.is_file():
                partial.unlink()

    def get(self, name: str) -> bytes | None:
        path = self.folder / name
        return path.read_bytes() if path.is_file() else None


def check_usable(folder: Path) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise UserError(f"{folder} is a file; name a new folder with --out")
    ledger, opening = folder / FILE_NAME, b'{"kind":"study"'
    if ledger.is_file():
        with ledger.open("rb") as file:
            if opening.startswith(file.read(len(opening))):
                return
    if any(entry.name not in (_LOCK, _OWNER) for entry in folder.iterdir()):
        raise UserError(f"{folder} holds something other than a study and is left alone; name a new folder with --out")


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Be the only search that writes to the folder. The lock ends with the process, however that ends."""
    check_usable(folder)
    lock = FileLock(folder / _LOCK, timeout=1)  # long enough to wait out `is_running`
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
        (folder / _OWNER).unlink(missing_ok=True)  # it may be a stranger's link
        (folder / _OWNER).write_text(uuid.uuid4().hex)
        for partial in folder.glob("*/*.partial"):  # left by a search that was killed
            if not partial.parent.is_symlink():
                partial.unlink()
    except Timeout:
        raise UserError(f"another search is running in {folder}; see it with `nas-attn status`") from None
    except OSError as error:
        lock.release()
        raise UserError(f"cannot write to {folder}: {error.strerror}; name another folder with --out") from error
    try:
        yield
    finally:
        lock.release()


def is_running(folder: Path) -> bool:
    if not (folder / _LOCK).is_file() or (folder / _LOCK).is_symlink():
        return False
    try:
        with FileLock(folder / _LOCK, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # a read-only folder
        return False


def has_progress(history: History, folder: Path) -> bool:
    """A study without any starts again under any settings: whatever made its runs fail may have been fixed."""
    return any(run.status == "complete" for run in history.runs.values()) or any(
        folder.glob("checkpoints/*.safetensors")
    )


def recorded_settings(folder: Path) -> Settings | None:
    """Those of the study that a command would continue in this folder."""
    history = read_history(folder) if (folder / FILE_NAME).is_file() else History()
    return history.study.settings if history.sittings and has_progress(history, folder) else None
