"""A study folder: claiming it, and the files in it beside the ledger."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from filelock import FileLock, Timeout

from nas_attn.errors import StudyError, UserError
from nas_attn.study.ledger import FILE_NAME

_LOCK = ".lock"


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
        self.folder = folder

    def put(self, name: str, content: bytes) -> None:
        """The file appears whole or not at all."""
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
    if any(entry.name != _LOCK for entry in folder.iterdir()):
        raise UserError(f"{folder} holds something other than a study and is left alone; name a new folder with --out")


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Be the only search that writes to the folder. The lock ends with the process, however that ends."""
    check_usable(folder)
    lock = FileLock(folder / _LOCK, timeout=1)  # long enough to wait out `is_running`
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UserError(f"another search is running in {folder}; see it with `nas-attn status`") from None
    except OSError as error:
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
