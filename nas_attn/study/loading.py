"""From a study file and overrides to validated settings with absolute paths."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from nas_attn import usercode
from nas_attn.errors import UserError, unknown
from nas_attn.section import as_list, explain
from nas_attn.study.identity import continued, with_defaults
from nas_attn.study.objects import is_data, refer_to_objects
from nas_attn.study.settings import Settings
from nas_attn.study.yaml_reader import parse, read_mapping, unquote_knobs
from nas_attn.tasks import library_of, named_datasets
from nas_attn.training.recipe import CODE_KEYS

StudySource = str | Path | Mapping[str, Any]
DEFAULT_SPACE = "standard"
_SHORTHANDS = {"model": "name", "data": "source"}
_IS_OBJECT: dict[str, Callable[[Any], bool]] = {"model": callable, "data": is_data}
_PACKAGE = Path(__file__).parents[1]


def load_settings(
    study: StudySource, overrides: Mapping[str, Any] | None = None, recorded: Settings | None = None
) -> Settings:
    """`study` is a file, a shipped name or the file's content. `overrides` maps dotted keys to values.

    `recorded` are the settings of the study that it continues.
    """
    if isinstance(study, Mapping):
        raw, name, base = _copied(study), "study", Path.cwd()
    else:
        file = _find(str(study), "studies", Path.cwd())
        raw, name, base = read_mapping(file), file.stem, file.parent
    try:
        raw = _lowered(raw)
        task, library = library_of(_model_name(raw, overrides or {})) or (None, None)
        usual = library.space if library else DEFAULT_SPACE
        space = raw.get("space") or (recorded.space.model_dump(mode="json") if recorded else usual)
        raw = {"name": name, "task": task} | raw | {"space": space}
        _anchor(raw, base)
        for key, value in (overrides or {}).items():
            _override(raw, key, value)
            _anchor(raw, Path.cwd())
        unquote_knobs(raw)
        settings = Settings.model_validate(raw)
        if recorded:
            return continued(settings, recorded)
        return with_defaults(settings, library.defaults(settings.model, settings.training)) if library else settings
    except ValidationError as error:
        raise UserError(f"{describe(study)}: {explain(error)}") from error
    except UserError as error:
        raise UserError(f"{describe(study)}: {error}") from error


def describe(study: StudySource) -> str:
    return "the study" if isinstance(study, Mapping) else str(study)


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise UserError(f"--set {assignment}: write it as key.path=value, for example search.trials=50")
        overrides[key.strip()] = parse(value, f"--set {key}")
    return overrides


def _model_name(raw: Mapping[str, Any], overrides: Mapping[str, Any]) -> Any:
    model = next((each for key, each in overrides.items() if key.lower() in ("model", "model.name")), raw.get("model"))
    return _lowered(model, ["name"]).get("name") if isinstance(model, Mapping) else model


def _copied(content: Any) -> Any:
    """The dicts and lists, but not the objects in them."""
    if isinstance(content, Mapping):
        return {key: _copied(each) for key, each in content.items()}
    return type(content)(map(_copied, content)) if type(content) in (list, tuple) else content


def _find(name: str, kind: Literal["studies", "search_spaces"], base: Path) -> Path:
    path, names = _absolute(name, base), shipped(kind)
    if path.is_file():
        return path
    if name.lower() in names:
        return names[name.lower()]
    what = "study" if kind == "studies" else "space"
    raise UserError(f"{path} is not a file, and: {unknown(f'shipped {what}', name, names)}")


def _absolute(path: Any, base: Path) -> Path:
    # Studies typed on Windows separate folders with backslashes.
    return (base / Path(str(path).replace("\\", "/")).expanduser()).resolve()


def _lowered(mapping: Mapping[Any, Any], only: Iterable[str] | None = None) -> dict[Any, Any]:
    lowered = {str(key).lower() if only is None or str(key).lower() in only else key: v for key, v in mapping.items()}
    if len(lowered) < len(mapping):
        raise UserError(f"a key is given twice, in different letter case, among {', '.join(map(str, mapping))}")
    return lowered


def _anchor(raw: dict[str, Any], base: Path) -> None:
    """Make relative paths absolute, refer to objects, and read the files of the space and the candidates."""

    def code_or_name(text: str) -> str:
        if not usercode.is_file(text):
            return text
        file, name = usercode.split_reference(text)
        return f"{_absolute(file, base)}:{name}"

    def model(text: str) -> str:
        if library_of(text):
            prefix, _, member = (part.strip() for part in text.partition(":"))
            is_file = _absolute(member, base).is_file() or {"/", "\\"}.intersection(member)
            return f"{prefix.lower()}:{_absolute(member, base) if is_file else member.lower()}"
        if text.lower().endswith((".yaml", ".yml", ".pt")):
            raise UserError(
                f"model.name: write ultralytics:{text} for a model of Ultralytics; other weights go in model.checkpoint"
            )
        return code_or_name(text) if usercode.is_reference(text) else text.lower()

    def source(text: str) -> str:
        if usercode.is_reference(text):
            return code_or_name(text)
        if text.lower() in named_datasets():
            return text.lower()
        if not _absolute(text, base).exists():
            hint = unknown("data set", text, named_datasets())
            raise UserError(f"data.source: {_absolute(text, base)} does not exist, and: {hint}")
        return path(text)

    def path(text: str) -> str:
        return str(text if usercode.is_object(text) else _absolute(text, base))

    rules = {
        "model": {"name": model, "checkpoint": path},
        "data": {"source": source, "root": path},
        "training": dict.fromkeys(CODE_KEYS, code_or_name),
    }
    for section, keys in rules.items():
        given = raw.get(section)
        if section in _SHORTHANDS and (isinstance(given, str | Path) or _IS_OBJECT[section](given)):
            raw[section] = {_SHORTHANDS[section]: given}
        if isinstance(raw.get(section), dict):
            raw[section] = _lowered(raw[section], keys)
    refer_to_objects(raw)
    for section, keys in rules.items():
        if isinstance(values := raw.get(section), dict):
            values |= {key: rule(str(values[key])) for key, rule in keys.items() if values.get(key) is not None}
    if isinstance(raw.get("space"), str | Path):
        raw["space"] = read_mapping(_find(str(raw["space"]), "search_spaces", base))
    if raw.get("plugins"):
        raw["plugins"] = [path(plugin) for plugin in as_list(raw["plugins"])]
    if raw.get("candidates"):
        raw["candidates"] = [
            each if isinstance(each, dict) else read_mapping(_absolute(each, base))
            for each in as_list(raw["candidates"])
        ]


def _override(raw: dict[str, Any], dotted: str, value: Any) -> None:
    section = raw
    *parents, last = dotted.split(".")
    for part in parents:
        part = _as_spelt_in(section, part)
        if section.get(part) is None:
            section[part] = {}
        elif not isinstance(section[part], dict):
            raise UserError(f"--set {dotted}: {part} is {section[part]!r}, which has no keys; set it as a whole")
        section = section[part]
    section[_as_spelt_in(section, last)] = _copied(value)


def _as_spelt_in(section: dict[str, Any], key: str) -> str:
    return next((each for each in section if str(each).lower() == key.lower()), key.lower())


def shipped(kind: Literal["studies", "search_spaces"]) -> dict[str, Path]:
    # A wheel holds them inside the package, a checkout beside it.
    root = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent
    return {file.stem: file for file in sorted((root / kind).glob("*.yaml"))}


def summary(file: Path) -> str:
    """The comment in the file's first line."""
    return file.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
