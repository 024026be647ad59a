"""A search-space file."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from nas_attn.section import Section, as_list

Position = Literal["mid", "pre_add", "after", "stage_end", "replace"]
Values = Annotated[list[Any], BeforeValidator(as_list), Field(min_length=1)]


class Where(Section):
    per: Literal["network", "stage", "block"] = "stage"
    stages: Annotated[list[int | str], BeforeValidator(as_list), Field(min_length=1)] | None = None
    position: Annotated[list[Position], BeforeValidator(as_list), Field(min_length=1)] = Field(
        default=["pre_add", "after"]
    )
    modules: Annotated[list[str], BeforeValidator(as_list), Field(min_length=1)] | None = None

    @field_validator("stages")
    @classmethod
    def _name_stages_one_way(cls, stages: list[int | str]) -> list[int | str]:
        names = [str(stage).lower().removeprefix("stage").strip() for stage in stages]
        return [int(name) if name.isdecimal() else name for name in names]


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
