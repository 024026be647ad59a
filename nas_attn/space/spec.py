"""A search-space file."""

from itertools import chain
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from nas_attn.errors import UserError, unknown
from nas_attn.section import Section, as_list

Position = Literal["mid", "pre_add", "after", "stage_end", "replace"]
Positions = Annotated[list[Position], BeforeValidator(as_list), Field(min_length=1)]
Values = Annotated[list[Any], BeforeValidator(as_list), Field(min_length=1)]


class Where(Section):
    per: Literal["network", "stage", "block"] = "stage"
    stages: Annotated[list[int | str], BeforeValidator(as_list), Field(min_length=1)] | None = None
    position: Positions = Field(default=["pre_add", "after"])
    position_of: dict[str, Positions] = Field(default={})
    modules: Annotated[list[str], BeforeValidator(as_list), Field(min_length=1)] | None = None

    @field_validator("stages")
    @classmethod
    def _name_stages_one_way(cls, stages: list[int | str]) -> list[int | str]:
        names = [str(stage).lower().removeprefix("stage").strip() for stage in stages]
        return [int(name) if name.isdecimal() else name for name in names]

    def positions(self, kind: str) -> list[Position]:
        return next((each for name, each in self.position_of.items() if name.lower() == kind.lower()), self.position)

    @property
    def all_positions(self) -> list[Position]:
        return list(dict.fromkeys(chain(self.position, *self.position_of.values())))


class SpaceSpec(Section):
    attention: dict[str, dict[str, Values]] = Field(min_length=1)
    where: Where = Where()
    backbone: dict[str, Values] = Field(default={})

    @field_validator("attention", mode="before")
    @classmethod
    def _allow_bare_types(cls, types: Any) -> Any:
        if isinstance(types, list | str):
            return {str(name): {} for name in as_list(types)}
        return {str(name): knobs or {} for name, knobs in types.items()} if isinstance(types, dict) else types

    @model_validator(mode="after")
    def _place_only_listed_types(self) -> Self:
        for name in self.where.position_of:
            if name.lower() not in map(str.lower, self.attention):
                raise UserError(f"where.position_of: {unknown('type of this space', name, self.attention)}")
        return self
