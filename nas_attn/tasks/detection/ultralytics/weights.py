"""Reading an Ultralytics .pt file without running anything in it, and fetching a published one."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from filelock import FileLock
from torch import Tensor

from nas_attn.data.cache import area
from nas_attn.errors import UserError
from nas_attn.models.checkpoints import attributes, unpickled
from nas_attn.tasks.detection.ultralytics import USUAL_SIDE
from nas_attn.tasks.detection.ultralytics.description import Description, checked


@dataclass(frozen=True)
class TrainedYolo:
    description: Description
    tensors: dict[str, Tensor]
    classes: list[str]
    side: int
    """Of the images that it was trained on."""

    @classmethod
    def read(cls, name: Path) -> Self:
        """A file, or the name of published weights."""
        file = name if name.is_absolute() else _published(name.name)
        if not file.is_file():
            raise UserError(f"model.name: {file} does not exist")
        try:
            content = unpickled(file)
            network = next(each for each in map(content.get, ("ema", "model")) if each is not None)
            own, tensors = attributes(network), dict(_tensors(network))
            description, names = own["yaml"], own["names"]
            classes = [str(names[number]) for number in range(len(names))]
            size = (content.get("train_args") or {}).get("imgsz") or USUAL_SIDE
            side = int(max(size) if isinstance(size, list | tuple) else size)
        except Exception as error:
            raise UserError(
                f"model.name: {file} is damaged, or was not saved by Ultralytics ({type(error).__name__}). For a bare "
                "state_dict, name the model's yaml, and give the file as model.checkpoint."
            ) from error
        if "anchors" in description:
            raise UserError(
                f"model.name: {file} has the anchor heads of the yolov5 repository, which Ultralytics lacks"
            )
        return cls(checked(description, file.name), tensors, classes, side)


def _tensors(module: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    own = attributes(module)
    for name, tensor in (own["_parameters"] | own["_buffers"]).items():
        if tensor is not None:
            yield prefix + name, tensor.detach()
    for name, child in own["_modules"].items():
        if child is not None:
            yield from _tensors(child, f"{prefix}{name}.")


def _published(name: str) -> Path:
    from ultralytics.utils import downloads

    if name not in downloads.GITHUB_ASSETS_NAMES:
        raise UserError(f"model.name: there is no file {name}, and Ultralytics publishes no weights of that name")
    file = area("downloads") / name
    with FileLock(file.with_suffix(".lock")):
        try:
            return file if file.is_file() else Path(downloads.attempt_download_asset(file))
        except Exception as error:
            raise UserError(
                f"model.name: {name} could not be downloaded ({error}); fetch it elsewhere and name the file"
            ) from error
