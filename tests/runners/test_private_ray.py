"""The command with a real Ray of its own."""

import ipaddress
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

import nas_attn

# Runs in every Python process of the search. It notes any address off this machine, and blocks the attempt.
AUDIT = """
import os, sys

def audit(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in (None, "", "localhost", "127.0.0.1", "::1"):
        note(f"outside {host}")
        raise OSError("blocked")

def note(text):
    with open(os.path.join(os.path.dirname(__file__), "audit.log"), "a") as log:
        log.write(text + "\\n")

note("watching")
sys.addaudithook(audit)
"""


def is_loopback(address):
    parsed = ipaddress.ip_address(address.ip)
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


def test_ray_stays_on_loopback_stops_when_told_and_the_study_resumes(tiny, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(AUDIT)
    tiny |= {"cluster": {"concurrency": 2}, "search": {"trials": 12}, "confirm": {"seeds": 40, "finalists": 1}}
    (tmp_path / "study.yaml").write_text(json.dumps(tiny))
    search_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": search_path, "HOME": str(tmp_path)}
    command = [sys.executable, "-m", "nas_attn", "search", "study.yaml", "--out", "out"]
    ledger, processes, sockets = tmp_path / "out/ledger.jsonl", {}, set()
    with (tmp_path / "stderr").open("w") as errors:
        driver = psutil.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, stderr=errors)
    try:
        deadline = time.monotonic() + 250
        while not ledger.exists() or b'"test_resampled":[' not in ledger.read_bytes().replace(
            b'"test_resampled":[]', b""
        ):
            assert driver.poll() is None, (tmp_path / "stderr").read_text()
            assert time.monotonic() < deadline
            for process in [driver, *driver.children(recursive=True)]:
                with suppress(psutil.Error):
                    processes[process] = " ".join(process.cmdline())
                    sockets.update(process.net_connections("inet"))
            time.sleep(0.1)
        driver.send_signal(signal.SIGTERM)
        output = driver.communicate(timeout=100)[0]
    finally:
        with suppress(psutil.Error):
            driver.kill()
    assert (driver.returncode, output) == (143, b"")
    assert "Traceback" not in (tmp_path / "stderr").read_text()

    assert sum(each.status == psutil.CONN_LISTEN for each in sockets) > 3
    assert all(is_loopback(address) for each in sockets for address in (each.laddr, each.raddr) if address)
    audit = (tmp_path / "audit.log").read_text().splitlines()
    assert len(audit) > 3
    assert set(audit) == {"watching"}
    assert not any("dashboard.py" in line for line in processes.values())
    _, alive = psutil.wait_procs(processes, timeout=20)
    assert not [processes[each] for each in alive if each.status() != psutil.STATUS_ZOMBIE]

    in_process = {"cluster.runner": "local"}
    before = nas_attn.open_study(tmp_path / "out").runs().query("status == 'complete'")
    after = nas_attn.search(tiny, tmp_path / "out", in_process, progress=False).runs()
    assert after.loc[before.index].equals(before)
    assert len(before) < len(after) == (after["status"] == "complete").sum()
    alone = nas_attn.search(tiny, tmp_path / "alone", in_process | {"search.trials": 0}, progress=False).runs()
    assert alone["accuracy"][0] == after["accuracy"][0]


@pytest.mark.cuda
def test_a_search_packs_its_trials_on_a_gpu(tiny, tmp_path):
    import torch

    tiny |= {"cluster": {}, "objectives": ["accuracy", "latency"], "latency": {"device": "cuda"}}
    study = nas_attn.search(tiny, tmp_path / "out", progress=False)
    assert set(study.runs()["status"]) == {"complete"}
    assert set(study.runs()["device"]) == {torch.cuda.get_device_name()}
    assert (study.results()["latency"] > 0).all()
