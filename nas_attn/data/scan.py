"""Decoding every image of a source to one format, in parallel."""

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
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError
from rich.progress import Progress

from nas_attn.data.decode import open_image
from nas_attn.data.formats import ImageFormat, Traits, choose_format, conform, converts, traits_of
from nas_attn.data.listing import Indexed, Listing
from nas_attn.data.settings import DataSettings
from nas_attn.data.thumbnail import SIDE, thumbnail
from nas_attn.errors import UserError, some

PROBES = 32
FILES_WORTH_PROCESSES = 4000
UNREADABLE = b"\0" * 16


class Decoding(NamedTuple):
    """What to do with each image. The files get one record for each, in order."""

    version: int
    image_format: ImageFormat | None = None  # without one, images are only looked at
    spool: Path | None = None
    thumbnails: Path | None = None


@dataclass
class Scan:
    digests: list[bytes] = field(default_factory=list)  # of the stored pixels, one for each image
    marks: list[bytes] = field(default_factory=list)  # the digests of the thumbnails
    thumbnails: np.ndarray = field(default_factory=lambda: np.empty((0, SIDE, SIDE), np.uint8))
    sizes: dict[int, tuple[int, int]] = field(default_factory=dict)  # position -> upright height and width
    seen: Counter[Traits] = field(default_factory=Counter)
    failures: dict[int, str] = field(default_factory=dict)  # position -> why it cannot be read


def scan_all(
    listing: Listing, settings: DataSettings, spool: Path | None, thumbnails: Path, progress: Progress
) -> tuple[ImageFormat, Scan]:
    """Guess the format from a few images and start again if the rest disagree, which saves opening every file twice."""
    everything, looking = range(len(listing.splits)), Decoding(settings.version)
    scan = decode_all(listing.images, everything[:: max(1, len(everything) // PROBES)], looking, progress)
    if not scan.seen:
        scan = decode_all(listing.images, everything, looking, progress)
    guess = Decoding(settings.version, _format_for(scan, listing, settings), spool, thumbnails)
    scan = decode_all(listing.images, everything, guess, progress)
    image_format = _format_for(scan, listing, settings)
    if image_format != guess.image_format:
        scan = decode_all(listing.images, everything, guess._replace(image_format=image_format), progress)
    scan.thumbnails = np.asarray(np.memmap(thumbnails, np.uint8, "r")).reshape(-1, SIDE, SIDE)
    return image_format, scan


def _format_for(scan: Scan, listing: Listing, settings: DataSettings) -> ImageFormat:
    if not scan.seen:
        reasons = some((f"{listing.name(index)} ({why})" for index, why in scan.failures.items()), 3)
        raise UserError(f"no image of {settings.source} can be read: {reasons or 'it is empty'}")
    return choose_format(scan.seen, settings)


def decode_all(images: Indexed, indices: Sequence[int], decoding: Decoding, progress: Progress) -> Scan:
    _, image_format, spool, thumbnails = decoding
    for file in filter(None, (spool, thumbnails)):
        file.write_bytes(b"")
    if image_format and spool:
        _require_space(spool.parent, 2 * len(indices) * image_format.image_bytes)  # the spool, then the splits
    step = min(256, 1 + len(indices) // 64)
    starts = range(0, len(indices), step)
    chunks: Iterable[Iterable[Any]] = ((images[i] for i in indices[start : start + step]) for start in starts)
    decode = partial(_decode_chunk, decoding)
    task = progress.add_task("Decoding images", total=len(indices), visible=image_format is not None)
    scan = Scan()
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        if isinstance(images, list):  # of paths; a user's data set may not be safe to share between workers
            parts = stack.enter_context(_pool(len(indices))).map(decode, starts, map(list, chunks))
        else:
            parts = map(decode, starts, chunks)
        for part in parts:
            scan.digests += part.digests
            scan.marks += part.marks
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


def _decode_chunk(decoding: Decoding, start: int, images: Iterable[Any]) -> Scan:
    warnings.filterwarnings("ignore", module=r"PIL\.")  # about metadata, and without the file's name
    scan = Scan()
    with ExitStack() as stack:
        files = [
            stack.enter_context(path.open("r+b")) if path else None for path in (decoding.spool, decoding.thumbnails)
        ]
        for position, item in enumerate(images, start):
            try:
                traits, *records = _decode(item, decoding)
            except MemoryError:
                raise
            except Exception as error:  # Pillow's decoders raise many types on damaged files
                scan.failures[position] = _reason(error)
                scan.digests.append(UNREADABLE)
                scan.marks.append(UNREADABLE)
                continue
            scan.seen[traits] += 1
            scan.sizes[position] = traits.size
            for record, digests, file in zip(records, (scan.digests, scan.marks), files, strict=True):
                digests.append(hashlib.sha256(record).digest()[:16])
                if file:
                    if file.tell() != position * len(record):  # seeking empties the buffer
                        file.seek(position * len(record))
                    file.write(record)
    return scan


def _decode(item: str | Image.Image | np.ndarray | Exception, decoding: Decoding) -> tuple[Traits, bytes, bytes]:
    """The image's traits, stored pixels and thumbnail."""
    if isinstance(item, Exception):
        raise item
    image_format, file = decoding.image_format, item if isinstance(item, str) else None
    with open_image(item) if isinstance(item, str) else nullcontext(item) as image:
        traits = traits_of(image, decoding.version)
        if image_format is None or not converts({traits.channels, image_format.channels}):  # the format will be refused
            return traits, b"", b""
        pixels = conform(image, image_format).tobytes()
        return traits, pixels, thumbnail(image, traits, file) if decoding.thumbnails else b""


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
