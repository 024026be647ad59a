"""Reading YAML and JSON as people write it."""

import re
from pathlib import Path
from typing import Any

import yaml

from nas_attn import usercode
from nas_attn.errors import UserError
from nas_attn.section import as_list, as_number

MOST_BYTES = 2**20
MOST_VALUES = 100_000
DEEPEST = 20
_DATA_TEXT = re.compile(r"source|root|\w+[-_]column")


class _Loader(yaml.SafeLoader):
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > DEEPEST:
            raise yaml.YAMLError(f"it nests deeper than {DEEPEST} levels")
        node: Any = super().compose_node(parent, index)
        self.depth -= 1
        if not hasattr(node, "size"):
            if node.end_mark is None:
                raise yaml.YAMLError("a value contains itself")
            items = [] if isinstance(node, yaml.ScalarNode) else node.value
            # Aliases can make a short file stand for billions of values.
            node.size = 1 + sum(part.size for item in items for part in (item if isinstance(item, tuple) else [item]))
            if node.size > MOST_VALUES:
                raise yaml.YAMLError(f"it holds more than {MOST_VALUES:,} values")
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1}: the key {key.value!r} is given twice")
            seen.add(str(key.value))
        return node

    def compose_document(self) -> Any:
        document = super().compose_document()
        for key, value in _entries(document):
            named = [inner for name, inner in _entries(value) if key == "data" and _DATA_TEXT.fullmatch(name)]
            # 2024.10, 007 and `no` are names as they stand.
            for node in [value] * (key in ("name", "data")) + named:
                if isinstance(node, yaml.ScalarNode) and node.tag.endswith((":int", ":float", ":bool")):
                    node.tag = "tag:yaml.org,2002:str"
        return document

    def construct_yaml_int(self, node: Any) -> int:
        text = node.value.replace("_", "")
        return int(text) if text.lstrip("+-").isdecimal() else super().construct_yaml_int(node)


def _entries(node: Any) -> list[tuple[str, Any]]:
    return [(str(key.value).lower(), value) for key, value in node.value] if isinstance(node, yaml.MappingNode) else []


# YAML 1.1 reads 010 as eight, 08 and 1e-3 as text, and 1:30 as ninety.
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_yaml_int)
_Loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"^[-+]?\d+$"), "-+0")
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")
_Loader.yaml_implicit_resolvers = {
    first: [("tag:yaml.org,2002:str", re.compile(r"^\d+(:\d+)+$|^\d{4}-\d\d-\d\d")), *resolvers]
    for first, resolvers in _Loader.yaml_implicit_resolvers.items()
}


def parse(text: str | bytes, origin: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            problem = f"line {error.problem_mark.line + 1}: {error.problem}"
            hints = {"'\\t'": "indent with spaces, not tabs", "escape": "put a Windows path in 'single quotes'"}
            problem += "".join(f"; {hint}" for sign, hint in hints.items() if sign in problem)
        else:
            problem = (
                "it is not UTF-8 text; save it as UTF-8" if isinstance(error, yaml.reader.ReaderError) else str(error)
            )
        raise UserError(f"{origin} cannot be read: {problem}") from error


def unquote_knobs(study: dict[str, Any]) -> None:
    """Make numbers of the backbone's quoted knobs. A user's own function may want text, so its signature decides."""
    model = study.get("model")
    if not isinstance(model, dict) or not isinstance(model.get("name"), str) or usercode.is_reference(model["name"]):
        return
    owners = [each for each in (study.get("space"), *as_list(study.get("candidates"))) if isinstance(each, dict)]
    backbones = [knobs for owner in owners for key, knobs in owner.items() if str(key).lower() == "backbone"]
    for knobs in model, *backbones:
        if isinstance(knobs, dict):
            knobs |= {key: as_number(value) for key, value in knobs.items()}


def read_mapping(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"{path} is not a file")
    if path.stat().st_size > MOST_BYTES:
        raise UserError(f"{path} is larger than {MOST_BYTES // 2**20} MB, which no settings file needs")
    content = path.read_bytes()
    # JSON may be indented with tabs, which YAML forbids.
    mapping = parse(content.replace(b"\t", b" ") if path.suffix.lower() == ".json" else content, path)
    if not isinstance(mapping, dict):
        raise UserError(f"{path} must hold keys and values, as in `model: resnet8`")
    return mapping
