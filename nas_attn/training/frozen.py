"""Computing the frozen front of a network once instead of once an epoch."""

from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch import Tensor, fx, nn

LARGEST_CACHE_BYTES = 2**30


class FrozenFront(nn.Module):
    """Stands in for a model in training: given the indices of images, it resumes from their stored feature maps."""

    def __init__(self, model: nn.Module, graph: fx.Graph, front: list[fx.Node], stored: dict[fx.Node, Tensor]) -> None:
        super().__init__()
        self.model, self.graph, self.front, self.stored = model, graph, front, stored

    def forward(self, indices: Tensor) -> Any:
        known: dict[fx.Node, Any] = dict.fromkeys(self.front) | {
            node: maps[indices] for node, maps in self.stored.items()
        }
        return fx.Interpreter(self.model, graph=self.graph).run(initial_env=known)


def cache_front(
    model: nn.Module, learning: Collection[nn.Module], batches: Iterable[Tensor], images: int
) -> FrozenFront | None:
    """Run all `images` up to the first module that learns. None if it cannot be cut or the maps are too large."""
    try:
        graph = _Tracer(learning).trace(model)
    except Exception:  # control flow that depends on the data, which fx reports in many ways
        return None
    nodes = [node for node in graph.nodes if node.op != "get_attr"]
    front = nodes[: next(index for index, node in enumerate(nodes) if _learns(model, node, learning))]
    edge = [node for node in front if set(node.users).difference(front)]
    head = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    for node in [node for node in graph.nodes if node.op == "get_attr"] + front:
        copies[node] = head.node_copy(node, copies.__getitem__)
    head.output([copies[node] for node in edge])

    parts = []
    with torch.no_grad():
        for batch in batches:
            parts.append(maps := fx.Interpreter(model, graph=head).run(batch))
            if not all(isinstance(each, Tensor) and each.shape[:1] == batch.shape[:1] for each in maps):
                return None
            if sum(each[0].nbytes for each in maps) * images > LARGEST_CACHE_BYTES:
                return None
    return FrozenFront(model, graph, front, dict(zip(edge, map(torch.cat, zip(*parts, strict=True)), strict=True)))


class _Tracer(fx.Tracer):
    def __init__(self, learning: Collection[nn.Module]) -> None:
        super().__init__()
        self.learning = learning

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return module in self.learning or super().is_leaf_module(module, name)


def _learns(model: nn.Module, node: fx.Node, learning: Collection[nn.Module]) -> bool:
    if node.op != "call_module":
        return node.op == "output"
    module = model.get_submodule(str(node.target))
    # Attention may hang on a layer as its hook, which the graph does not show.
    return module in learning or bool(module._forward_hooks or module._forward_pre_hooks)
