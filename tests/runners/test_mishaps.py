"""What a run meets on its machine: the working directory, other users, a killed worker and a full disk."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import ray

import nas_attn
from nas_attn.driver.commands import open_runner
from nas_attn.driver.setup import set_up
from nas_attn.errors import StudyError
from nas_attn.guest import as_guest
from nas_attn.runners.bridge import _cause
from nas_attn.runners.interface import Job
from nas_attn.space.architecture import Architecture
from nas_attn.study.loading import load_settings
from tests.runners.test_guarantees import Jobs

PLAIN = Architecture.of({}, {})
KILLS_ITS_WORKER = 9
OWN = f"""
import os, pathlib, signal
from torch import nn

def build(classes, channels):
    width = int(pathlib.Path("data/width").read_text())
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)
    return nn.Sequential(nn.Conv2d(channels, width, 3), *head)

def train(model, seed):
    if seed == {KILLS_ITS_WORKER}:
        os.kill(os.getpid(), signal.SIGKILL)
    return dict(accuracy=model[0].out_channels + int(pathlib.Path("data/bonus").read_text()))
"""
CLIENT = """
import sys, ray
print(ray._raylet.GcsClient(address=sys.argv[1]).internal_kv_put(b"key", b"value", True), "written")
"""
# Every write to /dev/full fails as on a full disk. The first run is spared.
FILLS_THE_DISK = """
import pathlib, torch

class Logging(torch.utils.data.Dataset):
    def __getitem__(self, index):
        pathlib.Path("log").write_text("read")
        return 0

def read_in_another_process():
    batches = iter(torch.utils.data.DataLoader(Logging(), sampler=[0], num_workers=1, multiprocessing_context="fork"))
    try:
        next(batches)
    finally:
        list(batches)  # ends the process now; collecting it as garbage takes five seconds

def train(model, seed):
    if (spared := pathlib.Path("spared")).exists():
        {write}
    spared.touch()
    return dict(accuracy=50, test_accuracy=50)
"""


@contextmanager
def own_model_under(runner, tiny, folder):
    for name, content in {"code/own.py": OWN, "data/width": "8", "data/bonus": "50"}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content)
    study = tiny | {
        "model": "code/own.py:build",
        "space": {"attention": ["none"]},
        "training": {"function": "code/own.py:train"},
        "cluster": {"runner": runner, "cpus_per_trial": 1, "gpus_per_trial": 0, "concurrency": 1},
    }
    with (
        as_guest(),
        set_up(load_settings(study), study, progress=False) as setup,
        open_runner(setup, folder, PLAIN) as started,
    ):
        yield started


def scores(queue):
    return [outcome.accuracy or outcome.error for _, outcome in queue.told]


def client_output(environment):
    command = [sys.executable, "-c", CLIENT, ray.get_runtime_context().gcs_address]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=100)
    return done.stdout + done.stderr


def test_relative_paths_start_from_the_working_directory(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with own_model_under("local", tiny, tmp_path) as runner:
        runner.run(queue := Jobs(tmp_path, Job(0, PLAIN, 1), Job(1, PLAIN, 2)))
    assert scores(queue) == [58, 58]


def test_a_private_ray_refuses_strangers_keeps_the_directory_and_says_why_a_worker_was_lost(
    tiny, tmp_path, monkeypatch
):
    """One test, because a Ray and a worker take seconds to start."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")  # as for some cluster of the user's
    with own_model_under("ray", tiny, tmp_path) as runner:
        stranger = {name: value for name, value in os.environ.items() if not name.startswith("RAY_AUTH")}
        assert "1 written" in client_output(os.environ)
        for claim in ({"RAY_AUTH_MODE": "disabled"}, {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "guess"}):
            output = client_output(stranger | claim)
            assert "1 written" not in output and "AuthenticationError" in output
        command_lines = [" ".join(each.cmdline()) for each in psutil.Process().children()]
        assert "raylet" in str(command_lines) and os.environ["RAY_AUTH_TOKEN"] not in str(command_lines)

        runner.run(queue := Jobs(tmp_path, Job(0, PLAIN, 1), Job(1, PLAIN, 2), Job(2, PLAIN, KILLS_ITS_WORKER)))
    assert scores(queue)[:2] == [58, 58]
    lost = queue.told[2][1]
    assert lost.status == "lost" and re.match("its (process crashed or was killed|node or process stopped)", lost.error)
    assert os.environ["RAY_AUTH_MODE"] == "disabled" and not (tmp_path / ".ray/auth_token").exists()


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (
            "ray.exceptions.OutOfMemoryError: 1 worker(s) were killed due to the node running low on memory.\n"
            "Refer to the documentation on how to address the out of memory issue",
            "its node ran low on memory",
        ),
        (
            "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.\n"
            "The actor died because its node has died. Node Id: 88c4\n\tthe actor's node was terminated unexpectedly",
            "its node died",
        ),
        (
            "ray.exceptions.ActorUnavailableError: The actor cf21 is unavailable: RPC error: Socket closed",
            "its node or process stopped answering",
        ),
        (
            "ray.exceptions.RayTaskError(AcceleratorError): ray::Trainable.train()\n"
            "torch.AcceleratorError: CUDA error: device-side assert triggered\n"
            "For debugging consider passing CUDA_LAUNCH_BLOCKING=1",
            "torch.AcceleratorError: CUDA error: device-side assert triggered",
        ),
    ],
)
def test_the_cause_of_a_loss_is_picked_from_tunes_report(error, cause):
    assert _cause(f"Failure # 1 (occurred at noon)\nTraceback (most recent call last):\n{error}\n").startswith(cause)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(
    "write",
    [
        "pathlib.Path('log').write_text('epoch 1')",
        "torch.save(torch.zeros(10**5), 'log')",
        "read_in_another_process()",
    ],
)
def test_a_full_disk_ends_the_search_scores_nothing_and_the_run_is_tried_again(tiny, tmp_path, monkeypatch, write):
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text(FILLS_THE_DISK.format(write=write))
    Path("log").symlink_to("/dev/full")
    tiny |= {"training": {"function": "own.py:train"}, "search": {"trials": 1}, "confirm": {"seeds": 0}}
    with pytest.raises(StudyError, match=r"cannot write .*(No space left|full disk).*Finished runs are kept"):
        nas_attn.search(tiny, "out", progress=False)
    before = nas_attn.open_study("out").runs()
    assert before["status"].tolist() == ["complete", "unfinished"]
    assert before["accuracy"].isna().tolist() == [False, True]

    Path("log").unlink()
    after = nas_attn.search(tiny, "out", progress=False).runs()
    assert set(after["status"]) == {"complete"}
    assert after[["id", "seed"]][:2].equals(before[["id", "seed"]])
