"""From labels as they were written to a list of classes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError, some

NUMBER = re.compile(r"-?\d{1,18}([.,]0+|(\.\d{1,18})?[eE]\+\d\d?)?")
CONTROL_CODES = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f]")


def whole_number(text: str) -> str | None:
    """`12` for 12, 12.0, 12,00 and 1.2E+01, as spreadsheets write it. Leading zeros stay: they may be a code."""
    if not NUMBER.fullmatch(text):
        return None
    text = unicodedata.normalize("NFKC", text)
    number = Decimal(text.replace(",", "."))
    if number != int(number) or re.fullmatch(r"-?[1-9]\d{0,2}[.,]000", text):  # 1,000 may be one or a thousand
        return None
    return text if text.isdigit() else str(int(number))


def number_classes(
    labels: Sequence[str], splits: Sequence[int], order: list[str] | None, settings: DataSettings
) -> tuple[list[str], np.ndarray]:
    """The classes, in the source's `order` or else sorted, and each label's index among them."""
    names = {label: _tidy(label) for label in {*labels, *(order or ())}}
    numeric = all(map(whole_number, names.values()))
    if numeric:
        names = {label: whole_number(name) or name for label, name in names.items()}
    if order:
        classes = list(dict.fromkeys(names[label] for label in order))
    else:
        spelling = _unify_case([names[label] for label in labels], splits, settings)
        names = {label: spelling[name] for label, name in names.items()}
        classes = sorted(set(names.values()), key=(lambda name: (int(name), name)) if numeric else None)
    position = {name: index for index, name in enumerate(classes)}
    return classes, np.array([position[names[label]] for label in labels], np.int64)


def _tidy(label: str) -> str:
    # macOS stores é as two characters.
    return " ".join(unicodedata.normalize("NFC", CONTROL_CODES.sub("", label)).split())


def _unify_case(names: list[str], splits: Sequence[int], settings: DataSettings) -> dict[str, str]:
    """Map each name to its class. `train/Cat` and `val/cat` are one class; `A` beside `a` are two."""
    uses: dict[str, Counter[tuple[int, str]]] = defaultdict(Counter)
    for (split, name), count in Counter(zip(splits, names, strict=True)).items():
        uses[name.casefold()][split, name] = count
    spelling: dict[str, str] = {}
    for folded, counts in uses.items():
        variants = sorted({name for _, name in counts})
        merge = settings.ignore_case
        if merge is None:
            merge = len({split for split, _ in counts}) == len(counts)
            if not merge and len(folded) > 1:
                raise UserError(
                    f"{settings.source} has labels that differ only in case: {some(map(repr, variants))}. "
                    "Set data.ignore_case to true if they are one class, or to false if they are not."
                )
        _, usual = min(counts, key=lambda use: (use[0], -counts[use], use[1]))
        spelling |= {name: usual if merge else name for name in variants}
    return spelling
