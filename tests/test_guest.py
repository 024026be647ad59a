"""Calls from Python, in a process of their own, so that nothing is imported beforehand."""

import json
import os
import subprocess
import sys

FILES = {
    "beside.py": "import os, random, numpy, torch\nWIDTH = 8\n",
    "own.py": """
from beside import *
from torch import nn

os.environ["SET_BY_THE_MODEL"] = "1"

def build(channels, classes):
    random.seed(1), numpy.random.seed(1), torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    layers = nn.Conv2d(channels, WIDTH, 3, 2), nn.ReLU(), nn.Conv2d(WIDTH, WIDTH, 3, 2), nn.ReLU()
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4 * WIDTH, classes))
""",
}
CALLER = """
import json, os, random, sys, numpy, torch, nas_attn

def state():
    own = [name for name, module in sys.modules.items() if "/code/" in str(vars(module).get("__file__"))]
    flags = torch.get_num_threads(), torch.backends.cudnn.benchmark, torch.is_grad_enabled()
    draws = random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    return dict(own=own, flags=flags, draws=draws, environment=dict(os.environ), path=list(sys.path))

torch.set_num_threads(2)
study = json.loads(sys.argv[1])
calls = [
    (nas_attn.plan, study),
    (nas_attn.search, study, "local"),
    (nas_attn.search, study, "ray", {"cluster.runner": "ray", "cluster.concurrency": 1}),
    (nas_attn.search, study, "ray", {"cluster.runner": "ray", "cluster.concurrency": 1, "search.trials": 1}),
    (nas_attn.train, study, None, "trained"),
    (nas_attn.write_export, "local", "export"),
]
before = state()
for function, *arguments in calls:
    function(*arguments, progress=False)
    changed = [name for name, value in state().items() if value != before[name]]
    assert not changed, (function, changed)
try:
    nas_attn.search(study, "refused", {"space.where.stages": [9]})
except nas_attn.UserError:
    print(state() == before, len(nas_attn.open_study("ray").runs()))
"""


def test_a_call_leaves_the_process_as_it_found_it(tiny, tmp_path):
    (tmp_path / "code").mkdir()
    for name, source in FILES.items():
        (tmp_path / "code" / name).write_text(source)
    tiny |= {"model": "code/own.py:build", "space": {"attention": ["none", "se"]}, "search": {"trials": 0}}
    tiny["confirm"] = {"seeds": 0}
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-c", CALLER, json.dumps(tiny)]
    assert subprocess.check_output(command, cwd=tmp_path, env=environment | {"HOME": str(tmp_path)}) == b"True 2\n"


def test_search_is_a_function_whichever_is_imported_first():
    code = "from nas_attn.search.sampler import FrontSampler; import nas_attn; print(type(nas_attn.search).__name__)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"function\n"
