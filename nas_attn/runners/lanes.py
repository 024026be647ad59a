"""Several runs side by side in one process.

Processes only take turns on a GPU, and one small network leaves most of it idle. Streams of one process overlap.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import cache

import torch

from nas_attn.runners.interface import Job, Reports, is_final
from nas_attn.runners.worker import Worker
from nas_attn.study.folder import Store


def side_by_side(worker: Worker, jobs: Sequence[Job], store: Store) -> Generator[Reports, None, None]:
    """The jobs take turns, a step each. Whenever a turn has brought reports, yield them."""
    with ExitStack() as stack:
        stack.callback(worker.release)
        running = {job.run: stack.enter_context(closing(worker.run(job, store))) for job in jobs}
        lanes = {run: _Lane(number) for number, run in enumerate(running) if len(jobs) > 1}
        while running:
            reports: Reports = {}
            for run, steps in running.items():
                with lanes[run].entered() if lanes else nullcontext():
                    if report := next(steps):
                        reports[run] = report
            running = {run: steps for run, steps in running.items() if not (run in reports and is_final(reports[run]))}
            if reports:
                yield reports


class _Lane:
    """A stream, and a state of the GPU's default generator, so that a run's dropout is the same as on its own."""

    def __init__(self, number: int) -> None:
        self._stream = _stream(number)
        self._default = torch.cuda.default_generators[torch.cuda.current_device()]
        self._state = self._default.clone_state()

    @contextmanager
    def entered(self) -> Iterator[None]:
        outer = self._default.graphsafe_get_state()
        self._default.graphsafe_set_state(self._state)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            self._state = self._default.graphsafe_get_state()
            self._default.graphsafe_set_state(outer)


@cache
def _stream(number: int) -> torch.cuda.Stream:
    """Kept, because each stream that has been used holds workspaces for good."""
    return torch.cuda.Stream()
