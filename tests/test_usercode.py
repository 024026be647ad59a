import importlib
import os
import subprocess
import sys

import pytest

import nas_attn
from nas_attn import usercode
from nas_attn.codegen.own_code import Script
from nas_attn.guest import as_guest

NET = """
from torch import nn
from blocks_of_mine import KERNEL

def build(classes):
    return nn.Sequential(nn.Conv2d(3, classes, KERNEL), nn.AdaptiveAvgPool2d(1), nn.Flatten())
"""


def write(folder, files):
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source)
        os.utime(folder / name, (0, 0))  # as if within one second, which cached bytecode misses


def kernel_of(folder):
    return nas_attn.models.create(f"{folder}/net.py:build", size=12)[0].kernel_size[0]


@as_guest()
def test_an_edit_or_a_namesake_in_another_project_is_noticed(tmp_path):
    for project, kernel in (("a", 3), ("a", 5), ("b", 7)):
        write(tmp_path / project, {"net.py": NET, "blocks_of_mine.py": f"KERNEL = {kernel}"})
        assert kernel_of(tmp_path / project) == kernel


def test_what_the_caller_imported_before_an_edit_is_not_used_but_stays_imported(tmp_path, monkeypatch):
    write(tmp_path, {"net.py": NET, "blocks_of_mine.py": "KERNEL = 3"})
    monkeypatch.syspath_prepend(tmp_path)
    imported, finders = importlib.import_module("blocks_of_mine"), list(sys.meta_path)
    write(tmp_path, {"blocks_of_mine.py": "KERNEL = 5"})
    with as_guest():
        assert kernel_of(tmp_path) == 5
    assert sys.modules.pop("blocks_of_mine") is imported
    assert sys.meta_path == finders


@pytest.mark.parametrize("is_regular", [True, False])
@pytest.mark.parametrize("line", ["from zoo.shared.parts import WIDTH", "from ..shared.parts import WIDTH"])
def test_a_file_in_a_package_runs_and_is_exported_with_what_it_imports(tmp_path, line, is_regular):
    files = {"zoo/nets/net.py": line, "zoo/shared/parts.py": "from .sizes import WIDTH", "zoo/unrelated.py": ""}
    files |= {"zoo/shared/sizes.py": "WIDTH = 8"}
    write(tmp_path / "code", files | {"zoo/__init__.py": "", "zoo/nets/__init__.py": ""} if is_regular else files)
    file, script = tmp_path / "code/zoo/nets/net.py", Script()
    with as_guest():
        assert usercode.load(f"{file}:WIDTH") == 8
    assert "zoo" not in sys.modules

    width = script.member(file, "WIDTH")
    script.write(tmp_path)
    program = f"{script.imports()}\nHERE = Path({str(tmp_path)!r})\n{script.definitions()}\nprint({width})"
    assert subprocess.check_output([sys.executable, "-S", "-c", program], cwd=tmp_path) == b"8\n"
    assert not list(tmp_path.glob("own/**/unrelated.py"))
