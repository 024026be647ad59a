"""Reading what the workers recorded of retrained networks."""

from pathlib import Path

from pydantic import ValidationError

from nas_attn.analysis.study import Study
from nas_attn.tasks import TASKS
from nas_attn.tasks.info import Insight

_MOST_BYTES = 32_000_000


def read_insights(study: Study) -> dict[str, Insight]:
    kind, ids = TASKS[study.history.study.settings.task].insight, set(study.results()["id"])
    # Listed, and not named after the ids, which could lead out of the folder.
    paths = sorted(study.folder.glob("insights/*.json"))
    return {path.stem: _read(path, kind) for path in paths if path.stem in ids and path.is_file()}


def _read(path: Path, kind: type[Insight]) -> Insight:
    try:
        if path.stat().st_size > _MOST_BYTES:
            return kind(error=f"insights/{path.name} is larger than {_MOST_BYTES:,} bytes")
        return kind.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return kind(error=f"insights/{path.name} is damaged")
