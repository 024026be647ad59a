"""Choosing finalists by their chance of winning, from the search's runs alone."""

from collections import Counter

import numpy as np
from scipy.special import ndtr

from nas_attn.analysis.confirmation import SAME_COST_WITHIN
from nas_attn.analysis.difference import Difference, error_rate, typical_image_variance
from nas_attn.analysis.estimates import accuracy_model, scored_runs
from nas_attn.analysis.kernel import Floats
from nas_attn.analysis.surrogate import Surrogate
from nas_attn.strategy.search import Search
from nas_attn.study.records import ArchitectureRecord

NEARLY_BEST, GOOD = 0.9, 0.7
"""Chances, as shares of the best one."""
_MOST_CONSIDERED = 500
_TYPICAL_SEEDS = 12
"""Not the study's own number, so that asking for more seeds keeps the finalists."""


def choose_finalists(search: Search) -> list[str]:
    """The cheapest with nearly the best chance, the cheapest with a good one, the most accurate, then by chance."""
    history, settings = search.history, search.settings
    # Confirmation seeds are reused in later rounds, so their runs must play no part in the choice.
    model = accuracy_model(search.space, history, scored_runs(history, ("baseline", "search")), with_log_loss=True)
    if not model or not (records := _contenders(search)):
        return []
    scores = model.predict([record.point or () for record in records])[0]
    records = [records[at] for at in np.argsort(-scores, kind="stable")[:_MOST_CONSIDERED]]
    chances = dict(zip((record.id for record in records), _chances(search, model, records).tolist(), strict=True))
    likeliest = sorted(
        (each for each in records if each.attention or chances[each.id] > 0.05), key=lambda each: -chances[each.id]
    )
    with_attention = [each for each in likeliest if each.attention]

    def cheapest(ranked: list[ArchitectureRecord], share: float) -> list[ArchitectureRecord]:
        good = [each for each in ranked if chances[each.id] >= share * chances[ranked[0].id]]
        return sorted(good, key=lambda each: each.cost(settings.cost))[:1]

    most_accurate = [each for each in records if each.attention][:1]
    ordered = [*cheapest(with_attention, NEARLY_BEST), *cheapest(likeliest, GOOD), *most_accurate, *likeliest]
    return list(dict.fromkeys(each.id for each in ordered))[: settings.confirm.finalists]


def _contenders(search: Search) -> list[ArchitectureRecord]:
    """Networks within the limits, most of whose runs completed."""
    balance: Counter[str] = Counter()
    for run in search.history.runs.values():
        if run.phase != "confirm":
            balance[run.id] += {"complete": 1, "diverged": -1, "failed": -1}.get(run.status, 0)
    records = (search.history.architectures[name] for name, surplus in balance.items() if surplus > 0)
    return [record for record in records if record.point and _is_within_limits(search, record)]


def _is_within_limits(search: Search, record: ArchitectureRecord) -> bool:
    return all(record.cost(cost) <= limit for cost, limit in search.history.limits.items())


def _chances(search: Search, model: Surrogate, records: list[ArchitectureRecord]) -> Floats:
    """Each network's chance of a win that loses nothing. A saving that does not also beat its rival counts half."""
    space, settings, given = search.space, search.settings, search.history.given
    plain = [space.point(at, [0] * len(space.attention_slots)) for at in range(len(space.backbones))]
    points = np.array([*(record.point for record in records), *plain])
    means, covariance = model.process.predict(model.rows(points), return_cov=True)
    means, covariance = means * model.scale.unit, covariance * model.scale.unit**2

    confirm, images = settings.confirm, search.history.study.data.tested("images")
    typical = Difference(0.0, _TYPICAL_SEEDS, 2 * model.noise**2, typical_image_variance(images))
    margin = typical.margin(error_rate(1, 2 * confirm.finalists))

    def chance(references: Floats, level: float) -> Floats:
        contrasts = np.hstack([np.eye(len(records)), -references])
        doubt = np.einsum("ij,ij->i", contrasts @ covariance, contrasts)
        spread = np.sqrt(doubt + typical.seed_variance / typical.seeds + typical.image_variance)
        return ndtr((contrasts @ means - level - margin) / spread)

    has_attention = np.array([bool(record.attention) for record in records])
    beats_rival = chance(np.array([_rival(search, record) for record in records]), 0.0) * has_attention
    if not (given and given.point and _is_within_limits(search, given)):
        return beats_rival
    loses_nothing = chance(np.eye(len(plain))[[plain.index(given.point)] * len(records)], -confirm.tolerance)
    costs = np.array([record.cost(settings.cost) for record in records])
    both = np.minimum(beats_rival, loses_nothing)
    return np.where(costs < (1 - SAME_COST_WITHIN) * given.cost(settings.cost), (both + loses_nothing) / 2, both)


def _rival(search: Search, record: ArchitectureRecord) -> Floats:
    """The plain backbone of the network's cost, as weights of the space's own: a line through the two nearest."""
    space, cost = search.space, "macs" if search.settings.cost == "macs" else "params"
    own = space.catalog.backbone(record.backbone)
    widths = {
        float(np.log(space.base_costs[at, int(cost == "macs")])): at
        for at, backbone in enumerate(space.backbones)
        if backbone.knobs | {"width": None} == own.knobs | {"width": None}
    }
    weights, target = np.zeros(len(space.backbones)), np.log(record.cost(cost))
    near, *others = sorted(widths, key=lambda size: abs(size - target))
    share = np.clip((target - near) / (others[0] - near), -1, 1) if others else 0.0
    weights[widths[near]] += 1 - share
    weights[widths[others[0] if others else near]] += share
    return weights
