"""Which of a model's outputs holds the class scores."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from nas_attn.errors import UserError, unknown
from nas_attn.models.blocks import spatial_convolutions
from nas_attn.models.trace import Trace, Value, tensors_in

_NAMES_OF_SCORES = ("logits", "logit", "scores", "class_logits", "class_scores")


def class_scores(model: nn.Module, output: Any) -> Tensor:
    """The scores in the `output` of a study's model, or of a wrapper around one."""
    if isinstance(output, Tensor):
        return output
    owner: Any = next((module for module in model.modules() if hasattr(module, "scores_at")), None)
    return list(tensors_in(output))[owner.scores_at[owner.training] if owner is not None else 0]


def heads_of(scores: Value) -> set[Value]:
    """The last layers before it."""
    return {value for value in scores.ancestors(through_layers=False) if value.is_layer}


def find_scores(graph: Trace, classes: int, wish: int | str) -> int:
    """A position among the output's tensors. `wish` is one, a name, or "auto"."""
    if not (rows := _rows(graph)):
        shapes = ", ".join(_shape(value) for _, value in graph.outputs if value) or "no tensor"
        raise UserError(f"the model must return class scores of shape (images, classes), but returns {shapes}")
    if wish != "auto":
        named = {key: position for position in rows for key in (position, graph.outputs[position][0]) if key != ""}
        if wish not in named:
            raise UserError(f"model.scores: {unknown('output of shape (images, classes)', wish, named)}")
        return named[wish]
    if len(likely := likeliest_scores(graph, classes)) != 1:
        listed = ", ".join(f"{graph.outputs[each][0]} {_shape(value)}" for each, value in rows.items())
        raise UserError(
            f"the model has several outputs that could be the scores of {classes} classes: {listed}. "
            "Give the right one's name or position as model.scores, or return it under the key 'logits'."
        )
    return likely[0]


def likeliest_scores(graph: Trace, classes: int) -> list[int]:
    rows = _rows(graph)
    named = [each for each in rows if graph.outputs[each][0].rpartition(".")[2].lower() in _NAMES_OF_SCORES]
    # Scores and their softmax share a head, and the scores come first.
    by_heads = {frozenset(heads_of(rows[each])): each for each in _latest_first(named or rows, rows)}
    before = {each: set(rows[each].ancestors()) for each in by_heads.values()}
    # An output whose layers feed another one's holds features.
    final = [
        each for heads, each in by_heads.items() if not any(heads <= before[other] for other in before.keys() - {each})
    ]
    if fitting := [each for each in before if rows[each].channels == classes]:
        final = [each for each in final if each in fitting]
    if len({rows[each].channels for each in final}) > 1:
        return final
    # An auxiliary head sees only a part of the network.
    depths = {each: len(spatial_convolutions(list(before[each]))) for each in final}
    return [each for each in final if depths[each] == max(depths.values())]


def same_scores(scores: Value, training: Trace) -> int:
    """The position in training, when a model may add or reorder outputs, of the `scores` that it evaluates with."""
    paths = {head.call.path for head in heads_of(scores)}
    rows = _rows(training)
    fitting = [each for each in _latest_first(rows, rows) if paths & {head.call.path for head in heads_of(rows[each])}]
    if not fitting:
        raise UserError(f"in training mode, none of the model's outputs comes from its classifier, {min(paths)}")
    return fitting[-1]


def _rows(graph: Trace) -> dict[int, Value]:
    """By position, the outputs that have one row for each image."""
    return {position: value for position, (_, value) in enumerate(graph.outputs) if value and len(value.shape) == 2}


def _latest_first(positions: Iterable[int], rows: dict[int, Value]) -> list[int]:
    return sorted(positions, key=lambda each: (-rows[each].index, -each))


def _shape(value: Value) -> str:
    return f"({', '.join(['images', *map(str, value.shape[1:])])})"
