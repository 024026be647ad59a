"""A real Ray of several nodes on loopback, with declared GPUs. Each node has a cache of its own."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from unittest.mock import patch

import pytest
import torch
from ray._raylet import GcsClient
from ray.cluster_utils import Cluster

import nas_attn
from nas_attn.attention import TYPES
from nas_attn.runners.connecting import fresh_token, loopback_only, ray_release
from nas_attn.study.identity import mismatch

STAND_IN = """
import json, os, pathlib, time, ray
from beside import SCORE

def train(model, seed):
    events = pathlib.Path({events!r})
    facts = dict(seed=seed, node=ray.get_runtime_context().get_node_id(), gpu=os.environ["CUDA_VISIBLE_DEVICES"])
    with (events / "starts").open("a") as log:
        log.write(json.dumps(facts | dict(file=__file__, pid=os.getpid())) + "\\n")
    while not (events / "go").exists():
        time.sleep(0.05)
    return dict(accuracy=SCORE, test_accuracy=SCORE)
"""


HAS_TOKENS = ray_release() >= (2, 52)


@pytest.fixture(scope="module")
def cluster():
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True))
        stack.enter_context(patch.dict(os.environ, HOME=home, RAY_TMPDIR=home))
        if HAS_TOKENS:
            stack.enter_context(fresh_token())
        stack.enter_context(loopback_only())
        small = {"object_store_memory": 100 * 2**20}
        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **small})
        stack.callback(cluster.shutdown)
        yield cluster


def add_node(cluster, cache):
    with patch.dict(os.environ, NAS_ATTN_CACHE=str(cache)):
        return cluster.add_node(num_cpus=3, num_gpus=1, object_store_memory=100 * 2**20)


def demand(cluster):
    return len(json.loads(GcsClient(cluster.address).internal_kv_get(b"autoscaler_resource_request", None)))


def start(study, tmp_path):
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    command = [sys.executable, "-m", "nas_attn", "search", "study.yaml", "--out", "out"]
    return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_a_trial_that_no_node_can_hold_is_refused_after_a_visible_wait(cluster, tiny, tmp_path):
    driver = start(tiny | {"cluster": {"address": cluster.address, "cpus_per_trial": 64, "patience": 1}}, tmp_path)
    output = driver.communicate(timeout=200)[0]
    assert driver.returncode == 2, output
    assert "Waiting up to 1 s" in output
    assert "no node of the cluster can hold a trial of 64 CPUs" in output


@pytest.mark.skipif(not HAS_TOKENS, reason="this Ray has no tokens")
def test_a_driver_without_the_clusters_token_is_told_so(cluster, tiny, tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_AUTH_TOKEN")
    driver = start(tiny | {"cluster": {"address": cluster.address}}, tmp_path)
    output = driver.communicate(timeout=200)[0]
    assert driver.returncode == 2, output
    assert "cannot join the Ray cluster" in output
    assert "token" in output


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a GPU that does not compute")
def test_doctor_names_a_gpu_that_does_not_compute_and_no_run_holds_it(cluster, tmp_path):
    node = add_node(cluster, tmp_path / "cache")
    command = [sys.executable, "-m", "nas_attn", "doctor", cluster.address]
    doctor = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    cluster.remove_node(node)
    assert doctor.returncode == 1, doctor.stderr
    machine, search = doctor.stdout.split("A tiny search")
    assert machine.count("Node ") == 1 and f"torch {torch.__version__.partition('+')[0]}" in machine
    assert f"agrees with plain float32 for {len(TYPES)} of {len(TYPES)} modules" in machine
    assert "FAILED node" in search and "set cluster.gpus_per_trial to 0" in search


def test_trials_are_packed_follow_new_nodes_and_survive_a_lost_one(cluster, tiny, tmp_path):
    def starts(count):
        deadline = time.monotonic() + 200
        while len(lines := (tmp_path / "starts").read_text().split("\n")[:-1]) < count:
            assert driver.poll() is None, driver.stdout.read()
            assert time.monotonic() < deadline
            time.sleep(0.1)
        return [json.loads(line) for line in lines]

    (tmp_path / "starts").touch()
    (tmp_path / "code").mkdir()
    (tmp_path / "code/stand_in.py").write_text(STAND_IN.format(events=str(tmp_path)))
    (tmp_path / "code/beside.py").write_text("SCORE = 50")
    tiny |= {"training": {"function": "code/stand_in.py:train"}, "search": {"trials": 6}, "confirm": {"seeds": 0}}
    driver = start(tiny | {"cluster": {"address": cluster.address, "gpus_per_trial": 0.5}}, tmp_path)
    try:
        # Only now, because an old Ray would attach the driver to this node, which is about to be killed.
        assert any("Waiting up to" in line for line in driver.stdout)
        first = add_node(cluster, tmp_path / "first")
        packed = starts(2)
        assert demand(cluster) >= 3  # 3 baselines and 4 trials at once, on half a GPU each
        assert [(each["node"], each["gpu"]) for each in packed] == [(first.node_id, "0")] * 2
        assert nas_attn.open_study(tmp_path / "out").runs()["status"].eq("unfinished").all()

        shutil.rmtree(tmp_path / "code")
        second = add_node(cluster, tmp_path / "second")
        assert [each["node"] for each in starts(4)[2:]] == [second.node_id] * 2
        assert starts(4)[3]["file"].startswith(str(tmp_path / "second"))

        cluster.remove_node(first, allow_graceful=False)
        for each in packed:  # they would outlive their raylet for a moment, but not their machine
            with suppress(ProcessLookupError):
                os.kill(each["pid"], signal.SIGKILL)
        (tmp_path / "go").touch()
        output = driver.communicate(timeout=200)[0]
    finally:
        driver.kill()
    assert driver.returncode == 0, output
    runs = nas_attn.open_study(tmp_path / "out").runs()
    assert runs["status"].tolist() == ["complete"] * 9
    assert demand(cluster) == 0
    on_second = [each for each in starts(0) if each["node"] == second.node_id]
    assert sorted(each["seed"] for each in on_second) == sorted(runs["seed"])
    assert len({each["pid"] for each in on_second}) <= 3
    assert len(list((tmp_path / "second/datasets").iterdir())) == 1
    assert list((tmp_path / "out/weights").iterdir())


def test_versions_must_match_but_builds_may_differ():
    assert mismatch({"torch": "2.14.1+cpu"}, {"torch": "2.14.1+cu130"}) is None
    assert "torch 2.11.0 where the driver has 2.14.1" in mismatch({"torch": "2.14.1"}, {"torch": "2.11.0"})
