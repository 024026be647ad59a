"""The splits that a source of boxes declares: in a data.yaml, in lists of images, or by its folders' names."""

from collections import defaultdict
from collections.abc import Iterator

from nas_attn.data.boxes.annotation import Annotation, Parts, Tally, Tree, parts_of, shown, split_in
from nas_attn.data.boxes.yolo import description, lines_of
from nas_attn.data.listing import SPLIT_WORDS, TRAIN
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError
from nas_attn.section import as_list


def assign(annotations: list[Annotation], tree: Tree, settings: DataSettings, tally: Tally) -> list[Annotation]:
    """The annotations that belong to a split, each with its split set."""
    members: dict[Parts, set[str]] = defaultdict(set)
    for word, images in list(_described(tree, settings)) or _lists(tree, settings):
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


def _described(tree: Tree, settings: DataSettings) -> Iterator[tuple[str, list[Parts]]]:
    for word, entries in description(tree, settings).items():
        for entry in as_list(entries) if word in SPLIT_WORDS else ():
            if isinstance(entry, str) and entry not in ("", "null", "~"):
                images = _at(tree, parts_of(entry), settings)
                # Exports name a test folder even if they have none.
                if not images and SPLIT_WORDS[word] == TRAIN:
                    raise UserError(
                        f"there are no images at `{word}: {entry}` in {tree.root}; data.root sets that folder"
                    )
                yield word, images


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
