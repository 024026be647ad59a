"""An `.npz` file of images and labels, with any number of channels."""

import shutil
import zipfile
import zlib
from pathlib import Path

import numpy as np

from nas_attn.data.listing import SPLIT_WORDS, TRAIN, Chain, Listing, Source, split_named, words
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError, some
from nas_attn.tasks.classification.readers.labels import not_a_task, refuse_other_tasks

ROLES = {
    **dict.fromkeys(("x", "image", "images", "imgs", "data"), "images"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets"), "labels"),
    **dict.fromkeys(("group", "groups"), "groups"),
    **dict.fromkeys(("classes", "classnames", "labelnames"), "classes"),
}
EXPECTED = "x_train and y_train, optionally with x_val, y_val, x_test and y_test; or just x and y"


def find(settings: DataSettings) -> Source:
    return Source([settings.source], lambda scratch, _: _checked(settings, scratch))


def _checked(settings: DataSettings, scratch: Path) -> Listing:
    listing = read(Path(settings.source), settings.layout, scratch)
    if settings.version > 1 and not listing.classes:
        refuse_other_tasks([listing.labels[index] for index in range(len(listing.splits))], settings.source)
    return listing


def read(path: Path, layout: str | None, scratch: Path) -> Listing:
    arrays, keys, ignored = _unpack(path, scratch)
    names = arrays.pop(("classes", TRAIN), None)
    classes = None if names is None else [str(name) for name in names.astype(str).ravel()]
    present = sorted({split for _, split in arrays})
    if not present or any((role, split) not in arrays for role in ("images", "labels") for split in present):
        raise UserError(f"{path} must hold {EXPECTED}. It holds: {some([*keys.values(), *ignored]) or 'nothing'}.")
    images, labels, splits, groups = [], [], [], list[str]()
    for split in present:
        count = arrays["images", split].shape[:1]
        for role in ("labels", "groups"):
            if (role, split) in arrays and arrays[role, split].shape[:1] != count:
                raise UserError(
                    f"{path}: {keys['images', split]} has shape {arrays['images', split].shape} but "
                    f"{keys[role, split]} has shape {arrays[role, split].shape}; they need one entry for each image"
                )
        images.append(channels_last(arrays["images", split], layout, f"{path}: {keys['images', split]}"))
        labels += label_names(arrays["labels", split], classes, f"{path}: {keys['labels', split]}")
        splits += [split] * count[0]
        groups += map(str, arrays["groups", split].tolist()) if ("groups", split) in arrays else [""] * count[0]
    chain = Chain(images)

    def name(index: int) -> str:
        part, offset = chain.locate(index)
        return f"{keys['images', present[part]]}[{offset}]"

    notes = [f"Ignored in {path.name}: {some(ignored)}."] if ignored else []
    return Listing(chain, labels, splits, name, groups if any(groups) else None, classes, notes)


def _unpack(
    path: Path, scratch: Path
) -> tuple[dict[tuple[str, int], np.ndarray], dict[tuple[str, int], str], list[str]]:
    """Memory-map the arrays by role and split. NumPy would load each one of an archive whole."""
    arrays, keys, ignored = {}, dict[tuple[str, int], str](), []
    try:
        with zipfile.ZipFile(path) as archive:
            for number, member in enumerate(archive.namelist()):
                key = member.removesuffix(".npy")
                role = ROLES.get("".join(word for word in words(key) if word not in SPLIT_WORDS))
                if role is None:
                    ignored.append(key)
                    continue
                slot = role, split_named(key) or TRAIN
                if keys.setdefault(slot, key) != key:
                    raise UserError(f"{path} holds both {keys[slot]} and {key}; keep one of them")
                with archive.open(member) as packed, (scratch / f"{number}.npy").open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
                try:
                    arrays[slot] = np.asarray(np.load(unpacked.name, mmap_mode="r"))
                except ValueError as error:
                    raise UserError(
                        f"{path}: {key} is not a plain array of numbers or strings ({error}). "
                        "Save images of one size with np.stack, and names with .astype(str)."
                    ) from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{path} is damaged or was not written by np.savez: {error}") from error
    return arrays, keys, ignored


def channels_last(images: np.ndarray, layout: str | None, where: str) -> np.ndarray:
    """A view of a batch as N×H×W×C."""
    if images.dtype.kind not in "buif" or images.ndim not in (3, 4) or 0 in images.shape[1:]:
        raise UserError(
            f"{where} has shape {images.shape} and type {images.dtype}; "
            "images must be real numbers shaped N×H×W, N×H×W×C or N×C×H×W"
        )
    if images.ndim == 3:
        return images[..., None]
    _, first, middle, last = images.shape
    if layout is None:
        if (first == middle) != (middle == last):  # square images
            layout = "NHWC" if first == middle else "NCHW"
        elif (first <= 4) != (last <= 4):
            layout = "NHWC" if last <= 4 else "NCHW"
        else:
            raise UserError(
                f"{where} has shape {images.shape}, which does not show where the channels are. "
                "Set data.layout to NHWC or NCHW."
            )
    return images if layout == "NHWC" else images.transpose(0, 2, 3, 1)


def label_names(labels: np.ndarray, classes: list[str] | None, where: str) -> list[str]:
    """Class names from numbers, strings, a column of either, or one-hot rows."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        is_binary = labels.dtype.kind in "SU" or np.isin(labels, (0, 1)).all()
        task = "segmentation" if labels.ndim > 2 else "multi-label classification" if is_binary else "regression"
        raise not_a_task(task, f"{where} has shape {labels.shape}")
    if labels.dtype.kind in "SU":
        names = (np.char.decode(labels, errors="replace") if labels.dtype.kind == "S" else labels).tolist()
        if classes and (strangers := set(names) - set(classes)):
            raise UserError(f"{where} has labels that are not among the classes: {some(sorted(strangers))}")
        return names
    if labels.dtype.kind not in "buif" or not np.isfinite(labels).all():
        raise UserError(f"{where} must hold whole numbers or class names, with none missing")
    if (labels % 1).any():
        raise not_a_task("regression", f"{where} holds measurements", "Classes are whole numbers or names.")
    numbers = labels.astype(np.int64).tolist()
    if classes and numbers and not 0 <= min(numbers) <= max(numbers) < len(classes):
        raise UserError(f"{where} has labels outside 0..{len(classes) - 1}, the positions in its list of classes")
    return [classes[number] if classes else str(number) for number in numbers]
