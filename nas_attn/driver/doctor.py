"""Checking that searches will work on this machine or on a cluster."""

import platform
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from nas_attn.driver.commands import search
from nas_attn.driver.examination import TINY_STUDY, Finding, examine
from nas_attn.errors import StudyError, UserError
from nas_attn.guest import as_guest
from nas_attn.runners.local import cluster_address
from nas_attn.scratch import scratch_folder
from nas_attn.study.identity import mismatch, versions
from nas_attn.study.settings import ClusterSettings

_PATIENCE_SECONDS = 120


@as_guest()
def doctor(address: str | None, show: Callable[[str], object]) -> bool:
    """Show each finding as it comes, and return whether searches will work."""
    failures = 0
    for line in _lines(cluster_address(ClusterSettings(address=address))):
        show(str(line))
        failures += isinstance(line, Finding) and line.status == "FAILED"
    show(
        f"Searches will not work until {'this is' if failures == 1 else 'these are'} fixed."
        if failures
        else "Searches will work."
    )
    return not failures


def _lines(address: str | None) -> Iterator[str | Finding]:
    try:
        with ExitStack() as stack:
            if address:
                from nas_attn.runners.connecting import joined_ray  # importing Ray takes seconds

                yield f"The cluster at {address}"
                stack.enter_context(joined_ray(address))
                yield from _nodes()
            else:
                yield f"This machine, {platform.node()}"
                yield from examine().findings
            yield "A tiny search"
            yield _tiny_search()
    except (UserError, StudyError, OSError) as error:
        yield Finding("FAILED", str(error))


def _nodes() -> Iterator[str | Finding]:
    from nas_attn.runners.cluster import on_each_node

    for name, found in on_each_node(examine, _PATIENCE_SECONDS, _trains, with_gpus=True):
        yield f"Node {name}"
        if isinstance(found, StudyError):
            yield Finding("FAILED", f"It {found}.")
            continue
        yield from found.findings
        if problem := mismatch(versions(), found.versions):
            yield Finding("FAILED", f"It has {problem}.")


def _trains(node: dict) -> bool:
    return bool(node["Resources"].get("CPU"))


def _tiny_search() -> Finding:
    start = time.monotonic()
    with scratch_folder(tempfile.gettempdir(), "nas-attn-") as folder:
        runs = search(TINY_STUDY, folder / "study", {"cluster.patience": _PATIENCE_SECONDS}, progress=False).runs()
    if len(failed := runs[runs["status"] != "complete"]):
        return Finding("FAILED", f"{len(failed)} of its runs failed ({failed['error'].iloc[0]}). Please report this.")
    devices = ", ".join(runs["device"].unique())
    return Finding("ok", f"{len(runs)} runs completed under Ray in {time.monotonic() - start:.0f} s, on {devices}")
