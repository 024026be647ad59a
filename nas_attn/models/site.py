"""A place for attention, as plain data."""

from dataclasses import dataclass
from typing import Literal

Side = Literal["input", "output", "replace"]


@dataclass(frozen=True)
class Site:
    """A feature map that attention can act on: the input or output of `module`, or that module itself."""

    name: str
    stage: int | str
    block: int | None
    position: str
    channels: int
    size: tuple[int, int]
    module: str
    side: Side
    channels_last: bool = False
    stride: int = 1

    @property
    def tap(self) -> tuple[str, Side]:
        """Equal for two names of one place, such as the end of a stage and the output of its last block."""
        return self.module, self.side

    @property
    def stage_name(self) -> str:
        return name_of_stage(self.stage)

    @property
    def output_size(self) -> tuple[int, int]:
        return -(-self.size[0] // self.stride), -(-self.size[1] // self.stride)


def name_of_stage(stage: int | str) -> str:
    return f"stage{stage}" if isinstance(stage, int) else stage
