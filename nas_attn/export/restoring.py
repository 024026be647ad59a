"""From a ledger, which may be a stranger's, back to the data and code that its runs used."""

import os
import site
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from nas_attn import usercode
from nas_attn.analysis.study import Study
from nas_attn.data.settings import BUILT_IN
from nas_attn.errors import UserError
from nas_attn.runners.local import local_device
from nas_attn.study.identity import differences, identity
from nas_attn.study.loading import StudySource, load_settings
from nas_attn.study.settings import Settings
from nas_attn.study.tasks import TASKS
from nas_attn.study.workbench import Workbench
from nas_attn.training.recipe import CODE_KEYS

_CODE = [("model", "name"), ("data", "source"), *(("training", key) for key in CODE_KEYS)]
_REMEDY = "Put back what the study used, or say where it is now with --study FILE."


def restore(study: Study, source: StudySource | None, progress: bool) -> Workbench:
    """The recorded settings, with the locations of files and data taken from `source` if there is one."""
    record = study.history.study
    settings = _validated(study, record["settings"])
    vouched: list[Path] = []
    if source is not None:
        current = load_settings(source)
        settings, vouched = _validated(study, _relocated(settings, current)), _loaded_files(current)
    for file in _loaded_files(settings):
        if file not in vouched:
            _refuse_if_planted(file, study.folder)
    try:
        # Files are compared before any of them runs.
        _require_same(record["identity"], identity(settings, record["data"]["fingerprint"]))
        dataset = TASKS[settings.task].prepare(settings.data, progress=progress)
        _require_same(record["identity"], identity(settings, dataset.fingerprint))
    except UserError as error:
        raise UserError(f"{study.folder} cannot be rebuilt: {str(error).rstrip('.')}. {_REMEDY}") from error
    # A study from a GPU cluster may be exported on a laptop.
    cluster = settings.cluster.model_copy(update={"gpus_per_trial": settings.cluster.gpus_per_trial and "auto"})
    return Workbench(settings, dataset, local_device(cluster))


def _validated(study: Study, data: dict[str, Any]) -> Settings:
    try:
        return Settings.model_validate(data)
    except ValidationError as error:
        raise UserError(f"the settings recorded in {study.folder} cannot be read: {error}") from error


def _relocated(recorded: Settings, current: Settings) -> dict[str, Any]:
    """Only locations are taken over: the file knows nothing of `--set`, and may have been edited since."""
    data, now = recorded.model_dump(mode="json"), current.model_dump(mode="json")
    keys = [(part, key) for part, key in _CODE if all(usercode.is_reference(each[part][key]) for each in (data, now))]
    keys += [
        (part, key) for part, key in [("model", "checkpoint"), ("data", "root")] if data[part][key] and now[part][key]
    ]
    if recorded.data.source not in BUILT_IN:
        keys.append(("data", "source"))
    for part, key in keys:
        data[part][key] = now[part][key]
    if recorded.plugins and current.plugins:
        data["plugins"] = now["plugins"]
    return data


def _loaded_files(settings: Settings) -> list[Path]:
    """The files that would be run or unpickled."""
    named = [getattr(getattr(settings, part), key) for part, key in _CODE]
    files = [usercode.split_reference(each)[0] for each in named if usercode.is_reference(each)]
    files += [*settings.plugins, *filter(None, [settings.model.checkpoint])]
    return files + [path.resolve() for path in _paths_in(settings.model.knobs)]


def _paths_in(knob: Any) -> Iterator[Path]:
    """timm loads weights from the files that some of its knobs name."""
    if isinstance(knob, dict | list):
        for each in knob.values() if isinstance(knob, dict) else knob:
            yield from _paths_in(each)
    elif isinstance(knob, str) and os.path.isfile(knob):  # noqa: PTH113 - Path.is_file can raise
        yield Path(knob)


def _refuse_if_planted(file: Path, folder: Path) -> None:
    libraries = [
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(Path(__file__).parents[1]),
    ]
    reached = usercode.with_neighbours(file) if file.suffix == ".py" and file.is_file() else [file]
    if inside := [each for each in reached if each.resolve().is_relative_to(folder.resolve())]:
        cause = f"{inside[0]}, which lies inside the study folder"
    elif file != file.resolve():  # a search records only resolved paths
        cause = f"{file}, which is a relative path or a link"
    elif any(file.is_relative_to(Path(library).resolve()) for library in libraries):
        # As a model, a library's function would be called with arguments of the ledger's choosing.
        cause = f"{file}, which belongs to an installed library"
    else:
        return
    raise UserError(
        f"the ledger of {folder} asks to load {cause}. A study folder may come from anyone, so this is refused. "
        "If you trust the file, give a study file that names it with --study FILE."
    )


def _require_same(recorded: dict[str, Any], now: dict[str, Any]) -> None:
    """Settings that a later version added are no difference."""
    same = {part: {key: now[part].get(key) for key in recorded[part]} for part in ("model", "training")}
    same |= {key: now[key] for key in ("plugins", "data")}
    if changes := list(differences({key: recorded[key] for key in same}, same)):
        raise UserError("; ".join(changes))
