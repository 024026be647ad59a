"""Choosing what to confirm, and with how many seeds, before any confirmation run is seen."""

from collections import Counter

from nas_attn.analysis.confirmation import REFERENCES, members
from nas_attn.analysis.pareto import pareto_ranks
from nas_attn.analysis.verdicts import seeds_for
from nas_attn.errors import UserError
from nas_attn.search.books import Books
from nas_attn.space.architecture import Architecture
from nas_attn.space.space import Space
from nas_attn.study.ledger import Record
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


def plan_round(books: Books) -> Record | None:
    """The fields of the next `round` record; None if there is nothing new to confirm, or no time for it."""
    settings, history = books.settings, books.history
    basis = settings.model_dump(mode="json", include={"search", "confirm", "candidates", "objectives", "constraints"})
    basis["searched"] = sum(run["phase"] != "confirm" for run in history.runs.values())
    # Without this, time left over from a round could open another, and spend error rate on nothing new.
    if settings.confirm.seeds == 0 or any(last["basis"] == basis for last in history.rounds[-1:]):
        return None
    own = [books.register(candidate_architecture(each, books.space), "candidate") for each in settings.candidates]
    chosen = [name for name in _choose(books) if name not in own]
    finalists = [
        _with_references(books, name, "candidate" if name in own else "finalist")
        for name in dict.fromkeys(own + chosen)
    ]
    while len(members({"finalists": finalists})) > 1:
        pairs = {(each["id"], each[key]) for each in finalists for key in REFERENCES}
        comparisons = sum(reference not in (None, name) for name, reference in pairs)
        seeds = [books.seed("confirm", number) for number in range(_seed_count(books, finalists, comparisons))]
        if len(seeds) >= 2:
            tolerance = settings.confirm.tolerance
            for last in history.rounds[-1:]:
                is_known = all(each in last["finalists"] for each in finalists) and set(seeds) <= set(last["seeds"])
                if is_known and tolerance == last["tolerance"]:
                    return None
            number = len(history.rounds) + 1
            return {
                "number": number,
                "finalists": finalists,
                "comparisons": comparisons,
                "seeds": seeds,
                "tolerance": tolerance,
                "basis": basis,
            }
        finalists.pop()
    return None


def _choose(books: Books) -> list[str]:
    """By the model's estimates: the best, the best with attention, the cheapest near the best, then the front."""
    history, settings = books.history, books.settings
    balance: Counter[str] = Counter()
    for run in history.runs.values():
        if run["phase"] != "confirm":
            balance[run["id"]] += {"complete": 1, "diverged": -1, "failed": -1}.get(run["status"], 0)
    records = [
        history.architectures[name] | {"accuracy": estimate}
        for name, estimate in history.estimates.get("accuracy", {}).items()
        if balance[name] > 0
        if all(history.architectures[name].get(cost, 0) <= limit for cost, limit in settings.constraints.limits.items())
    ]
    if not records:
        return []
    records.sort(key=lambda record: -record["accuracy"])
    costs = settings.costs or ["params"]
    columns = {name: [record.get(name, 0) for record in records] for name in ("accuracy", *costs)}
    ranks = dict(zip((record["id"] for record in records), pareto_ranks(columns, list(columns)), strict=True))
    with_attention = [record for record in records if record["attention"]]
    near_best = [
        record for record in records if record["accuracy"] >= records[0]["accuracy"] - settings.confirm.tolerance
    ]
    cheapest = min(near_best, key=lambda record: record.get(costs[0], 0))
    along_front = sorted(with_attention, key=lambda record: ranks[record["id"]])
    ordered = {record["id"]: record for record in [*with_attention[:1], records[0], cheapest, *along_front]}
    chosen: list[str] = []
    for name, record in ordered.items():
        # A plain backbone that is retrained anyway, as another finalist's reference, takes no place.
        is_reference = not record["attention"] and any(ordered[each]["plain_id"] == name for each in chosen)
        if len(chosen) < settings.confirm.finalists and not is_reference:
            chosen.append(name)
    return chosen


def _with_references(books: Books, name: str, role: str) -> Record:
    architecture, records = books.architecture(name), books.history.architectures
    plain = books.register(architecture.plain, "plain")
    cost = "macs" if books.settings.costs[:1] == ["macs"] else "params"
    equal_cost: str | None = plain
    if abs(records[name][cost] / records[plain][cost] - 1) > SAME_COST_WITHIN:
        widened = books.space.catalog.widened(architecture, cost)
        equal_cost = books.register(widened, "widened") if widened and widened != architecture.plain else None
    role = role if architecture.attention else "plain"
    given = books.space.catalog.base.architecture({})
    model = books.register(given, "plain") if books.settings.confirm.against_model else None
    return {"id": name, "role": role, "plain": plain, "equal_cost": equal_cost, "model": model}


def _seed_count(books: Books, finalists: list[Record], comparisons: int) -> int:
    confirm, history = books.settings.confirm, books.history
    if confirm.seeds != "auto":
        count = confirm.seeds
    elif history.estimates.get("runs", 0) < _RUNS_TO_MEASURE_NOISE:
        count = confirm.max_seeds
    else:
        images = history.study["data"]["images"]["test"]
        count = seeds_for(history.estimates["noise"], images, comparisons, confirm.tolerance, confirm.max_seeds)
    if books.settings.search.time is None:
        return count
    if not books.has_complete_run:
        return 0
    timed: dict[str, float] = {
        run["id"]: run["seconds"] for run in history.runs.values() if run["status"] == "complete"
    }
    done = {(run["id"], run["seed"]) for run in history.runs.values() if run["phase"] == "confirm"}
    durations = {name: timed.get(name, books.seconds_per_run) for name in members({"finalists": finalists})}
    # Workers start anew, and the last run may start when all other slots are about to fall idle.
    start_up = books.worker_start_up or 0
    seconds = ((books.time_left - start_up) / _TIME_MARGIN - max(durations.values())) * books.slots()
    for number in range(count):
        seconds -= sum(each for name, each in durations.items() if (name, books.seed("confirm", number)) not in done)
        if seconds < 0:
            return number
    return count
