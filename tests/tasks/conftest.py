from tests.data.conftest import cache, clothes, contents, load, pets, write  # noqa: F401
