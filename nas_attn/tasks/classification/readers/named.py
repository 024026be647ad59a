"""Data sets by name: inside the package, in a copy on disk, or downloaded."""

import gzip
import shutil
import tarfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

from rich.progress import Progress

from nas_attn import data
from nas_attn.data.cache import cache_root
from nas_attn.data.download import Archive, fetch
from nas_attn.data.listing import TEST, TRAIN, Chain, Listing, Source, is_image, split_named, walk
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError
from nas_attn.tasks.classification import SAMPLE
from nas_attn.tasks.classification.readers import arrays, folder

SAMPLE_FILE = Path(data.__file__).parent / "sample" / f"{SAMPLE}.npz"
TINY_IMAGENET = Archive("http://cs231n.stanford.edu/tiny-imagenet-200.zip", "90528d7ca1a48142e341f4ef8d21d0de")


class Named(NamedTuple):
    classes: int
    unpacked: str  # the folder that its archives unpack to, under torchvision's root
    markers: tuple[str, ...]  # files that show a folder to be that one
    files: tuple[str, ...]  # its archives
    load: Callable[[Path], Listing]  # gets the unpacked folder


def find(settings: DataSettings) -> Source:
    name = settings.source
    if name == SAMPLE:
        if settings.root:
            raise UserError(f"{SAMPLE} is inside the package; remove data.root, or use the source fashion-mnist")
        return Source([str(SAMPLE_FILE)], _read_sample)
    named = NAMED[name]
    if settings.root is None:
        return Source([], partial(_download_and_read, name))

    root = Path(settings.root)
    for place in (root / named.unpacked, root / Path(named.unpacked).name, root):
        if all((place / marker).is_file() for marker in named.markers):
            watched = [str(place.joinpath(*parts)) for parts in walk(str(place))]
            return Source(watched, lambda *_: _read(name, place))  # noqa: B023 - the loop ends here
    for place in (root, root / named.unpacked):
        if all((place / file).is_file() for file in named.files):
            return Source([str(place / file) for file in named.files], partial(_unpack_and_read, name, place))
    if root.is_dir() and {TRAIN, TEST} <= {split_named(child.name) for child in root.iterdir() if child.is_dir()}:
        found = folder.find(settings.model_copy(update={"source": str(root)}))
        return Source(found.watched, lambda *arguments: _as_named(name, root, found.read(*arguments)))
    raise UserError(
        f"data.root: {root} does not hold {name}. Put there {', '.join(named.files)}, or the unpacked folder "
        f"{named.unpacked}, or train and test folders of class folders. Without data.root, it is downloaded."
    )


def _read_sample(scratch: Path, _: Progress) -> Listing:
    """Its splits are fixed and it is there to start quickly, so it is not searched for copies."""
    return replace(arrays.read(SAMPLE_FILE, None, scratch), look_for_copies=False)


def archives(name: str) -> list[Archive]:
    if name == "tiny-imagenet":
        return [TINY_IMAGENET]
    from torchvision import datasets

    if name == "fashion-mnist":
        return [Archive(datasets.FashionMNIST.mirrors[0] + file, md5) for file, md5 in datasets.FashionMNIST.resources]
    loader = getattr(datasets, name.upper())
    return [Archive(loader.url, loader.tgz_md5)]


def _download_and_read(name: str, scratch: Path, progress: Progress) -> Listing:
    downloads = cache_root() / "downloads" / name
    fetch(archives(name), downloads, progress)
    return _unpack_and_read(name, downloads, scratch, progress)


