"""Live progress on standard error: runs done, time left and the front so far."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from nas_attn.analysis.study import Study
from nas_attn.analysis.wording import amount, duration
from nas_attn.strategy.search import Phase, Search

_TITLES = {"baseline": "Searching", "confirm": "Confirming", "train": "Training"}
_FRONT_ROWS = 8
_SHARE_OF_TIME = 0.02
"""Drawing the front reads the whole history, so it is redrawn more rarely as that grows."""


class Display:
    """A table that redraws itself on a terminal; elsewhere, a line for each finished run."""

    def __init__(self, search: Search, study: Study, phase: Phase, live: Live) -> None:
        self._search, self._study, self._phase, self._live = search, study, phase, live
        self._seen, self._done = len(search.history.order), 0
        self._front: list[tuple[str, ...]] = []
        self._next_front_at = 0.0

    def update(self) -> None:
        history, console = self._search.history, self._live.console
        ended = [history.runs[run] for event, run in history.order[self._seen :] if event != "start"]
        self._seen, self._done = len(history.order), self._done + len(ended)
        if ended and time.monotonic() > self._next_front_at:
            self._read_front()
        for run in ended:
            if run.error or not console.is_terminal:
                result = f"{run.accuracy:.2f}" if run.accuracy is not None else run.error or ""
                label = history.architectures[run.id].label
                ending = f"run {run.run} {run.status} {result}"
                line = f"{self._headline()}, {len(self._front)} on the front | {ending} | {label}"
                console.print(Text(line), soft_wrap=True)
        if console.is_terminal:
            self._live.update(self._render())

    def _headline(self) -> str:
        search, left = self._search, self._phase.runs_left
        seconds = min(
            search.time_left, float("inf") if left is None else left * search.seconds_per_run / search.runner().slots()
        )
        count = f"{self._done}" if left is None else f"{self._done}/{self._done + left}"
        return f"{_TITLES[self._phase.names[0]]}: {count} runs" + (
            f", about {duration(seconds)} left" if seconds else ""
        )

    def _read_front(self) -> None:
        start = time.monotonic()
        self._front = [
            (row.architecture, f"{row.estimate:.2f}", amount(row.params), amount(row.macs), f"{row.efficiency:.1f}")
            for row in Study(self._study.folder, self._search.history).front().itertuples()
        ]
        self._next_front_at = start + (time.monotonic() - start) / _SHARE_OF_TIME

    def _render(self) -> RenderableType:
        table = Table("Front so far", "estimate", "params", "MACs", "E", box=None)
        for row in self._front[-_FRONT_ROWS:]:
            table.add_row(*map(Text, row))
        left = self._phase.runs_left
        bar = ProgressBar(None if left is None else self._done + left, self._done, width=40)
        return Group(Text(self._headline()), bar, Text(), table)


@contextmanager
def showing(search: Search, study: Study, phase: Phase, enabled: bool) -> Iterator[None]:
    if not enabled:
        yield
        return
    with Live(console=Console(stderr=True), transient=True, redirect_stdout=False) as live:
        display = Display(search, study, phase, live)
        search.on_change = display.update
        display.update()
        yield
    search.on_change = lambda: None
