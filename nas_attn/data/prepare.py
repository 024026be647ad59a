"""From a source that a task has found to a `Dataset`: from the cache, or written there a few megabytes at a time."""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from nas_attn.data import cache
from nas_attn.data.dataset import MANIFEST, SPLITS, Dataset, array_path
from nas_attn.data.formats import ImageFormat
from nas_attn.data.listing import TEST, Listing, Source
from nas_attn.data.notes import Note, shareable
from nas_attn.data.scan import Decoding, Scan, decode_all, scan_all
from nas_attn.data.settings import FOR_SOME_SOURCES, DataSettings
from nas_attn.data.split_table import save_names
from nas_attn.data.splits import Selection
from nas_attn.errors import UserError, counted, some

# Raise this when the same source would be prepared differently, so that older entries are not reused.
VERSION = 3

Select = Callable[[Listing, Scan, ImageFormat, DataSettings], Selection]
CHUNK_BYTES = 1 << 20


def cached_or_built(source: Source, choose: Select, settings: DataSettings, progress: bool) -> Dataset:
    """Decode and split the source, unless the cache has it from the same files and settings."""
    key = hashlib.sha256(
        ascii((VERSION, choose.__name__, settings.model_dump(exclude={"folds"}))).encode()
    ).hexdigest()[:20]
    stamp = None if source.watched is None else _stamp(source.watched)
    try:
        if dataset := _cached(key, stamp):
            return dataset
        with cache.workspace(key) as scratch:
            if dataset := _cached(key, stamp):  # made by the process that we waited for
                return dataset
            with _bars(progress) as bars:
                record = build(source.read(scratch, bars), choose, settings, scratch, bars)
            record.stamp = stamp
            _lease = cache.publish(scratch / "built", scratch / "names", key, record)
            return _open(key, record)
    except OSError as error:
        raise UserError(
            f"{settings.source} could not be prepared in {cache.cache_root()}: {error}. "
            "NAS_ATTN_CACHE chooses another folder for the cache."
        ) from error


def refuse_idle_settings(settings: DataSettings, used: Collection[str]) -> None:
    """Ignoring `group_column` on a folder, say, would let the user believe that groups are kept together."""
    for key, kind in FOR_SOME_SOURCES.items():
        if getattr(settings, key) is not None and key not in used:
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
    if stamp is not None and record.stamp == stamp and cache.names_file(key).exists():
        with suppress(OSError, ValueError, EOFError):  # removed or damaged: make it again
            return _open(key, record)
    return None


def _open(key: str, record: cache.Record) -> Dataset:
    own = {**_note_fields(record), "names_file": cache.names_file(key)}
    own["has_own_test"] = record.has_own_test
    return Dataset.open(cache.area("datasets") / record.fingerprints[0], own)


def _note_fields(record: cache.Record) -> dict[str, list[str]]:
    return {"notes": [full for full, _ in record.notes], "shareable_notes": [short for _, short in record.notes]}


def _bars(shown: bool) -> Progress:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, disable=not shown, transient=console.is_terminal, redirect_stdout=False)


