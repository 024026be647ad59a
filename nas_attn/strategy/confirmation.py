"""Planning a round of confirmation before any of its runs is seen, and retraining on fresh seeds."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from nas_attn import attention
from nas_attn.analysis.confirmation import SAME_COST_WITHIN, finished_rounds, members, rounds
from nas_attn.analysis.difference import looks_up_to
from nas_attn.analysis.study import Study
from nas_attn.errors import UserError
from nas_attn.runners.interface import Job
from nas_attn.space.architecture import Architecture
from nas_attn.space.space import Space
from nas_attn.strategy.finalists import choose_finalists
from nas_attn.strategy.search import Phase, Search
from nas_attn.study.records import Ablation, Finalist, PhaseName, RoundRecord, Run
from nas_attn.study.settings import Candidate, Settings

_TIME_MARGIN = 1.25


def most_confirmation_runs(settings: Settings) -> int:
    """If every finalist shares one plain backbone, and none is widened."""
    confirm = settings.confirm
    networks = (confirm.finalists if settings.search.most_trials != 0 else 0) + len(settings.candidates)
    return (networks + bool(networks)) * (confirm.max_seeds if confirm.seeds == "auto" else confirm.seeds)


def candidate_architecture(candidate: Candidate, space: Space) -> Architecture:
    try:
        return space.candidate(candidate.backbone, candidate.attention)
    except UserError as error:
        made_for = f" (made for {candidate.model})" if candidate.model else ""
        raise UserError(f"an architecture{made_for} does not fit this study's model: {error}") from error


def plan_round(search: Search) -> RoundRecord | None:
    """The next round; None if there is nothing new to confirm, or no time for it."""
    settings, history = search.settings, search.history
    basis = settings.model_dump(mode="json", include={"search", "confirm", "candidates", "objectives", "constraints"})
    for candidate in basis["candidates"]:
        del candidate["name"]  # renaming must not open a round
    basis["searched"] = sum(run.phase != "confirm" for run in history.runs.values())
    # Without this, time left over from a round could open another, and spend error rate on nothing new.
    if settings.confirm.seeds == 0 or any(last.basis == basis for last in history.rounds[-1:]):
        return None
    own = [search.register(candidate_architecture(each, search.space), "candidate") for each in settings.candidates]
    chosen = [name for name in choose_finalists(search) if name not in own]
    finalists = [
        _with_references(search, name, "candidate" if name in own else "finalist")
        for name in dict.fromkeys(own + chosen)
    ]
    while len(members(finalists)) > 1:
        comparisons = sum(len(set(each.references.values())) for each in finalists)
        seeds = [search.seed("confirm", number) for number in range(_seed_count(search, finalists))]
        if len(seeds) >= 2:
            tolerance, is_sequential = settings.confirm.tolerance, settings.confirm.seeds == "auto"
            for last in history.rounds[-1:]:
                is_known = all(each in last.finalists for each in finalists) and set(seeds) <= set(last.seeds)
                if is_known and tolerance == last.tolerance and (is_sequential or not last.looks):
                    return None
            # Between two looks, every slot should have a run to train.
            step = max(search.runner().slots() // len(members(finalists)), 1)
            looks = looks_up_to(len(seeds), step, history.study.data.folds) if is_sequential else []
            return RoundRecord(len(history.rounds) + 1, finalists, comparisons, seeds, tolerance, basis, looks)
        finalists.pop()
    return None


def _with_references(search: Search, name: str, role: str) -> Finalist:
    architecture, records = search.architecture(name), search.history.architectures
    plain = search.register(architecture.plain, "plain")
    cost = "macs" if search.settings.cost == "macs" else "params"
    equal_cost: str | None = plain
    if abs(records[name].cost(cost) / records[plain].cost(cost) - 1) > SAME_COST_WITHIN:
        widened = search.space.catalog.widened(architecture, cost)
        equal_cost = search.register(widened, "widened") if widened else None
    role = role if architecture.attention else "plain"
    given = search.space.catalog.base.architecture({})
    model = search.register(given, "plain") if search.settings.confirm.against_model else None
    return Finalist(name, role, plain, equal_cost, model)


def _seed_count(search: Search, finalists: list[Finalist]) -> int:
    confirm, history = search.settings.confirm, search.history
    count = confirm.max_seeds if confirm.seeds == "auto" else confirm.seeds
    if search.settings.search.time is None:
        return count
    if not search.has_complete_run:
        return 0
    timed: dict[str, float] = {run.id: run.seconds for run in history.runs.values() if run.status == "complete"}
    done = {(run.id, run.seed) for run in history.runs.values() if run.phase == "confirm"}
    durations = {name: timed.get(name, search.seconds_per_run) for name in members(finalists)}
    # Workers may start anew, and the last run may start when all other slots are about to fall idle.
    start_up = search.worker_start_up or 0
    seconds = ((search.time_left - start_up) / _TIME_MARGIN - max(durations.values())) * search.runner().slots()
    for number in range(count):
        seconds -= sum(each for name, each in durations.items() if (name, search.seed("confirm", number)) not in done)
        if seconds < 0:
            return number
    return count


def plan_ablation(search: Search) -> list[tuple[str, int]]:
    """If the pick has modules that also bring convolutions, the runs that keep those and leave out all attention."""
    history, pick = search.history, Study(Path(), search.history).recommendation()
    judged = [each for each in finished_rounds(history) if pick and pick.id in each.ends]
    if not (pick and pick.win and judged):
        return []
    record = history.architectures[pick.id]
    kept = {
        site: spec | knobs
        for site, spec in record.attention.items()
        if (knobs := dict(attention.TYPES[spec["type"]].constant_gate)) and spec.get("multiscale", True)
    }
    if not kept:
        return []
    constant = search.register(Architecture.of(record.backbone, kept), "ablation")
    if constant == pick.id:
        return []
    if pick.id not in history.ablations:
        search.ledger.append(Ablation(pick.id, constant))
    return [(constant, seed) for seed in judged[-1].record.seeds[: judged[-1].ends[pick.id].seeds]]


class Retraining(Phase):
    """Trains each network on its seed, unless the study has done so, and scores it on the test split too."""

    def __init__(self, search: Search, name: PhaseName, wanted: Iterable[tuple[str, int]]) -> None:
        self.names = (name,)
        super().__init__(search)
        self._to_start: deque[tuple[str, int]] = deque()
        self._queue(wanted)

    @property
    def runs_to_start(self) -> int:
        return len(self._to_start)

    def start_next(self) -> Run | None:
        if not self._to_start:
            return None
        architecture_id, seed = self._to_start.popleft()
        return self.search.start(architecture_id, self.names[0], seed)

    def job(self, run: Run) -> Job:
        is_first = run.seed == self.search.seed(self.names[0], 0)
        return replace(super().job(run), test=True, inspect=is_first, train_on=self.history.study.train_on)

    def _queue(self, wanted: Iterable[tuple[str, int]]) -> None:
        begun = {(run.id, run.seed) for run in self.history.runs.values() if run.phase in self.names}
        self._to_start = deque(each for each in wanted if each not in begun)


class Confirmation(Retraining):
    """The latest round, one look after another."""

    def __init__(self, search: Search) -> None:
        super().__init__(search, "confirm", rounds(search.history)[-1].missing)

    def finished(self, run: Run) -> None:
        if self.runs_left == 0:
            self._queue(rounds(self.history)[-1].missing)
