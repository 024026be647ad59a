"""Tables as CSV."""

import re

import pandas as pd

# Where a spreadsheet would see a formula, also if it splits cells at semicolons or tabs; or a number or date.
NOT_TEXT = re.compile(r"(?:^|(?<=[;\t]))(?=[ \n\"]*[=+\-@])|^(?=\t)|^(?=\d[\d.,/:eE%-]*$)")


def as_csv(table: pd.DataFrame) -> str:
    """Text stays text in a spreadsheet."""
    columns = [values.map(_kept_as_text) if values.dtype.kind == "O" else values for _, values in table.items()]
    header = [str(_kept_as_text(name)) for name in table.columns]
    return pd.concat(columns, axis=1).to_csv(index=False, header=header, lineterminator="\n")


def _kept_as_text(value: object) -> object:
    return NOT_TEXT.sub("'", value.replace("\r", "\n")) if isinstance(value, str) else value