def build(listing: Listing, select: Select, settings: DataSettings, scratch: Path, progress: Progress) -> cache.Record:
    """Write the folder `built` and the file `names` into `scratch`."""
    folder, spool = scratch / "built", scratch / "spool"
    # Duplicates are found among all images, but a subset of a huge source should not need the disk for all of it.
    spool_all = settings.max_train is None
    image_format, scan = scan_all(listing, settings, spool if spool_all else None, scratch / "thumbnails", progress)
    splitting = progress.add_task("Finding copies", total=None)
    selection = select(listing, scan, image_format, settings)
    progress.remove_task(splitting)
    save_names(listing, selection, scratch, scratch / "names")
    records = selection.indices
    if not spool_all:
        wanted = np.sort(np.concatenate(list(records.values())))
        if decode_all(
            listing.images, wanted.tolist(), Decoding(settings.version, image_format, spool), progress
        ).failures:
            raise UserError(f"{settings.source} changed while it was being read; run the command again")
        records = {name: np.searchsorted(wanted, indices) for name, indices in records.items()}

    manifest: dict[str, Any] = {
        "classes": selection.classes,
        "shape": [image_format.channels, *image_format.size],
        "mirror": listing.mirror,
        "resize": image_format.resize,
        "levels": image_format.levels,
    }
    if image_format.crop < 1:  # studies record the fingerprint, so a default must not enter it
        manifest["crop"] = image_format.crop
    fingerprint = hashlib.sha256(
        json.dumps([manifest, image_format.dtype, [len(records[name]) for name in SPLITS]]).encode()
    )
    moments = Moments(image_format.channels)
    task = progress.add_task("Writing the cache", total=sum(map(len, records.values())))
    folder.mkdir()
    for name in SPLITS:
        np.save(array_path(folder, name, "labels"), selection.labels[name])
        np.save(array_path(folder, name, "groups"), selection.groups[name])
        fingerprint.update(selection.labels[name].tobytes())
        with array_path(folder, name, "images").open("wb") as out:
            shape = (len(records[name]), *image_format.shape)
            header = {"descr": np.dtype(image_format.dtype).str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(out, header)
            for chunk in _read(spool, records[name], image_format):
                out.write(chunk)
                fingerprint.update(chunk)
                if name == "train":
                    moments.add(np.frombuffer(chunk, image_format.dtype))
                progress.advance(task, len(chunk) // image_format.image_bytes)
            out.flush()
            os.fsync(out.fileno())  # after a power cut, a file of the right length could otherwise hold zeros
    without_groups = fingerprint.hexdigest()[:20]
    fingerprint.update(np.concatenate(list(selection.groups.values())).astype("<i8").tobytes())
    notes = [*listing.notes, *_decoding_notes(listing, scan, image_format), *selection.notes]
    record = cache.Record(None, [fingerprint.hexdigest()[:20]], [(str(note), shareable(note)) for note in notes])
    record.has_own_test = TEST in listing.splits
    manifest |= {
        "mean": moments.mean.tolist(),
        "std": moments.std.tolist(),
        "fingerprint": without_groups if settings.version == 1 else record.fingerprints[0],
        **_note_fields(record),
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1))
    return record


def _read(spool: Path, records: np.ndarray, image_format: ImageFormat) -> Iterator[bytes]:
    size = image_format.image_bytes
    step = max(1, CHUNK_BYTES // size)
    with spool.open("rb", buffering=0) as file:
        for start in range(0, len(records), step):
            images = []
            for record in records[start : start + step].tolist():
                file.seek(record * size)
                images.append(file.read(size))
            yield b"".join(images)


class Moments:
    """Mean and standard deviation per channel, merged chunk by chunk so that a large offset costs no precision."""

    def __init__(self, channels: int) -> None:
        self.count, self.mean, self.squares = 0, np.zeros(channels), np.zeros(channels)

    def add(self, pixels: np.ndarray) -> None:
        planes = np.array(pixels.reshape(-1, len(self.mean)).T, np.float64, order="C")
        count, mean = planes.shape[1], planes.mean(axis=1)
        planes -= mean[:, None]
        shift, weight = mean - self.mean, count / (self.count + count)
        self.squares += np.einsum("ij,ij->i", planes, planes) + shift**2 * self.count * weight
        self.mean += shift * weight
        self.count += count

    @property
    def std(self) -> np.ndarray:
        """1 for a constant channel, so that it can be divided by."""
        std = np.sqrt(self.squares / self.count)
        return np.where(std > 1e-9 * np.abs(self.mean), std, 1.0)


def _decoding_notes(listing: Listing, scan: Scan, image_format: ImageFormat) -> list[Note | str]:
    notes: list[Note | str] = []
    if scan.failures:
        reasons = some((f"{listing.name(index)} ({why})" for index, why in scan.failures.items()), 30)
        notes.append(Note(f"Left out {counted(len(scan.failures), 'unreadable image')}", reasons))
    if any(traits.levels for traits in scan.seen):
        notes.append(
            f"Images of more than 8 bits are scaled from {image_format.levels[0]}..{image_format.levels[1]} to 0..255. "
            "Arrays in an .npz file keep every level."
        )
    if outliers := sum(count for traits, count in scan.seen.items() if traits.has_outliers):
        notes.append(
            f"Values far outside that range, which mark missing data, are clipped in {counted(outliers, 'image')}."
        )
    if animated := sum(count for traits, count in scan.seen.items() if traits.is_animated):
        notes.append(f"Only the first frame or page is used of {counted(animated, 'file')} with several.")
    height, width = image_format.size
    aspect = height / width
    halved = sum(
        count for traits, count in scan.seen.items() if not 0.5 <= traits.size[0] / traits.size[1] / aspect <= 2
    )
    if image_format.resize == "crop" and halved:
        notes.append(
            f"Cropping to {height}×{width} cuts away more than half of {counted(halved, 'image')}. "
            "Set data.resize to pad or stretch to keep everything."
        )
    return notes
