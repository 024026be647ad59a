"""Fetching a data set's archive."""

import hashlib
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

from filelock import FileLock
from rich.progress import Progress

from nas_attn.errors import UserError

TIMEOUT_SECONDS = 30


class Archive(NamedTuple):
    url: str
    md5: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def fetch(archives: list[Archive], folder: Path, progress: Progress) -> None:
    """Download what `folder` lacks. torchvision's downloader would wait for ever on a silent network."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        missing = [archive for archive in archives if not (folder / archive.name).is_file()]
        for number, archive in enumerate(missing):
            partial = folder / f".{archive.name}.part"
            try:
                _download(archive, partial, progress)
                partial.replace(folder / archive.name)
            except (OSError, HTTPException) as error:
                urls = "".join(f"\n  {url}" for url, _ in missing[number:])
                raise UserError(
                    f"{archive.name} could not be downloaded: {getattr(error, 'reason', error)}. "
                    f"Fetch these files elsewhere and put them, still packed, in {folder}, "
                    f"or set data.root to a folder that has the data set:{urls}"
                ) from error
            finally:
                partial.unlink(missing_ok=True)


def _download(archive: Archive, path: Path, progress: Progress) -> None:
    checksum = hashlib.md5(usedforsecurity=False)
    with urlopen(archive.url, timeout=TIMEOUT_SECONDS) as response, path.open("wb") as out:
        task = progress.add_task(f"Downloading {archive.name} (kB)", total=(response.length or 0) // 1000 or None)
        while block := response.read(1 << 16):
            out.write(block)
            checksum.update(block)
            progress.update(task, completed=out.tell() // 1000)
    if checksum.hexdigest() != archive.md5:
        raise OSError("what arrived has the wrong checksum")
