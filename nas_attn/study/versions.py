"""The versions of the libraries that a run's result depends on."""

import platform
from importlib.metadata import PackageNotFoundError, version

_LIBRARIES = ("nas-attn", "torch", "torchvision", "timm", "numpy", "optuna", "ray", "scikit-learn")
_MUST_MATCH = ("nas-attn", "torch", "torchvision")


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for library in _LIBRARIES:
        try:
            found[library] = version(library)
        except PackageNotFoundError:
            continue
    return found


def mismatch(driver: dict[str, str], node: dict[str, str]) -> str | None:
    """A build's tag may differ: a head node without a GPU often has torch's CPU build."""
    for library in _MUST_MATCH:
        here, there = (each.get(library, "missing").partition("+")[0] for each in (driver, node))
        if here != there:
            return f"{library} {there} where the driver has {here}; install the same versions on every node"
    return None
