import os
from pathlib import Path

import pytest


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
