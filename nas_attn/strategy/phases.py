"""The phases of a search, in order. Resuming, extending and starting anew are all this one path."""

from collections.abc import Iterator
from pathlib import Path

from nas_attn.analysis.confirmation import members
from nas_attn.analysis.study import Study
from nas_attn.errors import UserError
from nas_attn.runners import latency
from nas_attn.runners.interface import Job
from nas_attn.search.proposer import Proposer
from nas_attn.space.space import Space
from nas_attn.strategy.confirmation import Confirmation, Retraining, plan_ablation, plan_round
from nas_attn.strategy.exploration import Exploration, record_estimates
from nas_attn.strategy.search import Phase, Search
from nas_attn.study.records import DeviceCheck, Outcome


def phases(search: Search) -> Iterator[Phase]:
    """Each phase must have run before the next is asked for."""
    history = search.history
    if search.settings.needs_latency:
        given = history.architectures[search.register(latency.GIVEN, "plain")]
        if given.latency is None:
            search.ledger.append(search.runner().measure(latency.given_latency))
        if not history.latency_parts:
            search.ledger.append(search.runner().measure(latency.latency_parts, given.latency))
        search.space.constraints = history.limits
        assert history.latency_parts
        search.space.set_latencies(history.latency_parts.base, history.latency_parts.added)
        check_satisfiable(search.space)
    if history.rounds:
        yield Confirmation(search)
    yield Exploration(search)
    record_estimates(search)
    _record_latencies(search, [run.id for run in history.runs.values() if run.status == "complete"])
    if planned := plan_round(search):
        search.ledger.append(planned)
        _record_latencies(search, members(planned.finalists))
        yield Confirmation(search)
    if ablation := plan_ablation(search):
        _record_latencies(search, [name for name, _ in ablation])
        yield Retraining(search, "confirm", ablation)
    record_estimates(search)


class Succession:
    """The phases as one queue, so that a runner keeps its workers from each to the next.

    With `pauses`, the queue ends with each phase, and goes on after `advance`.
    """

    def __init__(self, phases: Iterator[Phase], pauses: bool) -> None:
        self._phases, self._pauses = phases, pauses

    def advance(self) -> bool:
        if following := next(self._phases, None):
            self._phase = following
        return following is not None

    def ask(self) -> Job | None:
        while not (job := self._phase.ask()):
            if self._pauses or self._phase.is_busy or self.out_of_time or not self.advance():
                return None
        return job

    def keep(self, run: int, progress: Outcome) -> bool:
        return self._phase.keep(run, progress)

    def tell(self, run: int, outcome: Outcome | DeviceCheck) -> None:
        self._phase.tell(run, outcome)

    @property
    def width(self) -> int | None:
        return self._phase.width

    @property
    def out_of_time(self) -> bool:
        return self._phase.out_of_time


def check_satisfiable(space: Space) -> None:
    space.check_constraints()
    if Proposer(space, "grid").ask(0) is None:
        raise UserError(f"constraints: no network of the space meets all of {dict(space.constraints)} at once")


def time_the_pick(search: Search) -> None:
    """Fewer parameters or MACs need not mean less time. This must wait until no worker holds the device."""
    history, pick = search.history, Study(Path(), search.history).recommendation()
    is_cheaper = pick and pick.win in ("cheaper", "both") and search.settings.cost != "latency"
    if pick and is_cheaper and pick.id not in history.relative_latencies:
        search.ledger.append(search.runner().measure(latency.relative_latency, search.architecture(pick.id)))


def _record_latencies(search: Search, names: list[str]) -> None:
    history = search.history
    untimed = [
        search.architecture(name) for name in dict.fromkeys(names) if history.architectures[name].latency is None
    ]
    if search.settings.needs_latency and untimed and history.given:
        limit = history.limits.get("latency", float("inf"))
        for timing in search.runner().measure(latency.latencies, untimed, history.given.latency, limit):
            search.ledger.append(timing)
