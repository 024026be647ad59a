"""Where attention can go in any torch model."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import pairwise, takewhile

from torch import Tensor, nn

from nas_attn.errors import UserError, unknown
from nas_attn.models.blocks import Block, find_blocks, is_pointwise
from nas_attn.models.site import Side, Site, name_of_stage
from nas_attn.models.trace import Call, Trace, Value, trace

_ENLARGEMENTS = ("interpolate", "conv_transpose2d", "pixel_shuffle")


def find_sites(model: nn.Module, example: Tensor, modules: list[str] | None = None) -> list[Site]:
    """Run the model on `example` and list its sites in running order.

    With `modules`, a list of module paths or patterns such as `layer3.*.conv2`, list those modules' outputs instead.
    """
    layout = Layout(model, example)
    return layout.sites if modules is None else layout.at_modules(modules)


class Layout:
    """The stages and sites of one model."""

    def __init__(self, model: nn.Module, example: Tensor) -> None:
        try:
            graph = trace(model, example)
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"the model cannot run on an input of shape {tuple(example.shape)}: {error}") from error
        blocks = self._blocks(graph)
        if len(graph.outputs) > 1 and (positions := getattr(model, "scores_at", None)):
            # Attention in an auxiliary head or a decoder would have no effect on the scores.
            feeding = set(graph.outputs[positions[0]][1].ancestors())
            blocks = [block for block in blocks if block.output in feeding]
        if not blocks:
            for axes in (axes for axes in "31" if any(value.op == f"conv{axes}d" for value in graph.values)):
                raise UserError(f"the model has {axes}-D convolutions, and attention goes only on 2-D feature maps")
            raise UserError(
                "the model has no convolutional feature maps to put attention on; "
                "nas_attn searches CNNs, not transformers or fully connected networks"
            )
        body = blocks[_stem_length(graph, blocks) :]
        stages = self._stages(body)
        found = [_site("stem", "stem", None, "stem", body[0].entry if body else blocks[-1].output)]
        for stage, members in stages.items():
            found += _stage_sites(stage, members, body)
        self.sites = self._completed([site for site in found if site], graph)
        self._by_name = {site.name: site for site in self.sites}
        starts = [(members[0].values[0].index, stage) for stage, members in stages.items()]
        self._outputs = {
            call.path: _output_site(call, call.output, starts)
            for call in _calls(graph.root)
            if call.once and call.output and call.output.is_map
        }

    def adopt(self, recorded: list[Site]) -> None:
        """A study's architectures and points refer to the sites that it recorded, whichever would be found now."""
        self.sites = [site for site in dict.fromkeys(recorded) if site.block or site.position == "stem"]
        self._by_name = {site.name: site for site in self.sites}
        self._outputs |= {site.name: site for site in recorded if site.stage == "outputs" or site not in self.sites}

    def at_modules(self, patterns: list[str]) -> list[Site]:
        for pattern in patterns:
            if not any(_matches(path, pattern) for path in self._outputs):
                hint = unknown("module", pattern, self._outputs)
                raise UserError(f"{hint} A site's module must run exactly once and return one feature map.")
        return [site for path, site in self._outputs.items() if any(_matches(path, pattern) for pattern in patterns)]

    def select(self, key: str) -> list[Site]:
        """The sites that a site name, a module path or a pattern of either stands for."""
        if key in self._by_name:
            return [self._by_name[key]]
        if named := [site for site in self.sites if _matches(site.name, key)]:
            return named
        if any(_matches(path, key) for path in self._outputs):
            return self.at_modules([key])
        raise unknown("site or module", key, [site.name for site in self.sites] + list(self._outputs))

    # A task whose models have more than a backbone overrides these.

    def stages_of(self, site: Site) -> list[int | str]:
        """The values of `where.stages` that include the site."""
        return [site.stage]

    def _blocks(self, graph: Trace) -> list[Block]:
        return find_blocks(graph)

    def _stages(self, body: list[Block]) -> dict[int | str, list[Block]]:
        return _stages(body)

    def _completed(self, sites: list[Site], graph: Trace) -> list[Site]:
        return sites


def _matches(name: str, pattern: str) -> bool:
    """A wildcard stays within one dotted part, so `layer1.*` means the blocks and not all that is in them."""
    parts, wanted = name.split("."), pattern.split(".")
    return len(parts) == len(wanted) and all(map(fnmatchcase, parts, wanted))


def _calls(call: Call) -> Iterator[Call]:
    for child in call.children:
        yield from _calls(child)
        yield child


