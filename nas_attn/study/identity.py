"""What makes a study's runs comparable, and the user's files that they depend on."""

import ast
import hashlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from nas_attn import usercode
from nas_attn.errors import UserError
from nas_attn.study.settings import Settings
from nas_attn.training.recipe import CODE_KEYS


def with_files(settings: Settings, replace: Callable[[Path], object]) -> dict[str, Any]:
    """The settings as data, with the path of each file that training reads replaced."""
    data = settings.model_dump(mode="json")
    for section, key in [("model", "name"), *(("training", key) for key in CODE_KEYS)]:
        if usercode.is_reference(data[section][key]):
            file, name = usercode.split_reference(data[section][key])
            data[section][key] = f"{replace(file)}:{name}"
    if settings.model.checkpoint:
        data["model"]["checkpoint"] = str(replace(settings.model.checkpoint))
    data["plugins"] = [str(replace(plugin)) for plugin in settings.plugins]
    return data


def user_files(settings: Settings) -> list[Path]:
    named: list[Path] = []
    with_files(settings, named.append)
    return list(dict.fromkeys(file for path in named for file in _files_behind(path)))


def identity(settings: Settings, fingerprint: str) -> dict[str, Any]:
    """Files count by their content, so a study may move, and a comment may change."""
    data = with_files(settings, _digest)
    del data["training"]["compile"]
    kept = {key: data[key] for key in ("task", "model", "plugins", "training", "latency", "space")}
    # Points are positions in the space's lists, so their order matters too.
    kept["space"]["order"] = [[name, *knobs] for name, knobs in settings.space.attention.items()]
    kept["space"]["order"].append(list(settings.space.backbone))
    return json.loads(json.dumps(kept | {"data": f"images and labels with the fingerprint {fingerprint[:12]}"}))


def differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield f"{key} was {_shown(old)} and is now {_shown(new)}"


def _shown(value: Any) -> str:
    return "not set" if value is None else str(value)


def _files_behind(path: Path) -> list[Path]:
    if not path.is_file():
        raise UserError(f"{path} does not exist")
    return usercode.with_neighbours(path) if path.suffix == ".py" else [path]


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    for file in _files_behind(path):
        digest.update(ast.unparse(usercode.parse(file)).encode() if file.suffix == ".py" else file.read_bytes())
    return f"a file with the content {digest.hexdigest()[:12]}"
