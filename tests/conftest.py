import os
from pathlib import Path

import pytest

# Tests run side by side, and threads crawl when they outnumber the cores.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def shared():
    """The folder of reference outputs and real data that is kept outside the repository."""
    folder = os.environ.get("NAS_ATTN_TEST_DATA")
    if not folder:
        pytest.skip("NAS_ATTN_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NAS_ATTN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def tiny():
    """A real study whose runs take a tenth of a second."""
    return {
        "model": {"name": "resnet8", "width": 0.5, "stem_stride": 2},
        "data": {"source": "fashion-mnist-sample", "image_size": 14, "max_train": 256, "max_val": 100, "max_test": 100},
        "space": {"attention": {"none": {}, "se": {"reduction": [4]}, "eca": {}}, "where": {"position": ["pre_add"]}},
        "training": {"epochs": 2, "batch_size": 64, "learning_rate": 0.02},
        "search": {"trials": 3},
        "confirm": {"seeds": 2, "finalists": 1},
        "cluster": {"runner": "local", "cpus_per_trial": 1},
    }


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("cuda"):
            import torch

            item.add_marker(pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))
