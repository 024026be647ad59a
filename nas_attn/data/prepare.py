"""From a study's `data` section to a `Dataset`."""

import hashlib
import os
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from nas_attn.data import cache
from nas_attn.data.build import Select, build
from nas_attn.data.dataset import Dataset
from nas_attn.data.listing import Source
from nas_attn.data.selection import select
from nas_attn.data.settings import BUILT_IN, VOC2007, DataSettings
from nas_attn.errors import UserError, unknown
from nas_attn.usercode import is_reference

# Raise this when the same source would be prepared differently, so that older entries are not reused.
VERSION = 1
READERS = {".csv": "table", ".tsv": "table", ".txt": "table", ".npz": "arrays"}


def prepare(settings: DataSettings, *, progress: bool = True) -> Dataset:
    """Images with one class each."""
    return cached_or_built(_find(settings), select, settings, progress)


def cached_or_built(source: Source, choose: Select, settings: DataSettings, progress: bool) -> Dataset:
    """Decode and split the source, unless the cache has it from the same files and settings."""
    key = hashlib.sha256(ascii((VERSION, choose.__name__, settings.model_dump())).encode()).hexdigest()[:20]
    stamp = None if source.watched is None else _stamp(source.watched)
    try:
        if dataset := _cached(key, stamp):
            return dataset
        with cache.workspace(key) as scratch:
            if dataset := _cached(key, stamp):  # made by the process that we waited for
                return dataset
            with _bars(progress) as bars:
                manifest = build(source.read(scratch, bars), choose, settings, scratch / "built", bars)
            _lease = cache.publish(scratch / "built", key, stamp, manifest["fingerprint"], manifest["notes"])
            return Dataset.open(cache.area("datasets") / manifest["fingerprint"], manifest["notes"])
    except OSError as error:
        raise UserError(
            f"{settings.source} could not be prepared in {cache.cache_root()}: {error}. "
            "NAS_ATTN_CACHE chooses another folder for the cache."
        ) from error


def _find(settings: DataSettings) -> Source:
    path = Path(settings.source)
    if settings.source == VOC2007 or (path.is_file() and path.suffix.lower() in (".json", ".yaml", ".yml")):
        raise UserError(f"data.source: {settings.source} can only hold boxes; add `task: detection` to the study")
    if settings.source in BUILT_IN:
        reader = "named"
    elif is_reference(settings.source):
        reader = "function"
    elif path.is_dir():
        reader = "folder"
    elif path.is_file() and path.suffix.lower() in READERS:
        reader = READERS[path.suffix.lower()]
    elif path.exists():
        raise UserError(
            f"data.source: {path} is not a folder, a .csv file, an .npz file or file.py:function. "
            "Unpack an archive, save a spreadsheet as CSV, or add the function's name."
        )
    elif path.suffix:
        raise UserError(f"data.source: {path} does not exist")
    else:
        raise UserError(
            f"data.source: there is no folder {path}, and it is an {unknown('data set', path.name, BUILT_IN)}"
        )
    refuse_idle_settings(settings, reader)
    try:
        return import_module(f"nas_attn.data.readers.{reader}").find(settings)
    except OSError as error:
        raise UserError(f"data.source: {error}") from error


def refuse_idle_settings(settings: DataSettings, reader: str) -> None:
    """Ignoring `group_column` on a folder, say, would let the user believe that groups are kept together."""
    of_tables = ("path_column", "label_column", "split_column", "group_column")
    for keys, readers, kind in (
        (of_tables, ("table",), "a CSV file"),
        (("encoding",), ("table", "boxes"), "a CSV file or YOLO's text files"),
        (("root",), ("named", "table", "boxes"), "a named data set, a CSV file or detection"),
        (("format",), ("boxes",), "detection"),
        (("layout",), ("arrays", "function"), "arrays or tensors"),
    ):
        for key in keys:
            if getattr(settings, key) is not None and reader not in readers:
                raise UserError(f"data.{key} applies only to {kind}, not to {settings.source}; remove it")


def _stamp(files: list[str]) -> str:
    """Changes when a file does. The change time notices an edit that kept the size and restored the date."""
    stamp = hashlib.sha256()
    for file in files:
        stamp.update(ascii(file).encode())
        with suppress(OSError, ValueError):  # a missing or impossible path is named when it is decoded
            status = os.stat(file)  # noqa: PTH116 - making a Path costs more than the call
            stamp.update(b"\0%d %d %d\0" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return stamp.hexdigest()


def _cached(key: str, stamp: str | None) -> Dataset | None:
    record = cache.Record.read(key)
    if stamp is not None and record.stamp == stamp:
        with suppress(OSError, ValueError, EOFError):  # removed or damaged: make it again
            return Dataset.open(cache.area("datasets") / record.fingerprints[0], record.notes)
    return None


def _bars(shown: bool) -> Progress:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, disable=not shown, transient=console.is_terminal, redirect_stdout=False)
