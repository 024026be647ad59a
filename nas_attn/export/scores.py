"""The tables of each retrained network's scores, as files."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from nas_attn.analysis.insights import read_insights
from nas_attn.analysis.spreadsheet import as_csv
from nas_attn.analysis.study import Study
from nas_attn.errors import UserError
from nas_attn.export.folder import publishing
from nas_attn.study.folder import TEST_IMAGES, FolderStore


def write_scores(study: Study, out: Path) -> list[Path]:
    """A folder for each network. Unlike a report, these files name the images."""
    classes, written = study.history.study.data.classes, []
    tables = {name: insight.tables(classes) for name, insight in read_insights(study).items()}
    if not any(tables.values()):
        raise UserError(
            f"{study.folder} has no predictions: they are recorded when a classifier is confirmed or trained"
        )
    try:
        names = dict(
            enumerate(TypeAdapter(list[str]).validate_json(FolderStore(study.folder).get(TEST_IMAGES) or "[]"))
        )
    except ValidationError:
        raise UserError(f"{study.folder / TEST_IMAGES} is damaged; running the search again writes it anew") from None
    with publishing(out, "scores") as root:
        for network, named in tables.items():
            for title, table in named.items():
                if names and title == "predictions":
                    table.insert(1, "file", table["image"].map(names))
                (root / network).mkdir(exist_ok=True)
                (root / network / f"{title}.csv").write_text(as_csv(table), "utf-8", "backslashreplace")
                written.append(out / network / f"{title}.csv")
    return written
