"""Recognising the files of labelling tools that are not read, to say what to export instead."""

from nas_attn.errors import UserError
from nas_attn.tasks.detection.readers.annotation import Tree, shown

_PEEK_BYTES = 1 << 16
_FILES_LOOKED_AT = 20
_FROM_LABELME = "Convert them with the labelme2coco package, or LabelMe's labelme2voc.py, and name the result."
_SIGNS = {
    (b"<annotations>", b"label"): (
        "CVAT's own XML",
        "In CVAT, export the data set as COCO 1.0, PASCAL VOC 1.1 or YOLO 1.1 instead, with its images.",
    ),
    (b"<annotation>", b"<polygon>", b"<pt>"): (
        "LabelMe's XML",
        "From CVAT, export COCO 1.0 or PASCAL VOC 1.1 instead of LabelMe 3.0. Otherwise convert them to either.",
    ),
    (b'"shapes"', b'"points"'): ("LabelMe's JSON", _FROM_LABELME),
}


def refuse_foreign(tree: Tree) -> None:
    for suffix in (".xml", ".json"):
        for file in tree.ending_in(suffix)[:_FILES_LOOKED_AT]:
            with tree.path(file).open("rb") as content:
                start = content.read(_PEEK_BYTES).replace(b"\0", b"")
            for sign, (kind, advice) in _SIGNS.items():
                if all(each in start for each in sign):
                    raise UserError(
                        f"the labels in {tree.root} are {kind} ({shown(file)}), which is not read. {advice}"
                    )
