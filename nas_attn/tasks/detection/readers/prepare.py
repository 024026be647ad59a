"""From a detection study's `data` section to a `Dataset`, with the splits that its source declares."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from nas_attn.data.dataset import Dataset
from nas_attn.data.listing import SPLIT_WORDS, TEST, TRAIN, Listing, Source, split_in
from nas_attn.data.prepare import cached_or_built, refuse_idle_settings
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError, some
from nas_attn.section import as_list
from nas_attn.tasks.detection import INFO
from nas_attn.tasks.detection.readers import coco, kitti, named, table, voc, yolo
from nas_attn.tasks.detection.readers.annotation import Annotation, Parts, Tally, Tree, parts_of, shown
from nas_attn.tasks.detection.readers.foreign import refuse_foreign
from nas_attn.tasks.detection.readers.selection import select_boxes
from nas_attn.tasks.detection.readers.yolo import description, lines_of

DEFAULT_SIDE = 416
FORMATS: dict[str, ModuleType] = {"voc": voc, "coco": coco, "yolo": yolo, "kitti": kitti}
_EXPECTED = (
    "a folder of images with Pascal VOC XML, COCO JSON, YOLO or KITTI text files, a COCO .json file, a data.yaml, "
    "or a CSV file of splits"
)


def prepare_boxes(settings: DataSettings, *, progress: bool = True) -> Dataset:
    columns = ("path_column", "split_column", "group_column") if table.is_table(settings) else ()
    refuse_idle_settings(settings, ("encoding", "root", "format", "classes", *columns))
    if settings.resize == "crop":
        raise UserError("data.resize: cropping would cut objects out of the test images; use pad or stretch")
    if settings.crop < 1:
        raise UserError("data.crop would cut objects out of the test images; remove it")
    defaults = {"image_size": DEFAULT_SIDE, "channels": 3, "resize": "pad"}
    settings = settings.model_copy(update={key: getattr(settings, key) or value for key, value in defaults.items()})
    try:
        source = named.find(settings, _read) if settings.source in INFO.datasets else _find(settings)
    except OSError as error:
        raise UserError(f"data.source: {error}") from error
    return cached_or_built(source, select_boxes, settings, progress)


def numbered_classes(settings: DataSettings) -> list[str]:
    """The names of a YOLO data set's classes, in the order of their numbers. Empty for any other."""
    if settings.source in INFO.datasets or settings.format not in (None, "yolo"):
        return []
    tree = _locate(settings)[0]
    names = (yolo.class_names(tree, settings) if yolo.label_files(tree) else None) or {}
    return [names.get(str(number), str(number)) for number in range(len(names))]


def _find(settings: DataSettings) -> Source:
    tree, file, rows = _locate(settings)
    return Source([settings.source, *tree.paths], lambda *_: _read(tree, settings, file, rows))


def _locate(settings: DataSettings) -> tuple[Tree, Path | None, dict[str, table.Row] | None]:
    """The data set's folder, and the COCO file or the table that is the source, if one is."""
    path, rows = Path(settings.source), None
    if table.is_table(settings):
        rows = table.read(settings)
        tree, file = Tree(table.folder_of(rows, settings)), None
    elif path.is_dir():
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
        if path.is_file():
            refuse_foreign(Tree(path.parent, [(path.name,)]))
        raise UserError(f"data.source: for detection, {path} must be {_EXPECTED}")
    return tree, file, rows


def _read(
    tree: Tree, settings: DataSettings, only: Path | None = None, rows: dict[str, table.Row] | None = None
) -> Listing:
    tally = Tally()
    named_file: list[Parts] = [(str(only),)]
    reader, files = (coco, named_file) if only else _format(tree, settings)
    if reader is kitti:
        tree = kitti.labelled_part(tree, files)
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
    annotations = table.assign(annotations, tree, rows, tally) if rows else assign(annotations, tree, settings, tally)
    if not any(each.boxes for each in annotations):
        refuse_foreign(tree)
    if not annotations:
        raise UserError(" ".join([f"no image in {tree.root} has usable labels.", *map(str, tally.notes)]))
    return Listing(
        [str(tree.path(each.image)) for each in annotations],
        annotations,
        [each.split or TRAIN for each in annotations],
        lambda index: shown(annotations[index].image),
        [each.group for each in annotations] if rows else None,
        notes=tally.notes,
    )


