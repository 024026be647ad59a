"""`data.classes`: merging, renaming and dropping the classes of any format."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nas_attn.errors import UserError, unknown
from nas_attn.tasks.detection.readers.annotation import ANY_CLASS, Annotation, Tally


def comparable(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def merged(annotations: Sequence[Annotation], classes: Mapping[str, list[str]], tally: Tally) -> list[Annotation]:
    """Each box under the class that lists its label, and none that no class lists."""
    labels = {comparable(box.name): box.name for each in annotations for box in each.boxes if box.name != ANY_CLASS}
    names = {ANY_CLASS: ANY_CLASS}
    for name, members in classes.items():
        for member in members:
            if comparable(member) not in labels:
                raise UserError(f"data.classes: {unknown('label', member, sorted(labels.values()))}")
            if (other := names.setdefault(comparable(member), name)) != name:
                raise UserError(f"data.classes: {member!r} is listed for both {other!r} and {name!r}; keep one")
    kept = []
    for annotation in annotations:
        boxes = []
        for box in annotation.boxes:
            if (label := comparable(box.name)) in names:
                boxes.append(box._replace(name=names[label]))
            else:
                tally.add("Dropped {} whose label is not in data.classes", "box", box.name)
        kept.append(replace(annotation, boxes=boxes))
    return kept