def _unpack_and_read(name: str, place: Path, scratch: Path, progress: Progress) -> Listing:
    """Unpack into the scratch folder: the user's copy may be read-only, and is never written to."""
    unpacked = scratch / NAMED[name].unpacked
    unpacked.mkdir(parents=True)
    for file in progress.track(NAMED[name].files, description="Unpacking"):
        try:
            if file.endswith(".zip"):
                shutil.unpack_archive(place / file, scratch)
            elif file.endswith(".tar.gz"):
                with tarfile.open(place / file) as packed:
                    for member in packed:  # plain files only, by their last name, so none can land elsewhere
                        if member.isfile() and (content := packed.extractfile(member)):
                            with (unpacked / Path(member.name).name).open("wb") as out:
                                shutil.copyfileobj(content, out)
            else:
                (unpacked / file.removesuffix(".gz")).write_bytes(gzip.decompress((place / file).read_bytes()))
        except (tarfile.TarError, shutil.ReadError, BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise UserError(f"{place / file} is damaged ({error}); delete it and fetch it again") from error
    return _read(name, unpacked, place)


def _read(name: str, unpacked: Path, origin: Path | None = None) -> Listing:
    try:
        listing = NAMED[name].load(unpacked)
    except (OSError, RuntimeError, ValueError, AssertionError) as error:
        raise UserError(f"the copy of {name} in {origin or unpacked} is incomplete or damaged: {error}") from error
    return _as_named(name, origin or unpacked, listing)


def _as_named(name: str, place: Path, listing: Listing) -> Listing:
    found = len({listing.labels[index] for index in range(len(listing.splits))})
    if found != NAMED[name].classes:
        raise UserError(f"{name} has {NAMED[name].classes} classes, but the images in {place} have {found}")
    return replace(listing, mirror=True, held_out=0.1)


def _official(images: list[Any], labels: list[list[int]], classes: list[str]) -> Listing:
    """From the training and test arrays of a torchvision data set."""
    chain = Chain(images)
    return Listing(
        chain,
        [classes[label] for part in labels for label in part],
        [TRAIN] * len(images[0]) + [TEST] * len(images[1]),
        lambda index: "{}[{}]".format(("train", "test")[chain.locate(index)[0]], chain.locate(index)[1]),
        classes=classes,
    )


def _fashion_mnist(place: Path) -> Listing:
    from torchvision.datasets import FashionMNIST, mnist

    parts = "train", "t10k"
    images = [mnist.read_image_file(str(place / f"{part}-images-idx3-ubyte")).numpy()[..., None] for part in parts]
    labels = [mnist.read_label_file(str(place / f"{part}-labels-idx1-ubyte")).tolist() for part in parts]
    return _official(images, labels, FashionMNIST.classes)


def _loader(name: str, place: Path) -> Callable[..., Any]:
    """torchvision's loader for a folder of any name. It checks each file's checksum before it unpickles anything."""
    from torchvision import datasets

    return partial(type(name, (getattr(datasets, name),), {"base_folder": ""}), place)


def _cifar(name: str, place: Path) -> Listing:
    parts = [_loader(name, place)(train=train) for train in (True, False)]
    return _official([part.data for part in parts], [part.targets for part in parts], parts[0].classes)


def _stl10(place: Path) -> Listing:
    parts = [_loader("STL10", place)(split=split) for split in ("train", "test")]
    classes = getattr(parts[0], "classes", [str(number) for number in range(10)])
    return _official([part.data.transpose(0, 2, 3, 1) for part in parts], [p.labels.tolist() for p in parts], classes)


def _tiny_imagenet(place: Path) -> Listing:
    """The official test images have no labels, so the official validation images are the test split."""
    rows = [(Path("train", *parts), parts[0], TRAIN) for parts in walk(str(place / "train"))]
    rows = [row for row in rows if is_image(row[0].name)]
    for line in (place / "val" / "val_annotations.txt").read_text(encoding="utf-8").splitlines():
        file, label, *_ = line.split()
        # Copies that were rearranged for ImageFolder have one folder for each class.
        options = [
            Path("val", *between, file) for between in (["images"], [label], ["images", label], [label, "images"])
        ]
        rows.append((next((path for path in options if (place / path).is_file()), options[0]), label, TEST))
    paths, labels, splits = zip(*rows, strict=True)
    return Listing([str(place / path) for path in paths], labels, splits, lambda index: str(paths[index]))


IDX_FILES = tuple(f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1"))
NAMED = {
    "fashion-mnist": Named(10, "FashionMNIST/raw", IDX_FILES, tuple(f"{f}.gz" for f in IDX_FILES), _fashion_mnist),
    "cifar10": Named(
        10, "cifar-10-batches-py", ("batches.meta",), ("cifar-10-python.tar.gz",), partial(_cifar, "CIFAR10")
    ),
    "cifar100": Named(100, "cifar-100-python", ("meta",), ("cifar-100-python.tar.gz",), partial(_cifar, "CIFAR100")),
    "stl10": Named(10, "stl10_binary", ("train_X.bin",), ("stl10_binary.tar.gz",), _stl10),
    "tiny-imagenet": Named(
        200, "tiny-imagenet-200", ("val/val_annotations.txt",), (TINY_IMAGENET.name,), _tiny_imagenet
    ),
}
