"""From a detection study's `data` section to a `Dataset`."""

import tarfile
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType

from rich.progress import Progress

from nas_attn.data.boxes import coco, voc, yolo
from nas_attn.data.boxes.annotation import Parts, Tally, Tree, shown, split_in
from nas_attn.data.boxes.selection import select_boxes
from nas_attn.data.boxes.splits import assign
from nas_attn.data.cache import cache_root
from nas_attn.data.dataset import Dataset
from nas_attn.data.download import Archive, fetch
from nas_attn.data.listing import TRAIN, VAL, Listing, Source, some
from nas_attn.data.prepare import cached_or_built, refuse_idle_settings
from nas_attn.data.settings import VOC2007, DataSettings
from nas_attn.errors import UserError

DEFAULT_SIDE = 416
FORMATS: dict[str, ModuleType] = {"voc": voc, "coco": coco, "yolo": yolo}
_VOC_ARCHIVES = ("VOCtrainval_06-Nov-2007.tar", "VOCtest_06-Nov-2007.tar")
_EXPECTED = "a folder of images with Pascal VOC XML, COCO JSON or YOLO text files, a COCO .json file or a data.yaml"


def prepare_boxes(settings: DataSettings, *, progress: bool = True) -> Dataset:
    refuse_idle_settings(settings, "boxes")
    if settings.resize == "crop":
        raise UserError("data.resize: cropping would cut objects out of the test images; use pad or stretch")
    defaults = {"image_size": DEFAULT_SIDE, "channels": 3, "resize": "pad"}
    settings = settings.model_copy(update={key: getattr(settings, key) or value for key, value in defaults.items()})
    try:
        source = _voc2007(settings) if settings.source == VOC2007 else _find(settings)
    except OSError as error:
        raise UserError(f"data.source: {error}") from error
    return cached_or_built(source, select_boxes, settings, progress)


def _find(settings: DataSettings) -> Source:
    path = Path(settings.source)
    if path.is_dir():
        if settings.root:
            raise UserError("data.root applies only if data.source is a file; name the folder that holds everything")
        tree, file = Tree(path), None
    elif yolo.is_description(path):
        stated = path.parent / str(yolo.read_description(path).get("path", ""))
        tree, file = Tree(Path(settings.root or (stated if stated.is_dir() else path.parent))), None
    elif path.is_file() and path.suffix.lower() == ".json":
        beside = path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
        tree, file = Tree(Path(settings.root or beside)), path.absolute()
    else:
        raise UserError(f"data.source: for detection, {path} must be {_EXPECTED}")
    watched = [str(path), *(str(tree.path(parts)) for parts in tree.files)]
    return Source(watched, lambda *_: _read(tree, settings, file))


def _read(tree: Tree, settings: DataSettings, only: Path | None = None) -> Listing:
    tally = Tally()
    reader, files = (coco, [(str(only),)]) if only else _format(tree, settings)
    annotations = reader.read(tree, files, settings, tally)
    if only:  # one file is all the data, whatever it is called
        annotations = [replace(each, split=TRAIN) for each in annotations]
    uses = Counter(
        (each.image, split_in(each.image[:-1]) if each.split is None else each.split) for each in annotations
    )
    if twice := [shown(image) for (image, _), count in uses.items() if count > 1]:
        raise UserError(
            f"{settings.source} has more than one set of labels for {some(twice, 3)}. Keep one, or name one JSON file."
        )
    labelled = {each.image for each in annotations}
    for image in tree.images:
        if image not in labelled:
            tally.add("Left out {} without usable labels", "image", shown(image))
    annotations = assign(annotations, tree, settings, tally)
    if not annotations:
        raise UserError(" ".join([f"no image in {tree.root} has usable labels.", *tally.notes]))
    return Listing(
        [str(tree.path(each.image)) for each in annotations],
        annotations,
        [each.split or TRAIN for each in annotations],
        lambda index: shown(annotations[index].image),
        notes=tally.notes,
    )


def _format(tree: Tree, settings: DataSettings) -> tuple[ModuleType, list[Parts]]:
    stated = settings.format or ("yolo" if yolo.is_description(Path(settings.source)) else None)
    found = {name: files for name in ([stated] if stated else FORMATS) if (files := FORMATS[name].label_files(tree))}
    if not found:
        raise UserError(
            f"{tree.root} holds no {stated or 'known'} labels for its images. data.source must be {_EXPECTED}"
        )
    if len(found) > 1:
        kinds = " and ".join(f"{name} ({shown(files[0])})" for name, files in found.items())
        raise UserError(f"{tree.root} has labels in the formats {kinds}; choose one with data.format")
    [(name, files)] = found.items()
    return FORMATS[name], files


def _voc2007(settings: DataSettings) -> Source:
    if settings.root is None:
        return Source([], partial(_unpack_voc, None, settings))
    root = Path(settings.root)
    for place in (root / "VOCdevkit" / "VOC2007", root / "VOC2007", root):
        if (place / "Annotations").is_dir():
            tree = Tree(place)
            return Source([str(tree.path(parts)) for parts in tree.files], lambda *_: _read_voc(tree, settings))  # noqa: B023
    if all((root / name).is_file() for name in _VOC_ARCHIVES):
        return Source([str(root / name) for name in _VOC_ARCHIVES], partial(_unpack_voc, root, settings))
    raise UserError(f"data.root: {root} holds neither VOCdevkit/VOC2007 nor {' and '.join(_VOC_ARCHIVES)}")


def _unpack_voc(place: Path | None, settings: DataSettings, scratch: Path, progress: Progress) -> Listing:
    if place is None:
        from torchvision.datasets.voc import DATASET_YEAR_DICT

        place, official = (
            cache_root() / "downloads" / VOC2007,
            map(DATASET_YEAR_DICT.__getitem__, ("2007", "2007-test")),
        )
        fetch([Archive(each["url"], each["md5"]) for each in official], place, progress)
    for name in progress.track(_VOC_ARCHIVES, description="Unpacking"):
        try:
            with tarfile.open(place / name) as packed:
                packed.extractall(scratch / "voc", filter="data")
        except tarfile.TarError as error:
            raise UserError(f"{place / name} is damaged ({error}); delete it and fetch it again") from error
    return _read_voc(Tree(scratch / "voc"), settings)


def _read_voc(tree: Tree, settings: DataSettings) -> Listing:
    """The official validation list is half of trainval, which everybody trains on; a tenth is held out instead."""
    listing = _read(tree, settings)
    if max(listing.splits) <= VAL:
        raise UserError(f"{tree.root} lacks the test images of VOC2007; unpack {_VOC_ARCHIVES[1]} there too")
    return replace(
        listing, splits=[TRAIN if each == VAL else each for each in listing.splits], mirror=True, held_out=0.1
    )
