"""Never overwriting a file that is not a report."""

from pathlib import Path

from nas_attn.errors import UserError

OPENING = "<!doctype html><!-- nas_attn report -->"


def check_replaceable(path: Path) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder; name a file, such as {path / 'report.html'}")
    if path.exists():
        with path.open("rb") as file:
            if not OPENING.encode().startswith(file.read(len(OPENING))):
                raise UserError(f"{path} holds something other than a report and is left alone; move it, or use --out")
