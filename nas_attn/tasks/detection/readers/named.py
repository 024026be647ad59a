"""The detection data sets that a study can name: Pascal VOC and KITTI."""

import tarfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rich.progress import Progress

from nas_attn.data.cache import cache_root
from nas_attn.data.download import Archive, fetch
from nas_attn.data.listing import TEST, TRAIN, Listing, Source
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError
from nas_attn.tasks.detection import KITTI, VOC2007
from nas_attn.tasks.detection.readers.annotation import Tree

Read = Callable[[Tree, DataSettings], Listing]
_ARCHIVES = {
    "2007": {"2007": "VOCtrainval_06-Nov-2007.tar", "2007-test": "VOCtest_06-Nov-2007.tar"},
    "2012": {"2012": "VOCtrainval_11-May-2012.tar"},
}
"""By year, and by torchvision's name for each."""


def find(settings: DataSettings, read: Read) -> Source:
    if settings.source == KITTI:
        return _kitti(settings, read)
    years = ["2007"] if settings.source == VOC2007 else list(_ARCHIVES)
    trees = {year: _unpacked(Path(settings.root), year, len(years) == 1) if settings.root else None for year in years}
    watched = [file for tree in filter(None, trees.values()) for file in tree.paths]
    if settings.root:
        watched += [str(Path(settings.root, name)) for year in years if not trees[year] for name in _names(year)]

    def listing(scratch: Path, progress: Progress) -> Listing:
        found = [trees[year] or _unpack(year, settings.root, scratch / f"voc{year}", progress) for year in years]
        parts = [read(tree, settings) for tree in found]
        if TEST not in parts[0].splits:
            raise UserError(f"{found[0].root} lacks the test images of VOC2007; unpack {_names('2007')[1]} there too")
        return _joined(parts)

    return Source(watched, listing)


def _names(year: str) -> list[str]:
    return list(_ARCHIVES[year].values())


def _unpacked(root: Path, year: str, may_be_root: bool) -> Tree | None:
    """None if `root` has the year's archives instead."""
    for place in (root / "VOCdevkit" / f"VOC{year}", root / f"VOC{year}", *[root] * may_be_root):
        if (place / "Annotations").is_dir():
            return Tree(place)
    if not all((root / name).is_file() for name in _names(year)):
        raise UserError(f"data.root: {root} holds neither VOCdevkit/VOC{year} nor {' and '.join(_names(year))}")
    return None


def _unpack(year: str, root: str | None, folder: Path, progress: Progress) -> Tree:
    place = Path(root) if root else cache_root() / "downloads" / f"voc{year}"
    if root is None:
        from torchvision.datasets.voc import DATASET_YEAR_DICT

        official = map(DATASET_YEAR_DICT.__getitem__, _ARCHIVES[year])
        fetch([Archive(each["url"], each["md5"]) for each in official], place, progress)
    for name in progress.track(_names(year), description="Unpacking"):
        try:
            with tarfile.open(place / name) as packed:
                packed.extractall(folder, filter="data")
        except tarfile.TarError as error:
            raise UserError(f"{place / name} is damaged ({error}); delete it and fetch it again") from error
    return Tree(folder)


def _joined(years: list[Listing]) -> Listing:
    """Only 2007's test images are tested on.

    The official validation list is half of trainval, which everybody trains on; a tenth is held out instead.
    """
    kept = [
        (year, index) for year in years for index, split in enumerate(year.splits) if split != TEST or year is years[0]
    ]
    return Listing(
        [year.images[index] for year, index in kept],
        [year.labels[index] for year, index in kept],
        [TEST if year.splits[index] == TEST else TRAIN for year, index in kept],
        lambda number: kept[number][0].name(kept[number][1]),
        notes=[note for year in years for note in year.notes],
        mirror=True,
        held_out=0.1,
    )


def _kitti(settings: DataSettings, read: Read) -> Source:
    if not (settings.root and Path(settings.root).is_dir()):
        raise UserError(
            "KITTI is downloaded only after registering with its authors. Unpack data_object_image_2.zip and "
            "data_object_label_2.zip into one folder, and name that as data.root."
        )
    tree, as_kitti = Tree(Path(settings.root)), settings.model_copy(update={"format": "kitti"})
    return Source(tree.paths, lambda *_: replace(read(tree, as_kitti), mirror=True))
