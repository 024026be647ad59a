"""The model source `ultralytics:NAME`."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor

from nas_attn.codegen.own_code import Script
from nas_attn.codegen.slicing import call
from nas_attn.errors import UserError, counted, unknown
from nas_attn.models.fitting import Shape
from nas_attn.models.sources import Arguments, ModelSource
from nas_attn.tasks.detection.readers.merging import comparable
from nas_attn.tasks.detection.ultralytics import PREFIX, has_weights
from nas_attn.tasks.detection.ultralytics.description import Description, at_scale, read_description, scale_knobs
from nas_attn.tasks.detection.ultralytics.network import build_yolo, class_layers
from nas_attn.tasks.detection.ultralytics.offline import import_offline
from nas_attn.tasks.detection.ultralytics.weights import TrainedYolo


class Ultralytics(ModelSource):
    prefix, has_fixed_normalisation = PREFIX, True
    example: ClassVar = {f"{PREFIX}NAME": "a detector's yaml or .pt file, such as ultralytics:yolo11n.yaml"}

    def __init__(self, name: str) -> None:
        super().__init__(name)
        try:
            import_offline()
        except ImportError as error:
            raise UserError(f"{name} needs the ultralytics package: pip install ultralytics ({error})") from error

    @cached_property
    def trained(self) -> TrainedYolo | None:
        return TrainedYolo.read(Path(self.member)) if has_weights(self.name) else None

    @cached_property
    def _description(self) -> Description:
        if self.trained:
            return self.trained.description
        file = Path(self.member)
        return read_description(file if file.suffix else file.with_suffix(".yaml"))

    def knob_defaults(self) -> Arguments:
        return scale_knobs(self._description)

    def arguments(self, shape: Shape, classes: int, knobs: Arguments) -> Arguments:
        for knob in (knob for knob in knobs if knob not in self.knob_defaults()):
            raise unknown(f"key or knob of {self.name}:", knob, [*self.knob_defaults(), "pretrained", "checkpoint"])
        return {"channels": shape[0], "classes": classes, **knobs}

    def _given(self, channels: int, classes: int, **knobs: Any) -> Arguments:
        description = at_scale(self._description, knobs) | ({} if self.trained else {"nc": classes})
        return {"description": description, "channels": channels, "classes": classes}

    def _build(self, arguments: Arguments, pretrained: bool) -> Any:
        return build_yolo(**self._given(**arguments))

    def code(self, arguments: Arguments, model: Any, pretrained: bool, script: Script) -> str:
        return call(script.take(build_yolo), [], self._given(**arguments))

    def published_inputs(self, knobs: Arguments) -> Arguments:
        return {"image_size": self.trained.side, "resize": "letterbox"} if self.trained else {}

    def weights(self, arguments: Arguments) -> Mapping[str, Tensor]:
        """All but those of the class layers."""
        if not self.trained:
            raise UserError(f"model.pretrained: a yaml has no weights; name a .pt file, such as {PREFIX}yolo11n.pt")
        network = self.build(arguments)
        classes = tuple(f"{path}." for path in class_layers(network))
        own, given = (
            {key: each for key, each in tensors.items() if not key.startswith(classes)}
            for tensors in (network.state_dict(), self.trained.tensors)
        )
        if unfit := [
            key for key in own | given if key not in own or key not in given or own[key].shape != given[key].shape
        ]:
            raise UserError(
                f"{self.name} differs from the network of its own yaml in {counted(len(unfit), 'tensor')}, first "
                f"{unfit[0]!r}. It must not be fused, pruned or given attention, and its scale and channels must stay."
            )
        return given

    def kept_classes(self, layers: Sequence[str], classes: Sequence[str]) -> dict[str, dict[str, Tensor]]:
        """By path, the trained class layers in the order of `classes`. Empty unless the file knows them all."""
        if not self.trained:
            return {}
        known, tensors = list(map(comparable, self.trained.classes)), self.trained.tensors
        if any(known.count(comparable(name)) != 1 for name in classes):
            return {}
        rows = [known.index(comparable(name)) for name in classes]
        return {path: {kind: tensors[f"{path}.{kind}"][rows].float() for kind in ("weight", "bias")} for path in layers}
