"""How runs are placed on GPUs and gathered into trials."""

import math
import pickle
from collections import deque

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nas_attn
from nas_attn.errors import UserError
from nas_attn.runners.bridge import Bridge
from nas_attn.runners.cluster import Request
from nas_attn.runners.interface import Job
from nas_attn.runners.packing import Packing
from nas_attn.space.architecture import Architecture
from nas_attn.study.records import Outcome
from nas_attn.study.settings import ClusterSettings

GB = 2**30


def test_small_trials_share_a_gpu_and_large_ones_do_not():
    shares = [Packing.by_memory(peak * GB, 24 * GB, has_lanes=False).share for peak in (1, 5, 8, 30)]
    assert shares == [0.25, 0.3333, 0.5, 1]
    assert [Request(1, share).fits({"Resources": {"CPU": 7, "GPU": 2}}) for share in shares] == [7, 6, 4, 2]
    with_lanes = [Packing.by_memory(peak * GB, 24 * GB, has_lanes=True) for peak in (1, 5, 30)]
    assert with_lanes == [Packing(2, 4), Packing(1, 3), Packing(1, 1)]


def test_four_seeds_on_four_gpus_get_one_each():
    assert Packing(2, 4).spread(4, 4) == Packing(4, 1).spread(4, 4) == Packing(1, 1)


@settings(derandomize=True, max_examples=200)
@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 100), st.integers(2, 16))
def test_spreading_holds_a_fair_share_and_never_packs_denser(processes, lanes, runs, gpus):
    spread, fair = Packing(processes, lanes).spread(runs, gpus), math.ceil(runs / gpus)
    assert spread.processes <= processes and spread.lanes <= lanes
    assert min(fair, processes * lanes) <= spread.processes * spread.lanes < fair + spread.processes


class Jobs:
    width = None

    def __init__(self, *exclusive):
        plain = Architecture.of({}, {})
        self.waiting = deque(Job(run, plain, 0, exclusive=each) for run, each in enumerate(exclusive))
        self.told = []

    def ask(self):
        return self.waiting.popleft() if self.waiting else None

    def keep(self, run, progress):
        return True

    def tell(self, run, outcome):
        self.told.append((run, outcome.status))


class Halves:
    def plan(self, runs):
        return Request(1, 0.5), 3

    def capacity(self, request):
        return 9


def trials(link):
    found = []
    while isinstance(config := link.suggest(name := str(len(found))), dict):
        link.start(name)
        found.append(([job.run for job in pickle.loads(config["jobs"])], config["gpus"]))
    return found


def test_a_job_that_ran_out_of_memory_gets_a_trial_and_a_gpu_to_itself():
    link = Bridge(Jobs(False, False, True, False, False, False, False), Halves(), ClusterSettings())
    assert trials(link) == [([0, 1], 0.5), ([2], 1), ([3, 4, 5], 0.5), ([6], 0.5)]


def test_concurrency_counts_runs_and_a_lost_trial_loses_only_those_not_told():
    link = Bridge(queue := Jobs(*[False] * 9), Halves(), ClusterSettings(concurrency=4))
    assert trials(link) == [([0, 1, 2], 0.5), ([3], 0.5)]
    assert link.keep("0", {"reports": pickle.dumps({0: Outcome("stopped"), 1: Outcome("diverged")})})
    link.end("0", {"cause": "its node died"})
    assert queue.told == [(1, "diverged"), (0, "lost"), (2, "lost")]


@pytest.mark.parametrize(
    "listed, wish, said", [(0, 1, "asks for a GPU, but torch finds none"), (1, "auto", "has a GPU, but torch")]
)
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a usable GPU")
def test_a_missing_or_unusable_gpu_is_refused_before_the_data_are_read(tiny, tmp_path, monkeypatch, listed, wish, said):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: listed)
    with pytest.raises(UserError, match=said):
        nas_attn.search(tiny | {"data": str(tmp_path), "cluster": {"gpus_per_trial": wish}}, tmp_path / "out")


def test_each_new_trial_takes_over_one_lingering_actor():
    def goes_on(name, *runs):
        return link.keep(name, {"reports": pickle.dumps(dict.fromkeys(runs, Outcome("complete")))})

    link = Bridge(queue := Jobs(*[False] * 6), Halves(), ClusterSettings())
    trials(link)
    assert goes_on("0", 0, 1, 2) and goes_on("1", 3, 4, 5)
    queue.waiting.append(Job(6, Architecture.of({}, {}), 0))
    link.suggest("2")
    assert [goes_on("0"), goes_on("1")] == [False, True]
