"""Where attention can go in a detector: the backbone's stages, its outputs and the neck."""

import re
from collections.abc import Iterator
from typing import Literal

from torch import Tensor, nn

from nas_attn.models.blocks import Block
from nas_attn.models.site import Side, Site
from nas_attn.models.sites import Layout
from nas_attn.models.trace import Trace, Value

Part = Literal["backbone", "neck", "head"]
_WORDS: dict[str, Part] = {
    **dict.fromkeys(("head", "heads", "rpn", "detect"), "head"),
    **dict.fromkeys(("neck", "fpn", "pan", "extra"), "neck"),
}


def part_of(path: str) -> Part:
    """By the outermost name in a module's path that tells. The backbone of torchvision holds its `fpn`."""
    words = re.split(r"[._\d]|(?<=[a-z])(?=[A-Z])", path)
    return next((_WORDS[word] for word in map(str.lower, words) if word in _WORDS), "backbone")


class DetectorLayout(Layout):
    def __init__(self, model: nn.Module, example: Tensor) -> None:
        super().__init__(model, example)
        self._outputs = {path: site for path, site in self._outputs.items() if part_of(path) != "head"}
        # So that `where.modules` can pick single outputs, which no module of their own gives.
        self._outputs |= {site.name: site for site in self.sites if site.stage == "outputs"}

    def _blocks(self, graph: Trace) -> list[Block]:
        return [block for block in super()._blocks(graph) if not _predicts(block)]

    def _stages(self, body: list[Block]) -> dict[int | str, list[Block]]:
        end = next((index for index, block in enumerate(body) if part_of(block.call.path) == "neck"), len(body))
        stages = super()._stages(body[:end])
        if body[end:]:
            stages["neck"] = stages.get("neck", []) + body[end:]
        return stages

    def _completed(self, sites: list[Site], graph: Trace) -> list[Site]:
        neck = [site for site in sites if site.stage == "neck"]
        return [*(site for site in sites if site not in neck), *_output_sites(graph), *neck]


def _predicts(block: Block) -> bool:
    """Whether it is in a head by name, or no layer follows it."""
    return part_of(block.call.path) == "head" or not _feeds_a_layer(block.output)


def _feeds_a_layer(output: Value) -> bool:
    pending, seen = [output], set()
    while pending:
        for value in pending.pop().consumers:
            if value.is_layer:
                return True
            if value not in seen:
                seen.add(value)
                pending.append(value)
    return False


def _output_sites(graph: Trace) -> Iterator[Site]:
    """The backbone's maps that anything after it reads, finest first."""
    after = (value for value in graph.values if part_of(value.call.path) != "backbone" or value.op == "interpolate")
    last_layer = next(value for value in reversed(graph.values) if value.is_layer)
    start = next((value.index for value in after if graph.values[0] not in value.inputs), last_layer.index)
    start = min([start, *(call.stop for call in graph.calls if call.path == "network.backbone")])
    number = 0
    for value in graph.values[1:start]:
        readers = [reader for reader in value.consumers if reader.index >= start and reader.is_map]
        if value.is_map and readers and _feeds_a_layer(value) and (tap := _tap(value, readers)):
            number += 1
            name = f"outputs.block{number}.after"
            yield Site(name, "outputs", number, "after", value.channels, value.size, *tap, value.channels_last)


def _tap(value: Value, readers: list[Value]) -> tuple[str, Side] | None:
    """On the way to the readers alone if a module allows that, so that the deeper stages get the map unchanged."""
    for call in readers[0].call.outwards():
        if call.once and call.input is value and call.start > value.index and all(map(call.holds, readers)):
            return call.path, "input"
    makers = [call for call in value.call.outwards() if call.once and call.output is value]
    return (makers[-1].path, "output") if makers else None
