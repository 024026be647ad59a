"""Writing a listing as the folder that `Dataset.open` reads, a few megabytes at a time."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import Progress

from nas_attn.data.dataset import MANIFEST, SPLITS, array_path
from nas_attn.data.form import Form
from nas_attn.data.listing import Listing, counted, some
from nas_attn.data.scan import Scan, decode_all, scan_all
from nas_attn.data.selection import Selection
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError

CHUNK_BYTES = 1 << 20
Select = Callable[[Listing, Scan, Form, DataSettings], Selection]


def build(listing: Listing, select: Select, settings: DataSettings, folder: Path, progress: Progress) -> dict[str, Any]:
    """Fill `folder` and return its manifest."""
    spool = folder.with_name("spool")
    # Duplicates are found among all images, but a subset of a huge source should not need the disk for all of it.
    spool_all = settings.max_train is None
    form, scan = scan_all(listing, settings, spool if spool_all else None, progress)
    selection = select(listing, scan, form, settings)
    records = selection.indices
    if not spool_all:
        wanted = np.sort(np.concatenate(list(records.values())))
        if decode_all(listing.images, wanted.tolist(), form, spool, progress).failures:
            raise UserError(f"{settings.source} changed while it was being read; run the command again")
        records = {name: np.searchsorted(wanted, indices) for name, indices in records.items()}

    manifest: dict[str, Any] = {
        "classes": selection.classes,
        "shape": [form.channels, *form.size],
        "mirror": listing.mirror,
        "resize": form.resize,
        "levels": form.levels,
    }
    fingerprint = hashlib.sha256(json.dumps([manifest, form.dtype, [len(records[name]) for name in SPLITS]]).encode())
    moments = Moments(form.channels)
    task = progress.add_task("Writing the cache", total=sum(map(len, records.values())))
    folder.mkdir()
    for name in SPLITS:
        np.save(array_path(folder, name, "labels"), selection.labels[name])
        fingerprint.update(selection.labels[name].tobytes())
        with array_path(folder, name, "images").open("wb") as out:
            shape = (len(records[name]), *form.shape)
            header = {"descr": np.dtype(form.dtype).str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(out, header)
            for chunk in _read(spool, records[name], form):
                out.write(chunk)
                fingerprint.update(chunk)
                if name == "train":
                    moments.add(np.frombuffer(chunk, form.dtype))
                progress.advance(task, len(chunk) // form.image_bytes)
            out.flush()
            os.fsync(out.fileno())  # after a power cut, a file of the right length could otherwise hold zeros
    manifest |= {
        "mean": moments.mean.tolist(),
        "std": moments.std.tolist(),
        "fingerprint": fingerprint.hexdigest()[:20],
        "notes": [*listing.notes, *_decoding_notes(listing, scan, form), *selection.notes],
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1))
    return manifest


def _read(spool: Path, records: np.ndarray, form: Form) -> Iterator[bytes]:
    size = form.image_bytes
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


def _decoding_notes(listing: Listing, scan: Scan, form: Form) -> list[str]:
    notes = []
    if scan.failures:
        reasons = some((f"{listing.name(index)} ({why})" for index, why in scan.failures.items()), 30)
        notes.append(f"Left out {counted(len(scan.failures), 'unreadable image')}: {reasons}.")
    if any(traits.levels for traits in scan.seen):
        notes.append(
            f"Images of more than 8 bits are scaled from {form.levels[0]}..{form.levels[1]} to 0..255. "
            "Arrays in an .npz file keep every level."
        )
    aspect = form.size[0] / form.size[1]
    halved = sum(
        count for traits, count in scan.seen.items() if not 0.5 <= traits.size[0] / traits.size[1] / aspect <= 2
    )
    if form.resize == "crop" and halved:
        notes.append(
            f"Cropping to {form.size[0]}×{form.size[1]} cuts away more than half of {counted(halved, 'image')}. "
            "Set data.resize to pad or stretch to keep everything."
        )
    return notes
