"""Reading YAML and JSON as people write it."""

import re
from pathlib import Path
from typing import Any

import yaml

from nas_attn.errors import UserError

MOST_BYTES = 2**20
MOST_VALUES = 100_000
DEEPEST = 20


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


# YAML 1.1 reads 1e-3 as text and 1:30 as ninety.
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
