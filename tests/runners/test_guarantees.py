"""What `Runner` promises, for every runner, with real training."""

import os
import threading
from collections import deque
from contextlib import contextmanager
from unittest.mock import patch

import pytest

from nas_attn.driver.commands import open_runner
from nas_attn.driver.setup import set_up
from nas_attn.errors import StudyError
from nas_attn.guest import as_guest, threads
from nas_attn.runners import latency
from nas_attn.runners.interface import Job
from nas_attn.space.architecture import Architecture
from nas_attn.study.folder import FolderStore, weights_name
from nas_attn.study.loading import load_settings

PLAIN, GATED, IMPOSSIBLE = (
    Architecture.of({}, attention) for attention in ({}, {"stem": {"type": "se"}}, {"nowhere": {"type": "se"}})
)
STUDY = {
    "model": {"name": "resnet8", "width": 0.25, "stem_stride": 2},
    "data": {"source": "fashion-mnist-sample", "image_size": 14, "max_train": 128, "max_val": 100, "max_test": 100},
    "space": {"attention": ["none", "se"], "where": {"per": "network", "position": "after"}},
    "training": {"epochs": 3},
    "search": {"early_stopping": True},  # so that workers report after each epoch
}


class Jobs:
    width = None

    def __init__(self, folder, *jobs, keep=lambda jobs: True):
        self.folder, self.waiting, self._keep = folder, deque(jobs), keep
        self.told, self.had_weights, self.threads, self.out_of_time = [], [], set(), False

    def ask(self):
        self.threads.add(threading.current_thread())
        return self.waiting.popleft() if self.waiting and not self.out_of_time else None

    def keep(self, run, progress):
        return self._keep(self)

    def tell(self, run, outcome):
        self.threads.add(threading.current_thread())
        self.told.append((run, outcome))
        self.had_weights.append((self.folder / weights_name(run)).is_file())


@contextmanager
def started(name, folder):
    cluster = {"runner": name, "cpus_per_trial": 1, "gpus_per_trial": 0, "concurrency": 1}
    with (
        patch.dict(os.environ, HOME=str(folder)),  # for Ray's token
        as_guest(),
        set_up(load_settings(STUDY | {"cluster": cluster}), STUDY, progress=False) as setup,
        open_runner(setup, folder, GATED) as runner,
    ):
        yield runner, folder, setup


@pytest.fixture(scope="module", params=["local", "ray"])
def running(request, tmp_path_factory):
    with started(request.param, tmp_path_factory.mktemp("study")) as parts:
        yield parts


def test_each_job_is_told_once_with_the_scores_that_it_gets_anywhere(running, tmp_path):
    runner, folder, setup = running
    jobs = [Job(0, PLAIN, 1), Job(1, IMPOSSIBLE, 1), Job(2, GATED, 2, test=True)]
    runner.run(queue := Jobs(folder, *jobs))
    assert runner.slots() == 1
    assert [(run, each.status) for run, each in queue.told] == [(0, "complete"), (1, "failed"), (2, "complete")]
    assert queue.had_weights == [True, False, True] and "nowhere" in queue.told[1][1].error
    assert queue.threads == {threading.current_thread()}
    with threads(1):
        *_, expected = setup.worker("cpu").run(jobs[2], FolderStore(tmp_path))
    assert vars(queue.told[2][1]) | {"seconds": 0} == vars(expected) | {"seconds": 0}


def test_a_run_is_stopped_when_the_queue_says_so_and_abandoned_when_time_is_up(running):
    def stop_then_run_out(queue):
        queue.out_of_time = bool(queue.told)
        return queue.out_of_time

    runner, folder, _ = running
    runner.run(queue := Jobs(folder, Job(3, PLAIN, 1), Job(4, PLAIN, 2), Job(5, PLAIN, 3), keep=stop_then_run_out))
    assert [(run, each.status, len(each.curve)) for run, each in queue.told] == [(3, "stopped", 1)]
    assert len(queue.waiting) == 1


def test_an_error_of_the_queue_or_the_folder_ends_the_call(running):
    runner, folder, _ = running
    with pytest.raises(ZeroDivisionError):
        runner.run(Jobs(folder, Job(6, PLAIN, 1), keep=lambda _: 1 / 0))
    (folder / weights_name(7)).mkdir(parents=True)
    with pytest.raises(StudyError, match="cannot write"):
        runner.run(queue := Jobs(folder, Job(7, PLAIN, 1)))
    assert not queue.told


def test_latency_is_measured_for_networks_and_parts(running):
    runner, *_ = running
    timings, parts = runner.measure(latency.latencies, [PLAIN, GATED], 2.0), runner.measure(latency.latency_parts, 2.0)
    assert timings[0].latency == pytest.approx(2, rel=0.3) and timings[1].low <= timings[1].latency <= timings[1].high
    assert parts.base == [2.0]
    assert parts.added[0][0][0] == 0 < parts.added[0][0][1]
