"""Everything a worker needs, brought to its node without a shared file system."""

import hashlib
import os
import platform
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import ray
from filelock import FileLock

from nas_attn import usercode
from nas_attn.data.cache import area
from nas_attn.data.dataset import Dataset
from nas_attn.errors import StudyError
from nas_attn.models.site import Site
from nas_attn.study.folder import FolderStore, Store
from nas_attn.study.identity import mismatch, user_files, versions, with_files
from nas_attn.study.settings import Settings

if TYPE_CHECKING:
    from nas_attn.runners.worker import Worker

_CHUNK_BYTES = 64 * 2**20


class FolderServer(FolderStore):
    """Runs as an actor on the driver's node, where the study folder and the prepared data are."""

    def __init__(self, folder: Path, data: Path) -> None:
        super().__init__(folder)
        self._data = data

    def data_files(self) -> dict[str, int]:
        return {file.name: file.stat().st_size for file in self._data.iterdir()}

    def data_chunk(self, name: str, offset: int) -> bytes:
        with (self._data / name).open("rb") as file:
            file.seek(offset)
            return file.read(_CHUNK_BYTES)


@dataclass(frozen=True)
class RemoteStore:
    server: Any

    def put(self, name: str, content: bytes) -> None:
        _answer(self.server.put.remote(name, content))

    def get(self, name: str) -> bytes | None:
        return _answer(self.server.get.remote(name))

    def fetch_data(self, folder: Path) -> None:
        with FileLock(area("leases") / f"{folder.name}.lock"):
            if not folder.exists():
                partial = area("incoming") / folder.name
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                for name, size in _answer(self.server.data_files.remote()).items():
                    with (partial / name).open("wb") as file:
                        for offset in range(0, size, _CHUNK_BYTES):
                            file.write(_answer(self.server.data_chunk.remote(name, offset)))
                partial.rename(folder)


@dataclass(frozen=True)
class Shipment:
    settings: Settings
    files: dict[Path, bytes]
    """The user's files as they were when the search began."""
    objects: dict[str, bytes]
    sites: dict[str, list[Site]]
    data: Path
    store: Store
    versions: dict[str, str]
    directory: Path
    """The driver's working directory."""

    @classmethod
    def pack(cls, worker: "Worker", store: Store) -> Self:
        from nas_attn.study.objects import copies

        settings, sites, data = worker.settings, worker.factory.recorded_sites, worker.data.dataset.folder
        files = {file: file.read_bytes() for file in user_files(settings)}
        return cls(settings, files, copies(settings), sites, data, store, versions(), Path.cwd())

    def unpack(self) -> "Worker":
        """On a worker. A worker without a GPU of its own still sees them all, so the reservation picks the device."""
        # Torch is imported only now, so that an actor counts as started within a moment.
        from nas_attn.runners.local import unusable_gpu
        from nas_attn.runners.worker import Worker
        from nas_attn.study.objects import revive
        from nas_attn.training.device import gpu_problem

        if problem := mismatch(self.versions, versions()):
            raise StudyError(f"a node that joined later has {problem}")
        with suppress(OSError):  # without a shared file system, the node may not have it
            os.chdir(self.directory)
        data = self.data
        if isinstance(self.store, RemoteStore):
            self.store.fetch_data(data := area("datasets") / data.name)
        settings = self._with_local_files()
        usercode.pin(user_files(settings))
        revive(self.objects)
        # A training.function may leave its GPU to another library or process.
        problem = gpu_problem() if ray.get_gpu_ids() else None
        if problem and not settings.training.function:
            raise StudyError(unusable_gpu(f"node {platform.node()}", problem))
        worker = Worker(settings, Dataset.open(data), "cuda" if ray.get_gpu_ids() and not problem else "cpu")
        worker.factory.recorded_sites = self.sites
        return worker

    def _with_local_files(self) -> Settings:
        if all(file.is_file() and file.read_bytes() == content for file, content in self.files.items()):
            return self.settings  # in place, where they can reach whatever else lies beside them
        digest = hashlib.sha256(b"".join(bytes(file) + content for file, content in self.files.items()))
        root = area("code") / digest.hexdigest()[:16]

        def local(file: Path) -> Path:
            return root / file.relative_to(file.anchor)

        with FileLock(root.with_suffix(".lock")):
            for file, content in self.files.items():
                if not local(file).exists():
                    local(file).parent.mkdir(parents=True, exist_ok=True)
                    FolderStore(local(file).parent).put(file.name, content)
        return Settings.model_validate(with_files(self.settings, local))


def _answer(call: Any) -> Any:
    try:
        return ray.get(call)
    except ray.exceptions.RayError as error:
        raise StudyError(str(getattr(error, "cause", error))) from error
