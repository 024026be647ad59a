"""A folder of class folders, with or without train, val and test folders above them."""

from pathlib import Path

from nas_attn.data.listing import TRAIN, Listing, Source, is_image, printable, split_named, walk
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError, counted, some

LAYOUT = "Put the images in one folder for each class (cats/1.jpg), or list them in a CSV file of paths and labels."


def find(settings: DataSettings) -> Source:
    listing, watched = read(settings.source)
    return Source(watched, lambda *_: listing)


def read(source: str) -> tuple[Listing, list[str]]:
    """The listing, and every file that it or its notes depend on."""
    files = list(walk(source))
    images = [parts for parts in files if is_image(parts[-1])]
    if not images:
        raise UserError(f"{source} holds no images. {LAYOUT}")
    # Archives often unpack into one more folder of the same name.
    depth = 0
    while len({parts[depth] for parts in images if len(parts) > depth + 1}) == 1 and any(
        len(parts) > depth + 2 for parts in images
    ):
        depth += 1
    split_of = _split_folders(source, [parts[depth:] for parts in images])

    paths, labels, splits, unlabelled = [], [], [], []
    prefix = f"{Path(source)}/"
    for parts in images:
        inner = parts[depth:]
        if len(inner) < (3 if split_of else 2) or (split_of and inner[0] not in split_of):
            unlabelled.append(printable("/".join(parts)))
            continue
        paths.append(prefix + "/".join(parts))
        labels.append(printable(inner[1 if split_of else 0]))
        splits.append(split_of.get(inner[0], TRAIN))
    if not paths:
        raise UserError(f"the images in {source} have no class folders. {LAYOUT}")

    notes = []
    if unlabelled:
        notes.append(f"Left out {counted(len(unlabelled), 'image')} outside the class folders: {some(unlabelled, 5)}.")
    if strays := [printable("/".join(parts)) for parts in files if not is_image(parts[-1]) and len(parts) > depth + 1]:
        notes.append(f"Ignored {counted(len(strays), 'file')} without an image extension: {some(strays, 5)}.")
    listing = Listing(paths, labels, splits, lambda index: printable(paths[index].removeprefix(prefix)), notes=notes)
    return listing, [prefix + "/".join(parts) for parts in files]


def _split_folders(source: str, images: list[tuple[str, ...]]) -> dict[str, int]:
    """The top folders that are splits. A folder called `train` that holds only pictures is a class, of trains."""
    folders = sorted({parts[0] for parts in images if len(parts) > 1})
    named = {folder: split for folder in folders if (split := split_named(folder)) is not None}
    nested = {parts[0] for parts in images if len(parts) > 2}
    if len(set(named.values())) > 1 and not nested & set(named) and len(named) == len(folders):
        raise UserError(f"{source} has the folders {some(named)}, but no class folders inside them. {LAYOUT}")
    if not nested & set(named):
        return {}
    if len(set(named.values())) < len(named) or TRAIN not in named.values() or len(named) == 1:
        raise UserError(
            f"it is unclear whether the folders in {source} ({some(folders)}) are splits or classes. Keep one folder "
            "each for train, val and test, or point data.source at the folder that holds the class folders."
        )
    return named
