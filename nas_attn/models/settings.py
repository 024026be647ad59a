"""The `model` and `latency` sections of a study."""

from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, PositiveFloat, PositiveInt

from nas_attn.section import Section


class ModelSettings(Section):
    """Any key not listed here is a knob of the backbone."""

    model_config = ConfigDict(extra="allow")

    name: str
    pretrained: bool = False
    checkpoint: Path | None = None
    identity: bool | None = None
    mean: list[float] | None = None
    std: list[PositiveFloat] | None = None

    @property
    def knobs(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def fine_tunes(self) -> bool:
        return self.pretrained or self.checkpoint is not None

    @property
    def starts_as_identity(self) -> bool:
        return self.fine_tunes if self.identity is None else self.identity


class LatencySettings(Section):
    device: Literal["cpu", "cuda"] = "cpu"
    batch_size: PositiveInt = 1
    threads: PositiveInt = 1
