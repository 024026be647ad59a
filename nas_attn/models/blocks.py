"""The blocks of a traced network, found from its data flow alone."""

from dataclasses import dataclass

from nas_attn.models.trace import Call, Trace, Value

_ADDITIONS = ("add", "iadd", "radd")
_CONCATENATIONS = ("cat", "concat", "concatenate")


@dataclass(eq=False)
class Block:
    values: list[Value]
    output: Value
    call: Call
    merges: bool

    @property
    def entry(self) -> Value:
        return self.values[0].inputs[0]

    @property
    def convolutions(self) -> list[Value]:
        return spatial_convolutions(self.values)

    @property
    def branch_end(self) -> Value | None:
        """What the block's own convolutions contribute to its residual sum."""
        depth = {self.convolutions[0]: 1}
        for value in self.values:
            reached = [depth[source] for source in value.inputs if source in depth]
            if reached:
                depth[value] = max(reached) + value.is_layer
                if _is_sum(value) and value.call is self.call:
                    return max(value.inputs, key=lambda source: depth.get(source, 0))
        return None

    @property
    def middle(self) -> Value | None:
        """The input of the layer that follows the first spatial convolution at full size."""
        first = self.convolutions[0]
        downstream = {first}
        for value in self.values:
            if downstream.intersection(value.inputs):
                source = value.inputs[0]
                if value.is_layer and source.is_map and (source.channels, source.size) == (first.channels, first.size):
                    return source
                if not (_is_sum(value) and value.call is self.call):
                    downstream.add(value)
        return None


def spatial_convolutions(values: list[Value]) -> list[Value]:
    # One or two output channels make a mask of an attention module that is already there, not features.
    return [value for value in values if value.slides and value.channels > 2]


def find_blocks(trace: Trace) -> list[Block]:
    """Modules that merge branches, and around each convolution outside them a plain block, in running order."""
    # A block without a skip, such as a strided one, is known by sharing its class with blocks that have one.
    summing = {type(value.call.module) for value in trace.values if _is_sum(value)}
    joining = {type(value.call.module) for value in trace.values if value.op in _CONCATENATIONS and value.is_map}

    def merging(call: Call) -> list[Call]:
        inner = [block for child in call.children for block in merging(child)]
        if call.parent is None or not _yields_map(call) or not spatial_convolutions(trace.within(call)):
            return inner
        if type(call.module) in summing and sum(type(block.module) in summing for block in inner) < 2:
            return [call]
        return inner or ([call] if type(call.module) in joining else [])

    calls = merging(trace.root)
    blocks = [Block(trace.within(call), call.output, call, merges=True) for call in calls if call.output]
    covered = {value for block in blocks for value in block.values}
    blocks += [
        _plain_block(trace, convolution)
        for convolution in spatial_convolutions(trace.values)
        if convolution not in covered and convolution.call.once
    ]
    return sorted(blocks, key=lambda block: block.values[0].index)


def _plain_block(trace: Trace, convolution: Value) -> Block:
    owner, output = convolution.call, convolution
    for call in convolution.call.outwards():
        if len(spatial_convolutions(trace.within(call))) > 1:
            break
        if _yields_map(call) and call.output and call.output.size == convolution.size:
            owner, output = call, call.output
    while len(output.consumers) == 1 and is_pointwise(output.consumers[0]):
        output = output.consumers[0]
    start = owner.start if owner.parent else convolution.index
    return Block(trace.values[start : output.index + 1], output, owner, merges=False)


def is_pointwise(value: Value) -> bool:
    """Normalisation, activation, dropout and the like: one map in, the same shape out."""
    return len(value.inputs) == 1 and value.inputs[0].shape == value.shape and not value.is_layer


def _is_sum(value: Value) -> bool:
    return value.op in _ADDITIONS and value.is_map and [source.shape for source in value.inputs] == [value.shape] * 2


def _yields_map(call: Call) -> bool:
    return call.once and call.output is not None and call.output.is_map
