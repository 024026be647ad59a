"""Choosing the one size, depth and type in which a data set is stored, and decoding every image to it in parallel."""

import hashlib
import math
import shutil
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from rich.progress import Progress

from nas_attn.data.decode import DEEP_MODES, FULL_16_BITS, fit, open_image, preprocess
from nas_attn.data.listing import Indexed, Listing
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError, some

LARGEST_OWN_SIDE = 224
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
PROBES = 32
FILES_WORTH_PROCESSES = 4000
UNREADABLE = b"\0" * 16


class Traits(NamedTuple):
    """What one image asks of the format."""

    size: tuple[int, int]
    channels: int
    eight_bit: bool = True
    levels: tuple[int, int] | None = None


@dataclass(frozen=True)
class ImageFormat:
    size: tuple[int, int]
    channels: int
    dtype: str
    resize: str
    levels: tuple[int, int]
    crop: float

    @property
    def shape(self) -> tuple[int, int, int]:
        return (*self.size, self.channels)

    @property
    def image_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


def converts(channels: set[int]) -> bool:
    return len(channels) == 1 or channels == {1, 3}


def choose_format(seen: Collection[Traits], settings: DataSettings) -> ImageFormat:
    sizes, depths = {traits.size for traits in seen}, {traits.channels for traits in seen}
    own = next(iter(sizes))
    size = settings.size or (own if len(sizes) == 1 and max(own) <= LARGEST_OWN_SIDE else (LARGEST_OWN_SIDE,) * 2)
    channels = settings.channels or max(depths)
    if not converts(depths | {channels}):
        raise UserError(
            f"the images of {settings.source} have {' or '.join(map(str, sorted(depths)))} channels and cannot be "
            f"given {channels}: only grey (1) and colour (3) convert. Check data.channels and data.layout."
        )
    ranges = [traits.levels for traits in seen if traits.levels] or [FULL_16_BITS]
    levels = min(black for black, _ in ranges), max(white for _, white in ranges)
    dtype = "uint8" if all(traits.eight_bit for traits in seen) else "float32"
    return ImageFormat(size, channels, dtype, settings.resize or "crop", levels, settings.crop)


def traits_of(image: Image.Image | np.ndarray) -> Traits:
    if isinstance(image, np.ndarray):
        if image.dtype.kind == "f" and not np.isfinite(image.astype(np.float32, copy=False)).all():
            raise ValueError("holds NaN or infinity")
        eight_bit = image.dtype == np.uint8 or (image.dtype.kind != "f" and image.min() >= 0 and image.max() <= 255)
        return Traits((image.shape[0], image.shape[1]), image.shape[2], bool(eight_bit))
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    # Pillow turns a TIFF upright by itself.
    turned = orientation in (5, 6, 7, 8) and image.format != "TIFF"
    size = image.size if turned else (image.height, image.width)
    if image.mode in DEEP_MODES:
        return Traits(size, 1, levels=_levels(np.asarray(image)))
    if image.mode == "P":
        palette = image.getpalette() or []
        return Traits(size, 1 if palette[0::3] == palette[1::3] == palette[2::3] else 3)
    return Traits(size, 1 if image.mode in ("1", "L", "LA") else 3)


def _levels(values: np.ndarray) -> tuple[int, int]:
    """The range of the fewest bits that hold the values: a 12-bit sensor fills a sixteenth of its 16-bit file."""
    finite = values[np.isfinite(values)]
    low, high = math.floor(finite.min(initial=0)), math.ceil(finite.max(initial=1))
    return -(1 << (-low - 1).bit_length()) if low else 0, (1 << high.bit_length()) - 1


def conform(image: Image.Image | np.ndarray, image_format: ImageFormat) -> np.ndarray:
    """The image as H×W×C in the format's type."""
    if isinstance(image, Image.Image):
        return preprocess(
            image, image_format.size, image_format.channels, image_format.resize, image_format.levels, image_format.crop
        ).astype(image_format.dtype, copy=False)
    pixels = image.astype(image_format.dtype, copy=False)
    if pixels.shape == image_format.shape and image_format.crop == 1:
        return pixels
    if image_format.dtype == "uint8" and pixels.shape[2] in (1, 3):
        return conform(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), image_format)
    if (pixels.shape[2], image_format.channels) == (3, 1):
        pixels = pixels @ LUMA[:, None]
    planes = [
        fit(Image.fromarray(plane), image_format.size, image_format.resize, image_format.crop)
        for plane in pixels.transpose(2, 0, 1)
    ]
    return np.broadcast_to(np.stack([np.asarray(plane) for plane in planes], axis=-1), image_format.shape)


@dataclass
class Scan:
    digests: list[bytes] = field(default_factory=list)  # of the stored pixels, one for each image
    sizes: dict[int, tuple[int, int]] = field(default_factory=dict)  # position -> upright height and width
    seen: Counter[Traits] = field(default_factory=Counter)
    failures: dict[int, str] = field(default_factory=dict)  # position -> why it cannot be read


def scan_all(
    listing: Listing, settings: DataSettings, spool: Path | None, progress: Progress
) -> tuple[ImageFormat, Scan]:
    """Guess the format from a few images and start again if the rest disagree, which saves opening every file twice."""
    everything = range(len(listing.splits))
    scan = decode_all(listing.images, everything[:: max(1, len(everything) // PROBES)], None, None, progress)
    if not scan.seen:
        scan = decode_all(listing.images, everything, None, None, progress)
    guess = _format_for(scan, listing, settings)
    scan = decode_all(listing.images, everything, guess, spool, progress)
    image_format = _format_for(scan, listing, settings)
    return image_format, scan if image_format == guess else decode_all(
        listing.images, everything, image_format, spool, progress
    )


def _format_for(scan: Scan, listing: Listing, settings: DataSettings) -> ImageFormat:
    if not scan.seen:
        reasons = some((f"{listing.name(index)} ({why})" for index, why in scan.failures.items()), 3)
        raise UserError(f"no image of {settings.source} can be read: {reasons or 'it is empty'}")
    return choose_format(scan.seen, settings)


def decode_all(
    images: Indexed, indices: Sequence[int], image_format: ImageFormat | None, spool: Path | None, progress: Progress
) -> Scan:
    """Write image `indices[n]` as the nth record of `spool`. Without a format, only look at the images."""
    if image_format and spool:
        spool.write_bytes(b"")
        _require_space(spool.parent, 2 * len(indices) * image_format.image_bytes)  # the spool, then the splits
    step = min(256, 1 + len(indices) // 64)
    starts = range(0, len(indices), step)
    chunks: Iterable[Iterable[Any]] = ((images[i] for i in indices[start : start + step]) for start in starts)
    decode = partial(_decode_chunk, image_format, spool)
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


def _decode_chunk(image_format: ImageFormat | None, spool: Path | None, start: int, images: Iterable[Any]) -> Scan:
    warnings.filterwarnings("ignore", module=r"PIL\.")  # about metadata, and without the file's name
    scan = Scan()
    with spool.open("r+b") if spool else nullcontext() as out:
        for position, item in enumerate(images, start):
            try:
                traits, pixels = _decode(item, image_format)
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


def _decode(item: str | Image.Image | np.ndarray | Exception, image_format: ImageFormat | None) -> tuple[Traits, bytes]:
    if isinstance(item, Exception):
        raise item
    with open_image(item) if isinstance(item, str) else nullcontext(item) as image:
        traits = traits_of(image)
        if image_format is None or not converts({traits.channels, image_format.channels}):  # the format will be refused
            return traits, b""
        return traits, conform(image, image_format).tobytes()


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
