"""Starting a private Ray, or joining a cluster."""

import logging
import os
import secrets
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants

from nas_attn.errors import UserError
from nas_attn.scratch import scratch_folder

OLDEST_PRIVATE_RAY, NEWEST_PRIVATE_RAY = (2, 54), (2, 61)
"""Before these, a node's agent takes jobs without a token. What a later Ray contacts is not known."""
_OBJECT_STORE_BYTES = 256 * 2**20
_CONNECT_SECONDS = 10


def ray_release() -> tuple[int, int]:
    major, minor = ray.__version__.split(".")[:2]
    return int(major), int(minor)


@contextmanager
def loopback_only() -> Iterator[None]:
    """A Ray started in here listens on 127.0.0.1 and contacts nothing else."""
    with (
        patch.dict(os.environ, {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # the variable was read when Ray was imported
        # Even with the dashboard and usage statistics off, this process queries the cloud providers' metadata hosts.
        patch("ray._private.node.Node.start_api_server", lambda *args, **kwargs: None),
    ):
        yield


@contextmanager
def fresh_token() -> Iterator[None]:
    """A Ray started in here serves only this process and its children. Ray's own token file may be readable by all."""
    try:
        with patch.dict(os.environ, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32)):
            _reread_token()
            yield
    finally:
        _reread_token()


def _reread_token() -> None:
    """Ray reads its mode and token once in a process."""
    core: Any = ray._raylet
    core.Config.initialize("")
    core.AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def private_ray(cpus: int, gpus: int) -> Iterator[None]:
    _check_private_release()
    with loopback_only(), fresh_token(), ExitStack() as stack:
        # A short path, because Ray puts Unix sockets in it.
        scratch = str(stack.enter_context(scratch_folder(_short_temp_root(), "ray")))
        options: dict[str, Any] = {"num_cpus": cpus, "num_gpus": gpus, "object_store_memory": _OBJECT_STORE_BYTES}
        # Ray takes any device in /dev/vfio for a TPU, and then asks Google's metadata host about it.
        options["resources"] = {"TPU": 0}
        stack.enter_context(_connected(address="local", include_dashboard=False, _temp_dir=scratch, **options))
        yield


def _check_private_release() -> None:
    if OLDEST_PRIVATE_RAY <= ray_release() <= NEWEST_PRIVATE_RAY:
        return
    is_old = ray_release() < OLDEST_PRIVATE_RAY
    risk = "would take jobs from any user of this machine" if is_old else "is not known to stay off the network"
    oldest, newest = (f"{major}.{minor}" for major, minor in (OLDEST_PRIVATE_RAY, NEWEST_PRIVATE_RAY))
    raise UserError(
        f"Ray {ray.__version__} {risk}, so nas_attn starts only Ray {oldest} to {newest} by itself. Run "
        f"`pip install 'ray[tune]=={newest}.*'`, join a running cluster with cluster.address, "
        "or train without Ray with --set cluster.runner=local."
    )


@contextmanager
def joined_ray(address: str) -> Iterator[None]:
    if "://" in address:
        raise UserError(
            f"cluster.address: {address} is a Ray Client or dashboard address. The search must run on a node of the "
            "cluster: use `ray job submit`, or run it there with the head's host:port or `auto`."
        )
    with ExitStack() as stack:
        try:
            if address != "auto":  # Ray would keep trying for many minutes
                head = urlsplit(f"//{address}")
                socket.create_connection((head.hostname, head.port or 0), _CONNECT_SECONDS).close()
            stack.enter_context(_connected(address=address))
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise UserError(f"cluster.address: cannot join the Ray cluster at {address}: {error}") from error
        yield


@contextmanager
def _connected(**options: Any) -> Iterator[None]:
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        # Under `uv run`, Ray would upload the working directory and build a new environment for its workers.
        with patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False, create=True):
            ray.init(log_to_driver=False, logging_level=logging.CRITICAL, **options)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # Ray has put in its own
        yield
    finally:
        ray.shutdown()


def _short_temp_root() -> str:
    root = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    return root if len(root) < 25 or os.name == "nt" else "/tmp"
