"""The base class of every section of a settings file."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from nas_attn.errors import unknown


class Section(BaseModel):
    """Immutable settings that refuse a misspelt key and suggest the nearest."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict) and cls.model_config.get("extra") != "allow":
            for key in values:
                if key not in cls.model_fields:
                    raise unknown("key", key, cls.model_fields)
        return values
