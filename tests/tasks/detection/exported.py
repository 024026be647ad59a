"""Running an export's model.py without nas_attn, and without the five seconds that a new process takes."""

import importlib
import sys
from contextlib import contextmanager

import pytest


@contextmanager
def imported(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setattr(sys, "dont_write_bytecode", True)
        for name in [name for name in sys.modules if name.partition(".")[0] == "nas_attn"]:
            patch.setitem(sys.modules, name, None)
        try:
            yield importlib.import_module("model")
        finally:
            for name, module in list(sys.modules.items()):
                if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
                    del sys.modules[name]


def check_in_this_process(patch):
    def through_script(folder, images):
        with imported(folder) as model:
            return model.predict(model.build(), model.normalise(images)).numpy()

    patch.setattr("nas_attn.export.checks._through_script", through_script)
