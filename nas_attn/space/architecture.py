"""An architecture: plain, hashable data."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Architecture:
    """The backbone's knobs that differ from the study's `model` section, and the attention at each site."""

    text: str

    @classmethod
    def of(cls, backbone: Mapping[str, Any], attention: Mapping[str, Mapping[str, Any]]) -> Self:
        return cls(json.dumps({"backbone": backbone, "attention": attention}, sort_keys=True))

    @property
    def backbone(self) -> dict[str, Any]:
        return json.loads(self.text)["backbone"]

    @property
    def attention(self) -> dict[str, dict[str, Any]]:
        return json.loads(self.text)["attention"]

    @property
    def id(self) -> str:
        # The letter keeps spreadsheets from reading an id as a number.
        return "n" + hashlib.sha256(self.text.encode()).hexdigest()[:10]

    @property
    def plain(self) -> "Architecture":
        """The same backbone without attention."""
        return Architecture.of(self.backbone, {})
