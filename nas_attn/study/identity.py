"""What makes a study's runs comparable: its settings, the user's files and the libraries' versions."""

import ast
import hashlib
import json
import os
import platform
from collections.abc import Callable, Iterator
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from nas_attn import usercode
from nas_attn.errors import UserError
from nas_attn.models.settings import knobs_key
from nas_attn.models.site import Site
from nas_attn.study.records import History, StudyRecord
from nas_attn.study.settings import Settings
from nas_attn.tasks import model_file
from nas_attn.training.recipe import CODE_KEYS

_CARRIED_OVER = {"task", "model", "data", "objectives", "latency", "training", "search", "confirm"}
_LIBRARIES = ("nas-attn", "torch", "torchvision", "timm", "ultralytics", "numpy", "optuna", "ray", "scikit-learn")
_OTHER_CODE = "code"
_MUST_MATCH = ("nas-attn", "torch", "torchvision")


def with_files(settings: Settings, replace: Callable[[Path], object]) -> dict[str, Any]:
    """The settings as data, with the path of each file that training reads replaced."""
    data = settings.model_dump(mode="json")
    for section, key in [("model", "name"), *(("training", key) for key in CODE_KEYS)]:
        if usercode.is_file(data[section][key]):
            file, name = usercode.split_reference(data[section][key])
            data[section][key] = f"{replace(file)}:{name}"
    if named := model_file(settings.model.name):
        data["model"]["name"] = f"{named[0]}{replace(named[1])}"
    if settings.model.checkpoint:
        data["model"]["checkpoint"] = str(replace(settings.model.checkpoint))
    data["plugins"] = [str(each if usercode.is_object(each) else replace(each)) for each in settings.plugins]
    return data


def user_files(settings: Settings) -> list[Path]:
    named: list[Path] = []
    with_files(settings, named.append)
    return list(dict.fromkeys(file for path in named for file in _files_behind(path)))


def identity(settings: Settings, fingerprint: str) -> dict[str, Any]:
    """Files count by their content, so a study may move, and a comment may change."""
    kept = _comparable(with_files(settings, _digest))
    kept["plugins"] = [each for each in kept["plugins"] if not usercode.is_object(each)]
    kept[_OTHER_CODE] = dict(_other_code(settings))
    # Points are positions in the space's lists, so their order matters too.
    kept["space"]["order"] = [[name, *knobs] for name, knobs in settings.space.attention.items()]
    kept["space"]["order"].append(list(settings.space.backbone))
    return json.loads(json.dumps(kept | {"data": f"images and labels with the fingerprint {fingerprint[:12]}"}))


def _other_code(settings: Settings) -> Iterator[tuple[str, str]]:
    """Attention types that were given from Python, and the parts of a package outside a named file's folder."""
    yield from ((usercode.object_name(each), str(each)) for each in settings.plugins if usercode.is_object(each))
    named: list[Path] = []
    with_files(settings, named.append)
    near = {file for path in named for file in _files_behind(path, whole_package=False)}
    if further := [file for file in user_files(settings) if file not in near]:
        yield "packages", f"files with the content {_content(further)}"


def changes(record: StudyRecord, now: dict[str, Any]) -> list[str]:
    """How an identity differs from the recorded one, in the parts that it has.

    A key that was added since counts with its declared default, which is how the study ran without it.
    """
    recorded = overlaid(_comparable(record.settings.model_dump(mode="json")), record.identity)
    # A type comes and goes with the candidates that use it.
    if _OTHER_CODE in now:
        known = recorded.get(_OTHER_CODE, {})
        recorded[_OTHER_CODE] = {name: known.get(name, each) for name, each in now[_OTHER_CODE].items()}
    return list(differences({key: recorded.get(key) for key in now}, now))


def recorded_sites(history: History) -> dict[str, list[Site]]:
    """For `Factory.recorded_sites`."""
    return {knobs_key(record.knobs): record.sites for record in history.backbones.values()}


def _comparable(data: dict[str, Any]) -> dict[str, Any]:
    del data["training"]["compile"]
    return {key: data[key] for key in ("task", "model", "plugins", "training", "latency", "space")}


def overlaid(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    nested = {key for key in above if isinstance(above[key], dict) and isinstance(below.get(key), dict)}
    return below | above | {key: overlaid(below[key], above[key]) for key in nested}


def continued(settings: Settings, recorded: Settings) -> Settings:
    """`settings`, in which each key that the file leaves out has the value that the study recorded.

    Limits, extra networks and the cluster are wishes of one sitting. And a ledger may be a stranger's, so it names no
    file to load.
    """
    kept = recorded.model_dump(mode="json", include=_CARRIED_OVER)
    del kept["search"]["time"], kept["data"]["root"], kept["model"]["checkpoint"]
    for name in ("model", "training"):
        kept[name] = {
            key: value
            for key, value in kept[name].items()
            if not usercode.is_reference(value) and not any(files_named_by(value))
        }
    given = settings.model_dump(mode="json", exclude_unset=True)
    if given.get("training", {}).get("augment") == {}:  # `augment: true`
        del kept["training"]["augment"]
    if "classes" in given["data"]:  # a class that it leaves out is dropped
        del kept["data"]["classes"]
    return Settings.model_validate(overlaid(kept, given))


def with_defaults(settings: Settings, defaults: dict[str, Any]) -> Settings:
    """`settings`, with these values for the keys that the file leaves out."""
    if settings.training.freeze:  # which has its own default: no augmentation
        defaults.get("training", {}).pop("augment", None)
    return Settings.model_validate(overlaid(defaults, settings.model_dump(mode="json", exclude_unset=True)))


def differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield f"{key} was {'not set' if old is None else old} and is now {'not set' if new is None else new}"


def _files_behind(path: Path, whole_package: bool = True) -> list[Path]:
    if not path.is_file():
        raise UserError(f"{path} does not exist")
    return usercode.with_neighbours(path, whole_package) if path.suffix == ".py" else [path]


def _digest(path: Path) -> str:
    return f"a file with the content {_content(_files_behind(path, whole_package=False))}"


def _content(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(ast.unparse(usercode.parse(file)).encode() if file.suffix == ".py" else file.read_bytes())
    return digest.hexdigest()[:12]


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for library in _LIBRARIES:
        try:
            found[library] = version(library)
        except PackageNotFoundError:
            continue
    return found


def mismatch(driver: dict[str, str], node: dict[str, str]) -> str | None:
    """A build's tag may differ: a head node without a GPU often has torch's CPU build."""
    for library in _MUST_MATCH:
        here, there = (each.get(library, "missing").partition("+")[0] for each in (driver, node))
        if here != there:
            return f"{library} {there} where the driver has {here}; install the same versions on every node"
    return None


def files_named_by(knob: Any) -> Iterator[Path]:
    """timm loads weights from the files that some of its knobs name."""
    if isinstance(knob, dict | list):
        for each in knob.values() if isinstance(knob, dict) else knob:
            yield from files_named_by(each)
    elif isinstance(knob, str) and os.path.isfile(knob):  # noqa: PTH113 - Path.is_file can raise
        yield Path(knob)