def _format(tree: Tree, settings: DataSettings) -> tuple[ModuleType, list[Parts]]:
    stated = settings.format or ("yolo" if yolo.is_description(Path(settings.source)) else None)
    found = {name: files for name in ([stated] if stated else FORMATS) if (files := FORMATS[name].label_files(tree))}
    if {"kitti", "yolo"} <= set(found) and not yolo.starts_like(tree, found["yolo"], yolo.numbers_in):
        del found["yolo"]
    if not found:
        refuse_foreign(tree)
        raise UserError(
            f"{tree.root} holds no {stated or 'known'} labels for its images. data.source must be {_EXPECTED}"
        )
    if len(found) > 1:
        kinds = " and ".join(f"{name} ({shown(files[0])})" for name, files in found.items())
        raise UserError(f"{tree.root} has labels in the formats {kinds}; choose one with data.format")
    [(name, files)] = found.items()
    return FORMATS[name], files


def assign(annotations: list[Annotation], tree: Tree, settings: DataSettings, tally: Tally) -> list[Annotation]:
    """The annotations that belong to a split, each with its split set."""
    members: dict[Parts, set[str]] = defaultdict(set)
    for word, images in _described(tree, settings, tally) or _lists(tree, settings):
        for image in images:
            members[image].add(word)
    lists_training = any(SPLIT_WORDS[word] == TRAIN for words in members.values() for word in words)
    kept = []
    for annotation in annotations:
        words = members.get(annotation.image, set())
        listed = {SPLIT_WORDS[word] for word in words if word != "trainval" or len(words) == 1}
        if len(listed) > 1:
            sentence = "Kept {} listed for several splits only in the first of train, val and test"
            tally.add(sentence, "image", shown(annotation.image))
        if annotation.split is None:
            if lists_training and not listed:
                tally.add("Left out {} that no split lists", "image", shown(annotation.image))
                continue
            annotation.split = min(listed, default=split_in(annotation.image[:-1]) or TRAIN)
        kept.append(annotation)
    return kept


def _lists(tree: Tree, settings: DataSettings) -> Iterator[tuple[str, list[Parts]]]:
    for file in tree.ending_in(".txt"):
        word, folders = file[-1].lower().removesuffix(".txt"), [folder.lower() for folder in file[:-1]]
        # Pascal VOC's other folders of lists are for other tasks.
        if word in SPLIT_WORDS and folders[-2:] not in (
            ["imagesets", task] for task in ("layout", "segmentation", "action")
        ):
            yield word, _listed(tree, file, settings)


def _listed(tree: Tree, file: Parts, settings: DataSettings) -> list[Parts]:
    lines = lines_of(tree.path(file), settings)
    images = [image for line in lines for image in tree.matches(parts_of(line), file[:-1])]
    if lines and not images:
        raise UserError(
            f"{tree.path(file)} names none of the images in {tree.root}; its first line is {lines[0][:80]!r}"
        )
    return images


def _described(tree: Tree, settings: DataSettings, tally: Tally) -> list[tuple[str, list[Parts]]]:
    found = [
        (word, entry, _at(tree, parts_of(entry), settings))
        for word, entries in description(tree, settings).items()
        for entry in (as_list(entries) if word in SPLIT_WORDS else ())
        if isinstance(entry, str) and entry not in ("", "null", "~")
    ]
    has_unlisted = bool(set(tree.images).difference(*(images for *_, images in found)))
    for word, entry in ((word, entry) for word, entry, images in found if not images):
        split = SPLIT_WORDS[word]
        # Exports name a test folder, and Roboflow's a validation folder, even if they have none.
        if split == TEST:
            is_mistake = has_unlisted and any(split_in(image[:-1]) == TEST for image in tree.images)
        else:
            is_mistake = has_unlisted or entry != "../valid/images"
        if split == TRAIN or (is_mistake and settings.version > 1):
            remove = ", remove it to have that split made" * (split != TRAIN)
            raise UserError(
                f"there are no images at `{word}: {entry}` in {tree.root}. Correct that line{remove}, "
                "or set data.root to the folder where it starts."
            )
        tally.add("The description names {} without images", "path", f"{word}: {entry}")
    return [(word, images) for word, _, images in found]


def _at(tree: Tree, path: Parts, settings: DataSettings) -> list[Parts]:
    """The images in a folder or list. Its path often starts on another machine, so ever shorter endings are tried."""
    for start in range(len(path)):
        ending = "/" + "/".join(path[start:]).lower()
        if ending in ("/images", "/jpegimages") and start and split_in(path[start - 1 : start]) is not None:
            break  # would be every split's
        for file in tree.ending_in(".txt") if ending.endswith(".txt") else ():
            if f"/{'/'.join(file).lower()}".endswith(ending):
                return _listed(tree, file, settings)
        if images := [image for image in tree.images if f"{ending}/" in f"/{'/'.join(image).lower()}"]:
            return images
    return tree.images if path == ("",) else []
