"""Decoding every image of a listing, in parallel, into one scratch file."""

import hashlib
import shutil
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError
from rich.progress import Progress

from nas_attn.data.decode import open_image
from nas_attn.data.form import Form, Traits, choose_form, conform, converts, traits_of
from nas_attn.data.listing import Indexed, Listing, some
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError

PROBES = 32
FILES_WORTH_PROCESSES = 4000
UNREADABLE = b"\0" * 16


@dataclass
class Scan:
    digests: list[bytes] = field(default_factory=list)  # of the stored pixels, one for each image
    sizes: dict[int, tuple[int, int]] = field(default_factory=dict)  # position -> upright height and width
    seen: Counter[Traits] = field(default_factory=Counter)
    failures: dict[int, str] = field(default_factory=dict)  # position -> why it cannot be read


def scan_all(listing: Listing, settings: DataSettings, spool: Path | None, progress: Progress) -> tuple[Form, Scan]:
    """Guess the form from a few images and start again if the rest disagree, which saves opening every file twice."""
    everything = range(len(listing.splits))
    scan = decode_all(listing.images, everything[:: max(1, len(everything) // PROBES)], None, None, progress)
    if not scan.seen:
        scan = decode_all(listing.images, everything, None, None, progress)
    guess = _form_for(scan, listing, settings)
    scan = decode_all(listing.images, everything, guess, spool, progress)
    form = _form_for(scan, listing, settings)
    return form, scan if form == guess else decode_all(listing.images, everything, form, spool, progress)


def _form_for(scan: Scan, listing: Listing, settings: DataSettings) -> Form:
    if not scan.seen:
        reasons = some((f"{listing.name(index)} ({why})" for index, why in scan.failures.items()), 3)
        raise UserError(f"no image of {settings.source} can be read: {reasons or 'it is empty'}")
    return choose_form(scan.seen, settings)


def decode_all(
    images: Indexed, indices: Sequence[int], form: Form | None, spool: Path | None, progress: Progress
) -> Scan:
    """Write image `indices[n]` as the nth record of `spool`. Without a form, only look at the images."""
    if form and spool:
        spool.write_bytes(b"")
        _require_space(spool.parent, 2 * len(indices) * form.image_bytes)  # the spool, then the splits
    step = min(256, 1 + len(indices) // 64)
    starts = range(0, len(indices), step)
    chunks: Iterable[Iterable[Any]] = ((images[i] for i in indices[start : start + step]) for start in starts)
    decode = partial(_decode_chunk, form, spool)
    task = progress.add_task("Decoding images", total=len(indices), visible=form is not None)
    scan = Scan()
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        if isinstance(images, list):  # of paths; a user's data set may not be safe to share between workers
            parts = stack.enter_context(_pool(len(indices))).map(decode, starts, map(list, chunks))
        else:
            parts = map(decode, starts, chunks)
        for part in parts:
            scan.digests += part.digests
            scan.seen.update(part.seen)
            scan.sizes |= part.sizes
            scan.failures |= part.failures
            progress.advance(task, len(part.digests))
    return scan


@contextmanager
def _pool(files: int) -> Iterator[Executor]:
    from joblib.externals import loky

    # Small files keep Python busy, so threads would queue for the interpreter. Unlike multiprocessing, loky neither
    # forks a process that has threads nor runs the user's script again.
    workers = min(loky.cpu_count(), 32)
    if files >= FILES_WORTH_PROCESSES and workers > 1:
        processes = loky.ProcessPoolExecutor(workers, env={"OPENBLAS_NUM_THREADS": "1"})
        try:
            yield processes
        finally:
            processes.shutdown(kill_workers=True)
    else:
        threads = ThreadPoolExecutor(workers)
        try:
            yield threads
        finally:
            threads.shutdown(cancel_futures=True)


def _decode_chunk(form: Form | None, spool: Path | None, start: int, images: Iterable[Any]) -> Scan:
    warnings.filterwarnings("ignore", module=r"PIL\.")  # about metadata, and without the file's name
    scan = Scan()
    with spool.open("r+b") if spool else nullcontext() as out:
        for position, item in enumerate(images, start):
            try:
                traits, pixels = _decode(item, form)
            except MemoryError:
                raise
            except Exception as error:  # Pillow's decoders raise many types on damaged files
                scan.failures[position] = _reason(error)
                scan.digests.append(UNREADABLE)
                continue
            scan.seen[traits] += 1
            scan.sizes[position] = traits.size
            scan.digests.append(hashlib.sha256(pixels).digest()[:16])
            if out:
                out.seek(position * len(pixels))
                out.write(pixels)
    return scan


def _decode(item: str | Image.Image | np.ndarray | Exception, form: Form | None) -> tuple[Traits, bytes]:
    if isinstance(item, Exception):
        raise item
    with open_image(item) if isinstance(item, str) else nullcontext(item) as image:
        traits = traits_of(image)
        if form is None or not converts({traits.channels, form.channels}):  # the form will be refused
            return traits, b""
        return traits, conform(image, form).tobytes()


def _reason(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "not an image that Pillow can open"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return str(error) or type(error).__name__


def _require_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"preparing the images needs {needed / 1e9:,.1f} GB in {folder.parents[1]}, where {free / 1e9:,.1f} GB are "
            "free. Lower data.image_size, set data.max_train, or point NAS_ATTN_CACHE at a larger disk."
        )
