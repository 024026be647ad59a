"""Temporary folders. The next process to make one clears those that a killed process left."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

_IN_USE = ".nas-attn-in-use"


@contextmanager
def scratch_folder(parent: str | Path, prefix: str) -> Iterator[Path]:
    for marker in Path(parent).glob(f"{prefix}*/{_IN_USE}"):
        # A lock ends with its process. One that is held raises a Timeout, which is an OSError.
        with suppress(OSError):
            is_mine = not hasattr(os, "getuid") or marker.parent.lstat().st_uid == os.getuid()
            if is_mine and not marker.parent.is_symlink() and (marker.parent / f"{_IN_USE}-since").exists():
                with FileLock(marker, timeout=0):
                    shutil.rmtree(marker.parent)
    with (
        TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as name,
        FileLock(Path(name, _IN_USE)),
    ):
        Path(name, f"{_IN_USE}-since").touch()  # the lock's file exists a moment before it is held
        yield Path(name)
