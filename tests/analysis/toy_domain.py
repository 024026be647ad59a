"""A small attention space with made-up costs."""

import numpy as np

from nas_attn.space.domain import Domain, Slot

OPTIONS = (
    {"type": "none"},
    {"type": "se", "position": "after", "reduction": 4},
    {"type": "se", "position": "after", "reduction": 16},
    {"type": "eca", "position": "after"},
    {"type": "cbam", "position": "pre_add"},
    {"type": "cbam", "position": "after"},
)
NONE, SE4, SE16, ECA, CBAM_PRE, CBAM_AFTER = range(6)
PRICES = np.array([0, 40, 10, 1, 50, 50])


class Toy(Domain):
    """Up to four stages. At the first site both reductions give one network. `limit` caps the first cost."""

    def __init__(self, sites=3, widths=(), costs=1, limit=np.inf):
        self.sites, self.columns, self.limit = sites, costs, limit
        self.slots = [Slot(f"site{at}", OPTIONS, f"stage{at * min(sites, 4) // sites}") for at in range(sites)]
        if widths:
            self.slots.append(Slot("width", tuple({"value": width} for width in widths)))

    def costs(self, points):
        prices, depth = PRICES[points[:, : self.sites]], np.arange(1, self.sites + 1)
        backbone = 1000.0 * (1 + points[:, self.sites :].sum(axis=1))
        columns = prices.sum(axis=1), prices @ depth, (prices > 0) @ depth[::-1]
        return backbone[:, None] + np.column_stack(columns[: self.columns])

    def canonical(self, points):
        points = points.copy()
        points[points[:, 0] == SE16, 0] = SE4
        return points

    def feasible(self, points):
        return self.costs(points)[:, 0] <= self.limit
