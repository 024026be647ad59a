"""Choosing what to confirm before any confirmation run is seen, and retraining it on fresh seeds."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace

from nas_attn.analysis.confirmation import members, seeds_for
from nas_attn.analysis.pareto import pareto_ranks
from nas_attn.errors import UserError
from nas_attn.runners.interface import Job
from nas_attn.space.architecture import Architecture
from nas_attn.space.space import Space
from nas_attn.strategy.search import Phase, Search
from nas_attn.study.records import Finalist, PhaseName, RoundRecord, Run
from nas_attn.study.settings import Candidate, Settings

SAME_COST_WITHIN = 0.05
"""A finalist that costs less than this much more than its plain backbone needs no widened one."""
_RUNS_TO_MEASURE_NOISE = 10
_TIME_MARGIN = 1.25


def most_confirmation_runs(settings: Settings) -> int:
    """If every finalist shares one plain backbone, and none is widened."""
    confirm = settings.confirm
    networks = (confirm.finalists if settings.search.most_trials != 0 else 0) + len(settings.candidates)
    return (networks + bool(networks)) * (confirm.max_seeds if confirm.seeds == "auto" else confirm.seeds)


def candidate_architecture(candidate: Candidate, space: Space) -> Architecture:
    try:
        backbone = space.catalog.backbone(candidate.backbone)
        architecture = backbone.architecture(backbone.resolve(candidate.attention))
        space.catalog.counts(architecture)
        return space.locate(architecture)[0]
    except UserError as error:
        made_for = f" (made for {candidate.model})" if candidate.model else ""
        raise UserError(f"an architecture{made_for} does not fit this study's model: {error}") from error


def plan_round(search: Search) -> RoundRecord | None:
    """The next round; None if there is nothing new to confirm, or no time for it."""
    settings, history = search.settings, search.history
    basis = settings.model_dump(mode="json", include={"search", "confirm", "candidates", "objectives", "constraints"})
    basis["searched"] = sum(run.phase != "confirm" for run in history.runs.values())
    # Without this, time left over from a round could open another, and spend error rate on nothing new.
    if settings.confirm.seeds == 0 or any(last.basis == basis for last in history.rounds[-1:]):
        return None
    own = [search.register(candidate_architecture(each, search.space), "candidate") for each in settings.candidates]
    chosen = [name for name in _choose(search) if name not in own]
    finalists = [
        _with_references(search, name, "candidate" if name in own else "finalist")
        for name in dict.fromkeys(own + chosen)
    ]
    while len(members(finalists)) > 1:
        comparisons = sum(len(set(each.references.values())) for each in finalists)
        seeds = [search.seed("confirm", number) for number in range(_seed_count(search, finalists, comparisons))]
        if len(seeds) >= 2:
            tolerance = settings.confirm.tolerance
            for last in history.rounds[-1:]:
                is_known = all(each in last.finalists for each in finalists) and set(seeds) <= set(last.seeds)
                if is_known and tolerance == last.tolerance:
                    return None
            return RoundRecord(len(history.rounds) + 1, finalists, comparisons, seeds, tolerance, basis)
        finalists.pop()
    return None


def _choose(search: Search) -> list[str]:
    """By the model's estimates: the best, the best with attention, the cheapest near the best, then the front."""
    history, settings = search.history, search.settings
    balance: Counter[str] = Counter()
    for run in history.runs.values():
        if run.phase != "confirm":
            balance[run.id] += {"complete": 1, "diverged": -1, "failed": -1}.get(run.status, 0)
    estimates = history.estimates.accuracy
    records = [
        history.architectures[name]
        for name in estimates
        if balance[name] > 0
        if all(history.architectures[name].cost(cost) <= limit for cost, limit in settings.constraints.limits.items())
    ]
    if not records:
        return []
    records.sort(key=lambda record: -estimates[record.id])
    costs = settings.costs or ["params"]
    columns = {name: [record.cost(name) for record in records] for name in costs}
    columns["accuracy"] = [estimates[record.id] for record in records]
    ranks = dict(zip((record.id for record in records), pareto_ranks(columns, list(columns)), strict=True))
    with_attention = [record for record in records if record.attention]
    near_best = [
        record for record in records if estimates[record.id] >= estimates[records[0].id] - settings.confirm.tolerance
    ]
    cheapest = min(near_best, key=lambda record: record.cost(costs[0]))
    along_front = sorted(with_attention, key=lambda record: ranks[record.id])
    ordered = {record.id: record for record in [*with_attention[:1], records[0], cheapest, *along_front]}
    chosen: list[str] = []
    for name, record in ordered.items():
        # A plain backbone that is retrained anyway, as another finalist's reference, takes no place.
        is_reference = not record.attention and any(ordered[each].plain_id == name for each in chosen)
        if len(chosen) < settings.confirm.finalists and not is_reference:
            chosen.append(name)
    return chosen


