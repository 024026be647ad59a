"""Pascal VOC: one XML file for each image."""

from xml.etree import ElementTree

from nas_attn.data.listing import split_in
from nas_attn.data.settings import DataSettings
from nas_attn.tasks.detection import DIFFICULT, ORDINARY
from nas_attn.tasks.detection.readers.annotation import Annotation, Box, Parts, Tally, Tree, parts_of, shown


def label_files(tree: Tree) -> list[Parts]:
    return tree.ending_in(".xml")


def read(tree: Tree, files: list[Parts], settings: DataSettings, tally: Tally) -> list[Annotation]:
    annotations, named = [], []
    for file in files:
        try:
            root = ElementTree.parse(tree.path(file)).getroot()
            for element in root.iter():
                element.tag = element.tag.rpartition("}")[2].lower()
            if root.tag != "annotation":
                tally.add("Ignored {} of another kind than Pascal VOC", "XML file", shown(file))
                continue
            boxes = [_box(element) for element in root.iterfind("object")]
        except (OSError, ValueError, LookupError, ElementTree.ParseError) as error:
            tally.unreadable(file, error)
            continue
        # Files get renamed after labelling, so the name inside them is only the second guess.
        split, inner = split_in(file[:-1]), parts_of(root.findtext("filename", ""))[-1:]
        if not tree.matches(file, split=split) and len(found := tree.matches(inner, file[:-1], split)) == 1:
            named.append((file, Annotation(found[0], boxes, _size(root))))
        elif image := tree.image_for(file, tally, split=split):
            annotations.append(Annotation(image, boxes, _size(root)))
    taken = {annotation.image for annotation in annotations}
    for file, annotation in named:
        if annotation.image in taken:
            tally.add("Ignored {} without an image", "label", shown(file))
        else:
            annotations.append(annotation)
    return annotations


def _box(element: ElementTree.Element) -> Box:
    left, top, right, bottom = (_number(element, f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax"))
    is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return Box(_text(element, "name"), (left, top, right, bottom), DIFFICULT if is_difficult else ORDINARY)


def _size(root: ElementTree.Element) -> tuple[float, float] | None:
    try:
        return _number(root, "size/height"), _number(root, "size/width")
    except ValueError:
        return None


def _number(element: ElementTree.Element, path: str) -> float:
    return float(_text(element, path).replace(",", "."))


def _text(element: ElementTree.Element, path: str) -> str:
    if not (text := element.findtext(path, "").strip()):
        raise ValueError(f"an object has no {path}")
    return text
