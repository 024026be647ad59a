"""The course of a search. Resuming, extending and starting anew are all this one path."""

from collections.abc import Iterator
from typing import Any, Protocol

from nas_attn.analysis.confirmation import members
from nas_attn.errors import UserError
from nas_attn.search.books import Books
from nas_attn.search.estimates import record_estimates
from nas_attn.search.exploration import Exploration
from nas_attn.search.finalists import plan_round
from nas_attn.search.phase import Phase
from nas_attn.search.proposer import Proposer
from nas_attn.search.retraining import Retraining
from nas_attn.space.architecture import Architecture
from nas_attn.space.space import Space


class Stopwatch(Protocol):
    """Measures while no run is training."""

    def latency_parts(self) -> dict[str, Any]: ...

    def latencies(self, architectures: list[Architecture]) -> list[float]: ...


def phases(books: Books, stopwatch: Stopwatch) -> Iterator[Phase]:
    """Each phase must have run before the next is asked for."""
    history = books.history
    if books.settings.needs_latency:
        if not history.latency_parts:
            books.ledger.append("latency_parts", **stopwatch.latency_parts())
        books.space.set_latencies(history.latency_parts["base"], history.latency_parts["added"])
        check_satisfiable(books.space)
    for record in history.rounds[-1:]:
        yield Retraining.of_round(books, record)
    yield Exploration(books)
    record_estimates(books)
    _record_latencies(books, stopwatch, [run["id"] for run in history.runs.values() if run["status"] == "complete"])
    if planned := plan_round(books):
        books.ledger.append("round", **planned)
        _record_latencies(books, stopwatch, members(planned))
        yield Retraining.of_round(books, planned)


def check_satisfiable(space: Space) -> None:
    space.check_constraints()
    if Proposer(space, "grid").ask(0) is None:
        raise UserError(f"constraints: no network of the space meets all of {dict(space.constraints)} at once")


def _record_latencies(books: Books, stopwatch: Stopwatch, names: list[str]) -> None:
    names = [name for name in dict.fromkeys(names) if "latency" not in books.history.architectures[name]]
    if books.settings.needs_latency and names:
        for name, latency in zip(names, stopwatch.latencies(list(map(books.architecture, names))), strict=True):
            books.ledger.append("latency", id=name, latency=latency)
