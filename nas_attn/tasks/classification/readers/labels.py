"""Recognising labels that are not one class for each image."""

import re
from collections import defaultdict
from collections.abc import Sequence

from nas_attn.data.listing import is_image, words
from nas_attn.errors import UserError, counted, some

_DECIMAL = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_CLASS_WORDS = {"class", "classes", "label", "labels", "category", "id", "code", "species"}
_MEASURES = {"age", "count", "price", "weight", "height", "length", "size", "score", "angle", "year", "years"}
_FEW_VALUES = 10
_ONE_CLASS = "Give each image exactly one class."


def not_a_task(task: str, finding: str, fix: str = _ONE_CLASS) -> UserError:
    return UserError(f"{finding}. That is {task}, which is not supported. {fix}")


def refuse_other_tasks(labels: Sequence[str], where: str, column: str = "", is_chosen: bool = False) -> None:
    """`column` is the labels' heading, and `is_chosen` whether the user named it as the column of classes."""
    distinct = sorted(set(labels))
    example = some(map(repr, distinct), 3)
    if sum(map(is_image, distinct)) > len(distinct) / 2:
        raise not_a_task("segmentation", f"{where} holds the names of image files, such as masks ({example})")
    # A few cells such as "unknown" do not turn measurements into classes.
    numbers = [float(label.replace(",", ".")) for label in distinct if _DECIMAL.fullmatch(label)]
    if len(numbers) > 0.9 * len(distinct) and _are_measurements(set(numbers), len(labels), column, is_chosen):
        fix = "Sort them into named classes, or set data.label_column to a column that holds classes."
        raise not_a_task("regression", f"{where} holds measurements ({example})", fix if column else _ONE_CLASS)
    if combined := _combination(distinct):
        fix = f"{_ONE_CLASS} If that is one class, join its words with underscores."
        raise not_a_task(
            "multi-label classification", f"{where} gives an image several labels, as in {combined!r}", fix
        )


def _are_measurements(values: set[float], images: int, column: str, is_chosen: bool) -> bool:
    are_many, are_rare = len(values) > _FEW_VALUES, images < 2 * len(values)
    if not all(value.is_integer() for value in values):
        return are_many or are_rare
    if not are_many or is_chosen or not column or _CLASS_WORDS.intersection(words(column)):
        return are_many and are_rare
    is_numbering = min(values) in (0, 1) and max(values) - min(values) == len(values) - 1
    return bool(_MEASURES.intersection(words(column))) or not is_numbering


def _combination(labels: list[str]) -> str | None:
    """A label that is a list of others. Names such as "ace of spades" share words too, but hold no other names."""
    for separator in (r"[|;,+]", r"\s"):
        parts = {
            label: frozenset(part.strip(" []()'\"") for part in re.split(separator, label)) - {""} for label in labels
        }
        sets, alone = set(parts.values()), {part for each in parts.values() if len(each) == 1 for part in each}
        lists = [label for label in labels if len(parts[label]) > 1]
        outnumber_parts = len(sets) > len(frozenset().union(*sets))
        if separator != r"\s" or outnumber_parts:
            for label in lists:
                if parts[label] <= alone or (label[0] == "[" and label[-1] == "]"):
                    return label
        if outnumber_parts and (separator != r"\s" or len(set(map(len, sets))) > 2):
            longer = [label for label in lists if any(parts[label] - {part} in sets for part in parts[label])]
            if len(longer) >= len(lists) / 3 and longer:
                return longer[0]
    return None


def refuse_repeated_images(paths: Sequence[str], labels: Sequence[str], source: str, has_boxes: bool) -> None:
    """A few images with two labels are mistakes, and are named later. Many are a row for each label."""
    by_path = defaultdict(set)
    for path, label in zip(paths, labels, strict=True):
        by_path[path].add(label)
    several = sum(len(each) > 1 for each in by_path.values())
    if several > max(1, len(by_path) / 20):
        fix = "For boxes, save them as COCO, Pascal VOC or YOLO and set `task: detection`." if has_boxes else _ONE_CLASS
        finding = f"{source} has rows with different labels for {counted(several, 'image')}"
        raise not_a_task("multi-label classification", finding, fix)
