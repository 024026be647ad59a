"""A study file, validated."""

import re
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    field_validator,
    model_validator,
)

from nas_attn import usercode
from nas_attn.data.settings import DataSettings
from nas_attn.errors import UserError, unknown
from nas_attn.models.settings import LatencySettings, ModelSettings
from nas_attn.section import Section, as_list, as_multiple
from nas_attn.space.spec import SpaceSpec
from nas_attn.tasks import TASKS
from nas_attn.training.recipe import Recipe

DEFAULT_TRIALS = 24
Objective = Literal["accuracy", "params", "macs", "latency", "efficiency"]


def _with_units(units: dict[str, float], example: str) -> BeforeValidator:
    term = r"(\d+(?:\.\d*)?|\.\d+)\s*([a-z]*)\s*"

    def parse(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = re.sub(r"(?<=\d)[,_](?=\d{3}(?:[,_]\d{3})*$)", "", value.strip().lower())
        terms = re.findall(term, text) if len(text) < 30 and not re.sub(term, "", text) else []
        if not terms or any(unit not in units or (not unit and len(terms) > 1) for _, unit in terms):
            raise UserError(f"cannot read {value!r}; write it like {example}")
        return round(sum(float(number) * units[unit] for number, unit in terms), 6)

    return BeforeValidator(parse)


Amount = Annotated[PositiveFloat, _with_units({"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "b": 1e9}, "300k, 1.5M or 2G")]
Milliseconds = Annotated[PositiveFloat, _with_units({"": 1, "us": 1e-3, "ms": 1, "s": 1e3}, "5ms")]
Seconds = Annotated[
    PositiveFloat, _with_units({"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}, "90s, 45m or 1h30m")
]


def _relative_or(kind: Any) -> Any:
    """Also takes a multiple of the model as given, such as `1.1x`, which stays text."""

    def parse(value: Any) -> Any:
        if factor := as_multiple(value):
            return f"{factor:.9f}".rstrip("0").rstrip(".") + "x"
        return None if value is None else TypeAdapter(kind).validate_python(value)

    return BeforeValidator(parse)


AmountLimit = Annotated[float | str | None, _relative_or(Amount)]


def absolute(limit: float | str, given: float) -> float:
    return float(limit.removesuffix("x")) * given if isinstance(limit, str) else limit


class Constraints(Section):
    params: AmountLimit = None
    macs: AmountLimit = None
    latency: Annotated[float | str | None, _relative_or(Milliseconds)] = None

    def limits(self, given: Mapping[str, float]) -> dict[str, float]:
        """`given` has the costs of the model as given. A limit relative to one that it lacks is left out."""
        known = {
            name: each for name, each in self if each is not None and (given.get(name) or not isinstance(each, str))
        }
        return {name: absolute(limit, given.get(name, 0)) for name, limit in known.items()}


class SearchSettings(Section):
    trials: Annotated[int, Field(ge=0, le=1_000_000)] | None = None
    time: Seconds | None = None
    seed: NonNegativeInt = 0
    sampler: Literal["default", "tpe", "nsga2", "random", "grid"] = "default"
    early_stopping: bool = False

    @property
    def most_trials(self) -> int | None:
        return DEFAULT_TRIALS if self.trials is None and self.time is None else self.trials


class ConfirmSettings(Section):
    seeds: Annotated[int, Field(ge=0, le=1000)] | Literal["auto"] = "auto"
    max_seeds: Annotated[int, Field(ge=3, le=1000)] = 12
    finalists: NonNegativeInt = 3
    tolerance: PositiveFloat = 0.5
    against_model: bool = True

    @field_validator("seeds")
    @classmethod
    def _enough_for_an_interval(cls, seeds: int | str) -> int | str:
        if seeds == 1:
            raise UserError("one seed gives no interval; use 2 or more, auto, or 0 to skip confirmation")
        return seeds


class ClusterSettings(Section):
    runner: Literal["ray", "local"] = "ray"
    address: str | None = None
    concurrency: PositiveInt | None = None
    cpus_per_trial: PositiveFloat | None = None
    gpus_per_trial: Annotated[float, Field(ge=0)] | Literal["auto"] = "auto"
    patience: Seconds = 600
    checkpoint_every: Seconds = 120

    @field_validator("gpus_per_trial")
    @classmethod
    def _at_most_one(cls, gpus: float | str) -> float | str:
        if isinstance(gpus, float) and gpus > 1:
            raise UserError(
                "a trial uses at most one GPU: splitting a batch changes BatchNorm's statistics, and the same GPUs "
                "finish more runs side by side. Use 1, a fraction or auto."
            )
        return gpus


class Candidate(Section):
    """An `architecture.json`."""

    name: Annotated[str, Field(pattern=r"\S", max_length=200)] | None = None
    model: str | None = None
    backbone: dict[str, Any] = Field(default={})
    attention: dict[str, dict[str, Any] | str] = Field(default={})
    format: Literal[1] = 1


class Reference(Section):
    """A published result, drawn beside the study's own."""

    name: str
    accuracy: Annotated[float, Field(ge=0, le=100)]
    params: Amount | None = None
    macs: Amount | None = None


class Settings(Section):
    name: str = Field(min_length=1)
    model: ModelSettings
    data: DataSettings
    task: Annotated[str, AfterValidator(str.lower)] = next(iter(TASKS))
    space: SpaceSpec
    plugins: list[Path] = Field(default=[])
    objectives: Annotated[list[Objective], BeforeValidator(as_list), Field(min_length=1, max_length=4)] = Field(
        default=["accuracy", "params"]
    )
    constraints: Constraints = Constraints()
    latency: LatencySettings = LatencySettings()
    training: Recipe = Recipe()
    search: SearchSettings = SearchSettings()
    candidates: list[Candidate] = Field(default=[])
    confirm: ConfirmSettings = ConfirmSettings()
    cluster: ClusterSettings = ClusterSettings()
    references: list[Reference] = Field(default=[])

    @field_validator("objectives")
    @classmethod
    def _needs_quality(cls, objectives: list[Objective]) -> list[Objective]:
        if not {"accuracy", "efficiency"}.intersection(objectives):
            raise UserError("include accuracy or efficiency; cost alone needs no training")
        return list(dict.fromkeys(objectives))

    @field_validator("candidates")
    @classmethod
    def _names_differ(cls, candidates: list[Candidate]) -> list[Candidate]:
        names = [each.name for each in candidates if each.name]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise UserError(f"two candidates are named {repeated[0]!r}; give each its own name")
        return candidates

    @model_validator(mode="after")
    def _suit_the_task(self) -> Self:
        if self.task not in TASKS:
            raise unknown("task", self.task, TASKS)
        info, metric = TASKS[self.task], self.training.metric
        is_own = usercode.is_reference(metric) and info.takes_own_metric
        if "metric" in self.training.model_fields_set and metric not in info.metrics and not is_own:
            known = [*info.metrics, *["my_file.py:function"] * info.takes_own_metric]
            others = "".join(f" It belongs to `task: {name}`." for name in TASKS if metric in TASKS[name].metrics)
            raise UserError(f"training.metric: {unknown(f'{self.task} metric', metric, known)}{others}")
        for key in info.refused_keys:
            if attrgetter(key)(self.training):
                raise UserError(f"training.{key} does not apply to {self.task}; remove it")
        return self

    @property
    def plugin_files(self) -> list[Path]:
        """The other entries of `plugins` refer to types that were given from Python."""
        return [plugin for plugin in self.plugins if not usercode.is_object(plugin)]

    @property
    def costs(self) -> list[str]:
        """What the objectives want small."""
        named = ("params" if name == "efficiency" else name for name in self.objectives if name != "accuracy")
        return list(dict.fromkeys(named))

    @property
    def cost(self) -> str:
        """What "cheapest" means in this study."""
        return next((name for name in self.objectives if name in ("params", "macs", "latency")), "params")

    @property
    def needs_latency(self) -> bool:
        return "latency" in self.objectives or self.constraints.latency is not None
