"""The `model` and `latency` sections of a study."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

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
    scores: NonNegativeInt | str = 0
    dropout_in_evaluation: bool = True
    load_attention: bool = False
    max_detections: Annotated[int, Field(ge=1, le=100_000)] = 100

    def for_new_study(self) -> Self:
        """The declared defaults are how studies ran without these keys."""
        better = {"scores": "auto", "dropout_in_evaluation": False, "load_attention": True}
        return self.model_copy(update={key: better[key] for key in better.keys() - self.model_fields_set})

    @property
    def knobs(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def fine_tunes(self) -> bool:
        return self.pretrained or self.checkpoint is not None

    @property
    def starts_as_identity(self) -> bool:
        return self.fine_tunes if self.identity is None else self.identity


def knobs_key(knobs: Mapping[str, Any]) -> str:
    return json.dumps(knobs, sort_keys=True)


class LatencySettings(Section):
    device: Literal["cpu", "cuda"] = "cpu"
    runtime: Literal["torch", "onnx"] = "torch"
    batch_size: PositiveInt = 1
    threads: PositiveInt = 1
