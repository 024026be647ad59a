"""The `training` section of a study: the one recipe that every architecture gets."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from nas_attn import usercode
from nas_attn.errors import unknown
from nas_attn.section import Section

Share = Annotated[float, Field(ge=0, lt=1)]

Part = Literal["mixed precision", "channels-last", "the CUDA graph", "the fused optimiser"]
"""The parts of the fast path."""

OPTIMIZERS = {"sgd": (0.1, 5e-4), "adam": (1e-3, 0.0), "adamw": (2e-3, 0.05)}
"""Each optimiser's default learning rate and weight decay, for training from scratch."""
CODE_KEYS = ("optimizer", "metric", "loss", "transform", "function")
"""The keys that can name the user's own code."""
_FINE_TUNING_SLOWDOWN = 10
_UNAUGMENTED = {"shift": 0, "flip": False, "zoom": 0.0, "mosaic": 0.0, "colour": 0.0}


class Augmentation(Section):
    shift: Annotated[int, Field(ge=0)] | None = None
    flip: bool | None = None
    zoom: Share = 0.0
    mosaic: Annotated[float, Field(ge=0, le=1)] = 0.0
    colour: Share = 0.0

    @property
    def is_on(self) -> bool:
        return bool(self.shift or self.flip or self.zoom or self.mosaic or self.colour)


class Recipe(Section):
    epochs: PositiveInt = 20
    batch_size: Annotated[int, Field(ge=2)] = 64
    accumulate: PositiveInt = 1
    optimizer: str = "adamw"
    learning_rate: PositiveFloat | None = None
    new_weights_factor: PositiveFloat = 1.0
    attention_steps: NonNegativeInt = 0
    momentum: Share = 0.9
    nesterov: bool = False
    weight_decay: NonNegativeFloat | None = None
    decay_all: bool = False
    clip: NonNegativeFloat = 0.0
    schedule: Literal["cosine", "linear", "step", "constant"] = "cosine"
    milestones: list[Share] = Field(default=[0.5, 0.75])
    warmup: Share = 0.1
    augment: Augmentation = Augmentation()
    mixup: NonNegativeFloat = 0.0
    label_smoothing: Share = 0.0
    class_weights: Literal["balanced"] | list[PositiveFloat] | None = None
    average: Share = 0.0
    keep_statistics: bool = False
    freeze: bool = False
    metric: str = "accuracy"
    loss: str | None = None
    transform: str | None = None
    function: str | None = None
    precision: Literal["auto", "float32"] = "auto"
    compile: bool | Literal["auto"] = "auto"

    @field_validator("augment", mode="before")
    @classmethod
    def _switch(cls, value: Any) -> Any:
        return _UNAUGMENTED if value is False else {} if value is True else value

    @field_validator(*CODE_KEYS)
    @classmethod
    def _name_or_code(cls, value: str | None, info: Any) -> str | None:
        if value is None or usercode.is_reference(value):
            return value
        names = OPTIMIZERS if info.field_name == "optimizer" else ()
        if value.lower() not in names and info.field_name != "metric":  # only the task knows its metrics
            raise unknown(info.field_name, value, [*names, "my_file.py:function"])
        return value.lower()

    def resolved(self, fine_tunes: bool, of_task: dict[str, Any]) -> Self:
        """The recipe with every default that depends on the task, the model or the data filled in."""
        rate, decay = OPTIMIZERS.get(self.optimizer, (None, None))
        defaults: dict[str, Any] = {"learning_rate": rate, "weight_decay": decay}
        if fine_tunes:
            defaults |= {"learning_rate": rate and rate / _FINE_TUNING_SLOWDOWN, "new_weights_factor": 10.0}
        # A frozen network's output can be reused only for images that stay the same.
        usual = _UNAUGMENTED if self.freeze else of_task.get("augment", {})
        given = self.model_dump(exclude_unset=True, exclude_none=True)
        return self.model_validate(defaults | of_task | given | {"augment": usual | given.get("augment", {})})
