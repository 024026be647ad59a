"""Keeping the names of folders and images out of a report, also where they come in a setting or an error."""

import re
from pathlib import PureWindowsPath
from typing import Any

_ROOT = r"(?:[A-Za-z]:[\\/]|\\\\|~?/)"
_WHOLE_PATH = re.compile(rf"(?P<library>[a-z]{{2,}}:(?!//))?{_ROOT}[^\n]*")
_PATH_IN_TEXT = re.compile(rf"""(['"]){_ROOT}[^'"\n]*\1|(?<![^\s(\[=,:]){_ROOT}(?!/)[^\s'",;)\]]+""")
_IMAGE_FILE = re.compile(r"""(?<![^\s'"(\[,])[^\s'"(\[,]+\.(?:jpe?g|png|tiff?|bmp|gif|webp|p[bgp]m|dcm)\b""", re.I)


def private(value: Any) -> Any:
    """An absolute path keeps only its last part, and an image's file name is left out."""
    if isinstance(value, dict):
        return {key: private(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(private, value))
    if not isinstance(value, str):
        return value
    if whole := _WHOLE_PATH.fullmatch(value):
        value = (whole["library"] or "") + PureWindowsPath(value).name  # which knows both separators
    value = _PATH_IN_TEXT.sub(lambda found: PureWindowsPath(found[0].strip("'\"")).name, value)
    return _IMAGE_FILE.sub("an image", value)


def without_names(note: str) -> str:
    """Notes list their names after a colon."""
    return f"{note.partition(': ')[0].rstrip('.')}."