def _with_references(search: Search, name: str, role: str) -> Finalist:
    architecture, records = search.architecture(name), search.history.architectures
    plain = search.register(architecture.plain, "plain")
    cost = "macs" if search.settings.costs[:1] == ["macs"] else "params"
    equal_cost: str | None = plain
    if abs(records[name].cost(cost) / records[plain].cost(cost) - 1) > SAME_COST_WITHIN:
        widened = search.space.catalog.widened(architecture, cost)
        equal_cost = search.register(widened, "widened") if widened and widened != architecture.plain else None
    role = role if architecture.attention else "plain"
    given = search.space.catalog.base.architecture({})
    model = search.register(given, "plain") if search.settings.confirm.against_model else None
    return Finalist(name, role, plain, equal_cost, model)


def _seed_count(search: Search, finalists: list[Finalist], comparisons: int) -> int:
    confirm, history = search.settings.confirm, search.history
    if confirm.seeds != "auto":
        count = confirm.seeds
    elif history.estimates.runs < _RUNS_TO_MEASURE_NOISE:
        count = confirm.max_seeds
    else:
        images = history.study.data.images["test"]
        count = seeds_for(history.estimates.noise, images, comparisons, confirm.tolerance, confirm.max_seeds)
    if search.settings.search.time is None:
        return count
    if not search.has_complete_run:
        return 0
    timed: dict[str, float] = {run.id: run.seconds for run in history.runs.values() if run.status == "complete"}
    done = {(run.id, run.seed) for run in history.runs.values() if run.phase == "confirm"}
    durations = {name: timed.get(name, search.seconds_per_run) for name in members(finalists)}
    # Workers start anew, and the last run may start when all other slots are about to fall idle.
    start_up = search.worker_start_up or 0
    seconds = ((search.time_left - start_up) / _TIME_MARGIN - max(durations.values())) * search.runner().slots()
    for number in range(count):
        seconds -= sum(each for name, each in durations.items() if (name, search.seed("confirm", number)) not in done)
        if seconds < 0:
            return number
    return count


class Retraining(Phase):
    def __init__(self, search: Search, name: PhaseName, architectures: Sequence[str], seeds: Sequence[int]) -> None:
        self.names, self._first_seed = (name,), seeds[0]
        super().__init__(search)
        begun = {(run.id, run.seed) for run in self.history.runs.values() if run.phase == name}
        self._to_start = deque((each, seed) for seed in seeds for each in architectures if (each, seed) not in begun)

    @classmethod
    def of_round(cls, search: Search, record: RoundRecord) -> "Retraining":
        return cls(search, "confirm", members(record.finalists), record.seeds)

    @property
    def runs_to_start(self) -> int:
        return len(self._to_start)

    def start_next(self) -> Run | None:
        if not self._to_start:
            return None
        architecture_id, seed = self._to_start.popleft()
        return self.search.start(architecture_id, self.names[0], seed)

    def job(self, run: Run) -> Job:
        train_on = self.history.study.train_on
        return replace(super().job(run), test=True, inspect=run.seed == self._first_seed, train_on=train_on)
