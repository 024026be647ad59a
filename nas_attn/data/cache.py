"""Where prepared data is kept, who is using it, and when it goes.

datasets/FINGERPRINT/   prepared data; appears and disappears by a rename
sources/KEY.json        what one set of settings last gave, and the state its files were in
sources/KEY.names       where each of those images came from
leases/FINGERPRINT.*    one locked file for each user of a data set
scratch/KEY/            work in progress, guarded by sources/KEY.lock
"""

import json
import os
import shutil
import time
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

UNUSED_SECONDS = 30 * 24 * 3600


def cache_root() -> Path:
    return Path(os.environ.get("NAS_ATTN_CACHE") or user_cache_path("nas-attn")).expanduser().absolute()


def area(name: str) -> Path:
    folder = cache_root() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _cache_lock() -> FileLock:
    """Held briefly, so that a data set is never removed between being found and being leased."""
    return FileLock(area("leases") / "cache.lock")


class Lease:
    """Keeps a data set in the cache until this object is collected or its process ends, however it ends."""

    def __init__(self, folder: Path) -> None:
        if folder.resolve().parent != (cache_root() / "datasets").resolve():
            return
        # Nothing can be removed from a read-only cache, so it needs no lease.
        with suppress(OSError), _cache_lock():
            lock = FileLock(area("leases") / f"{folder.name}.{uuid.uuid4().hex}", thread_local=False)
            lock.acquire()
            weakref.finalize(self, _give_up, lock, os.getpid())
            os.utime(folder)


def _give_up(lock: FileLock, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must not end its parent's lease
        lock.release()
        with suppress(OSError):
            Path(lock.lock_file).unlink()


@dataclass
class Record:
    """What one set of settings gave: its fingerprints, newest first, and the notes and file stamp of the newest."""

    stamp: str | None = None
    fingerprints: list[str] = field(default_factory=list)
    notes: list[tuple[str, str]] = field(default_factory=list)  # each with its names and without
    has_own_test: bool = True

    @classmethod
    def read(cls, key: str) -> "Record":
        try:
            return cls(**json.loads((area("sources") / f"{key}.json").read_bytes()))
        except (FileNotFoundError, json.JSONDecodeError):
            return cls()

    def write(self, key: str) -> None:
        draft = area("sources") / f"{key}.draft"
        draft.write_text(json.dumps(asdict(self)))
        draft.replace(draft.with_suffix(".json"))


def names_file(key: str) -> Path:
    return area("sources") / f"{key}.names"


@contextmanager
def workspace(key: str) -> Iterator[Path]:
    """An empty scratch folder. A second process that asks for the same key waits for the first."""
    with FileLock(area("sources") / f"{key}.lock"):
        scratch = area("scratch") / key
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def publish(built: Path, names: Path, key: str, record: Record) -> Lease:
    """Move a finished folder into the cache as the newest version of `key`, and clear out what nobody needs."""
    [fingerprint] = record.fingerprints
    folder = area("datasets") / fingerprint
    lease = Lease(folder)
    with _cache_lock():
        if folder.exists() and _sizes(folder) != _sizes(built):  # damaged, say by a cleaner of old files
            folder.rename(built.with_name("damaged"))
        if not folder.exists():
            built.rename(folder)
        older = [name for name in Record.read(key).fingerprints if name != fingerprint]
        record.fingerprints += [name for name in older if folder.with_name(name).exists()]
        names.replace(names_file(key))
        record.write(key)
        _sweep(trash=built.parent)
    return lease


def _sizes(folder: Path) -> dict[str, int | None]:
    # The manifest's length depends on its notes.
    return {file.name: file.stat().st_size if file.suffix == ".npy" else None for file in folder.iterdir()}


def _sweep(trash: Path) -> None:
    """Keep the last two versions of each source, unless unused for a month, and whatever is in use."""
    histories = [Record.read(file.stem).fingerprints for file in area("sources").glob("*.json")]
    superseded = {name for names in histories for name in names[2:]} - {n for names in histories for n in names[:2]}
    leased = set()
    for file in area("leases").glob("*.*"):
        if _is_locked(file):
            leased.add(file.stem)
        else:
            file.unlink(missing_ok=True)
    for folder in area("datasets").iterdir():
        with suppress(OSError):
            unwanted = folder.name in superseded or time.time() - folder.stat().st_mtime > UNUSED_SECONDS
            if unwanted and folder.name not in leased:
                folder.rename(trash / folder.name)
    for file in area("sources").glob("*.names"):
        if not any((area("datasets") / name).exists() for name in Record.read(file.stem).fingerprints[:1]):
            file.unlink(missing_ok=True)
    for scratch in area("scratch").iterdir():  # left by a process that was killed
        if scratch != trash:
            with suppress(Timeout), FileLock(area("sources") / f"{scratch.name}.lock", timeout=0):
                shutil.rmtree(scratch, ignore_errors=True)


def _is_locked(file: Path) -> bool:
    if file.suffix == ".lock":
        return True
    try:
        with FileLock(file, timeout=0):
            return False
    except (Timeout, PermissionError):
        return True
