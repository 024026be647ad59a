"""RGA: gates computed from each pixel's, then each channel's, affinities to all the others."""

import torch
from torch import Tensor, nn

from nas_attn.attention.layers import NormedLinear, reduced_width
from nas_attn.attention.ops import is_eager, per_channel, pixel_map, pixel_rows, spread


class RelationMask(nn.Module):
    """B×nodes×features to one weight per node."""

    def __init__(self, nodes: int, features: int, node_reduction: int, reduction: int, gate_reduction: int) -> None:
        super().__init__()
        relations = reduced_width(nodes, node_reduction)
        hidden = reduced_width(1 + relations, gate_reduction)
        self.theta, self.phi, self.own = (NormedLinear(features, reduced_width(features, reduction)) for _ in range(3))
        self.relation = NormedLinear(2 * nodes, relations)
        self.reduce = NormedLinear(1 + relations, hidden)
        self.score = NormedLinear(hidden, 1)

    def forward(self, nodes: Tensor) -> Tensor:
        relations = self.relate(self.theta(nodes).relu(), self.phi(nodes).relu()).relu()
        own = self.own(nodes).relu().mean(2, keepdim=True)
        return self.score(self.reduce(torch.cat([own, relations], 2)).relu()).sigmoid()

    def relate(self, theta: Tensor, phi: Tensor) -> Tensor:
        if not is_eager(theta):
            affinity = theta @ phi.mT
            return self.relation(torch.cat([affinity, affinity.mT], 2))
        # Multiplying from the other end never forms the table of affinities.
        outgoing, incoming = self.relation.linear.weight.mT.chunk(2)
        mixed = theta @ (phi.mT @ outgoing) + phi @ (theta.mT @ incoming)
        return self.relation.bn(mixed.flatten(0, 1)).view_as(mixed)


class RelationAwareAttention(nn.Module):
    def __init__(
        self,
        channels: int,
        reduction: int = 8,
        spatial_reduction: int = 8,
        gate_reduction: int = 8,
        *,
        size: tuple[int, int],
    ) -> None:
        super().__init__()
        pixels = size[0] * size[1]
        self.spatial = RelationMask(pixels, channels, spatial_reduction, reduction, gate_reduction)
        self.channel = RelationMask(channels, pixels, reduction, spatial_reduction, gate_reduction)

    def forward(self, x: Tensor) -> Tensor:
        x = x * spread(pixel_map(self.spatial(pixel_rows(x)), x), x)
        return x * per_channel(self.channel(x.flatten(2).contiguous()).squeeze(2), x)