def _stem_length(graph: Trace, blocks: list[Block]) -> int:
    """How many leading blocks make the stem: the first convolution's, and plain ones in a module of their own."""
    first = next(value for value in graph.values if value.op == "conv2d")
    end = first.index + 1
    if merging := next((block for block in blocks if block.merges), None):
        end = max([end] + [call.stop for call in first.call.outwards() if call.stop <= merging.call.start])
    return sum(block.values[0].index < end for block in blocks)


def _stages(blocks: list[Block]) -> dict[int | str, list[Block]]:
    """A stage per resolution. From the first block that works on an enlarged map, the rest is the neck."""
    growing = [later for earlier, later in pairwise(blocks) if later.output.size > earlier.output.size]
    has_neck = growing and any(value.op in _ENLARGEMENTS for value in growing[0].output.ancestors())
    neck = blocks.index(growing[0]) if has_neck else len(blocks)
    sizes = list(dict.fromkeys(block.output.size for block in blocks[:neck]))
    stages: dict[int | str, list[Block]] = {}
    for index, block in enumerate(blocks):
        stages.setdefault(sizes.index(block.output.size) + 1 if index < neck else "neck", []).append(block)
    return stages


def _stage_sites(stage: int | str, members: list[Block], body: list[Block]) -> Iterator[Site | None]:
    prefix = name_of_stage(stage)
    for number, block in enumerate(members, start=1):
        name = f"{prefix}.block{number}"
        for position, value in (("mid", block.middle), ("pre_add", block.branch_end), ("after", block.output)):
            site = _site(f"{name}.{position}", stage, number, position, value)
            yield site or (_relayed_site(f"{name}.pre_add", stage, number, value) if position == "pre_add" else None)
        yield _replacement_site(f"{name}.replace", stage, number, block)
    yield _site(f"{prefix}.end", stage, len(members), "stage_end", _stage_output(members, body))


def _stage_output(members: list[Block], body: list[Block]) -> Value:
    """The last block's output or, where a module gathers the stage's blocks (DenseNet), that module's."""
    output, others = members[-1].output, [block.output for block in body if block not in members]
    for call in takewhile(lambda call: not any(map(call.holds, others)), members[-1].call.outwards()):
        if call.output and call.output.is_map and call.output.size == output.size and call.output.index > output.index:
            output = call.output
    return output


def _site(name: str, stage: int | str, block: int | None, position: str, value: Value | None) -> Site | None:
    while value is not None and value.is_map:
        if tap := _tap(value):
            return Site(name, stage, block, position, value.channels, value.size, *tap, value.channels_last)
        # No module hands this map over, so settle for the one before a functional activation or scaling.
        value = value.inputs[0] if is_pointwise(value) and len(value.inputs[0].consumers) == 1 else None
    return None


def _relayed_site(name: str, stage: int | str, block: int, branch: Value | None) -> Site | None:
    """On a module that passes the branch on just before the sum, as a stochastic depth that is switched off does."""
    if branch and len(branch.consumers) == 1:
        for call in (call for call in branch.relays if call.once and call.start == branch.consumers[0].index):
            channels, size = branch.channels, branch.size
            return Site(name, stage, block, "pre_add", channels, size, call.path, "output", branch.channels_last)
    return None


def _tap(value: Value) -> tuple[str, Side] | None:
    """A module boundary through which the value reaches all its consumers."""
    for call in value.call.outwards():
        if call.once and call.output is value and not any(map(call.holds, value.consumers)):
            return call.path, "output"
    for call in value.consumers[0].call.outwards() if value.consumers else ():
        if call.once and call.input is value and all(map(call.holds, value.consumers)):
            return call.path, "input"
    return None


def _replacement_site(name: str, stage: int | str, number: int, block: Block) -> Site | None:
    for value in reversed(block.convolutions):
        layer = value.call.module
        if isinstance(layer, nn.Conv2d) and value.call.once and layer.in_channels == layer.out_channels:
            size, path = value.inputs[0].size, value.call.path
            site = Site(name, stage, number, "replace", value.channels, size, path, "replace", stride=layer.stride[0])
            if layer.kernel_size == (3, 3) and value.size == site.output_size:
                return site
    return None


def _output_site(call: Call, output: Value, starts: list[tuple[int, int | str]]) -> Site:
    stage = next((stage for start, stage in reversed(starts) if start <= output.index), "stem")
    return Site(
        call.path, stage, None, "after", output.channels, output.size, call.path, "output", output.channels_last
    )
