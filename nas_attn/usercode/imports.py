"""Which of the user's files a file imports, found without running any."""

import ast
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path

from nas_attn.errors import UserError


def with_neighbours(path: Path, whole_package: bool = True) -> list[Path]:
    """The file, and those that it imports, directly or not, from its folder and below, and from its package."""
    root = package_root(path) if whole_package else None
    found = [path]
    if root:
        found = list(dict.fromkeys([path, *_files(root, ".".join(path.parent.relative_to(root).parts))]))
    for file in found:
        for level, name in _imports(file):
            for folder in [file.parents[level - 1]] if level else filter(None, (root, path.parent)):
                found += [each for each in _files(folder, name) if each not in found]
    return found


def package_root(path: Path) -> Path | None:
    """The folder that Python would have to import the file from, unless the files beside it are all that it needs."""
    depth = max((level for level, _ in _imports(path)), default=0)
    wanted = [
        name
        for file in with_neighbours(path, whole_package=False)
        for level, name in _imports(file)
        if not (level or any(_files(path.parent, name)) or is_library(name))
    ]
    for folder in path.parents[1:]:
        packages = path.parent.relative_to(folder).parts
        is_regular = all(_is_package(folder.joinpath(*packages[: end + 1])) for end in range(len(packages)))
        # A package without __init__.py is known by being imported under its folder's name.
        names = [name for name in wanted if is_regular or name.partition(".")[0] == packages[0]]
        if any(any(_files(folder, name)) for name in names) and len(packages) >= depth:
            return folder
    return next((folder for folder in path.parents[depth:] if not _is_package(folder)), None) if depth else None


def is_library(module: str) -> bool:
    """Whether the name belongs to Python or to an installed package, which a file of the user's never hides."""
    top = module.partition(".")[0]
    places = [place for place in sys.path if _holds_libraries(place)]
    return (
        top == "nas_attn"
        or top in sys.stdlib_module_names
        or bool(getattr(PathFinder.find_spec(top, places), "origin", None))
    )


def _holds_libraries(place: str) -> bool:
    return Path(place).name in ("site-packages", "dist-packages") or any(Path(place).glob("*.dist-info"))


def parse(path: Path) -> ast.Module:
    try:
        return _parsed(path.read_bytes())
    except (OSError, SyntaxError) as error:
        raise UserError(f"{path} could not be read: {error}") from error


_parsed = lru_cache(maxsize=256)(ast.parse)


def _imports(file: Path) -> Sequence[tuple[int, str]]:
    """The number of leading dots, and the dotted name, of all that it imports."""
    return _imported(parse(file))


@lru_cache(maxsize=256)
def _imported(tree: ast.Module) -> list[tuple[int, str]]:
    return [
        (getattr(node, "level", 0), f"{getattr(node, 'module', None) or ''}.{name.name}".strip("."))
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in node.names
    ]


def _files(folder: Path, name: str) -> Iterator[Path]:
    """Those that importing the name from the folder runs."""
    for part in name.split("."):
        if part == "nas_attn":
            break
        folder /= part
        yield from (each for each in (folder.with_suffix(".py"), folder / "__init__.py") if each.is_file())


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()
