"""The examples of docs/clusters.md, as they stand there. No Ray, Slurm or Kubernetes is started."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import jsonschema
import pytest
import typer
import yaml
from ray.scripts import scripts

from nas_attn.cli.main import app

# Each command notes how it was called, and fails if it is the one named in BROKEN.
STAND_IN = """#!/bin/sh
name=${0##*/}
echo "$name|$*|$RAY_AUTH_MODE|$RAY_AUTH_TOKEN" >> calls
[ "$name" != "$BROKEN" ] || exit 3
case $name in
  hostname) echo gpu-1.cluster.invalid ;;
  openssl) echo "secret-$$" ;;
  srun) while [ "${1#--}" != "$1" ]; do shift; done; exec "$@" ;;
esac
"""


def example(title):
    manual = (Path(__file__).parents[2] / "docs/clusters.md").read_text("utf-8")
    return re.search(rf"\*\*{title}\*\*.*?```\w+\n(.*?)```", manual, re.DOTALL)[1]


def parsed(command, words):
    """The options as the real command reads them. It is not run."""
    return command.make_context(command.name, list(words)).params


def search_options(words):
    assert words[0] == "search"
    return parsed(typer.main.get_command(app).commands["search"], words[1:])


def run_slurm_script(folder, nodes, broken=""):
    if os.name == "nt" or not (bash := shutil.which("bash")):
        pytest.skip("needs bash")
    for name in ("hostname", "openssl", "ray", "srun", "nas-attn"):
        (folder / name).write_text(STAND_IN)
        (folder / name).chmod(0o755)
    slurm = {"SLURM_JOB_NUM_NODES": str(nodes), "SLURMD_NODENAME": "node1"}
    # With nothing else on the path, no real command can run. Reading the output waits for the background step.
    environment = slurm | {"PATH": str(folder), "BROKEN": broken}
    done = subprocess.run([bash, "-c", example("Slurm")], cwd=folder, env=environment, capture_output=True, timeout=20)
    assert not done.stderr
    calls = {}
    for line in (folder / "calls").read_text().splitlines():
        name, words, *authentication = line.split("|")
        calls.setdefault(name, []).append((words.split(), tuple(authentication)))
    return done.returncode, calls


@pytest.mark.parametrize("nodes", [2, 4])
def test_the_slurm_script_gives_every_node_one_head_and_one_token(tmp_path, nodes):
    status, calls = run_slurm_script(tmp_path, nodes)
    assert status == 0
    [(mode, token)] = {authentication for name in ("ray", "nas-attn") for _, authentication in calls[name]}
    assert mode == "token" and token.startswith("secret-")
    assert [words[0] for words, _ in calls["ray"]] == ["start", "start"]
    head, other = (parsed(scripts.start, words[1:]) for words, _ in calls["ray"])
    address = f"gpu-1.cluster.invalid:{head['port']}"
    assert head["head"] and not head["block"]
    assert other["address"] == address and other["block"]  # Slurm ends a step's processes when its command returns
    assert {f"--nodes={nodes - 1}", f"--ntasks={nodes - 1}", "--exclude=node1"} <= set(calls["srun"][0][0])
    assert list(search_options(calls["nas-attn"][0][0])["overrides"]) == [f"cluster.address={address}"]


def test_the_slurm_script_works_on_one_node(tmp_path):
    status, calls = run_slurm_script(tmp_path, 1)
    assert status == 0 and "nas-attn" in calls and "srun" not in calls


@pytest.mark.parametrize("broken", ["openssl", "ray", "nas-attn"])
def test_the_slurm_job_fails_with_its_first_failing_command(tmp_path, broken):
    status, calls = run_slurm_script(tmp_path, 4, broken)
    assert status == 3
    assert ("nas-attn" in calls) == (broken == "nas-attn")


def closed(schema):
    """Kubernetes drops or refuses a key that the schema does not name, where JSON Schema would allow it."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    return (
        {"additionalProperties": False} | inner if schema.get("type") == "object" and "properties" in schema else inner
    )


@pytest.mark.parametrize("release", ["v1.5.1", "v1.7.0"])
def test_the_kuberay_manifest_fits_the_published_schema(shared, release):
    if not (file := shared / "kuberay" / release / "ray.io_rayjobs.yaml").exists():
        pytest.skip(f"{file} is missing; it is in ray-operator/config/crd/bases of KubeRay {release}")
    definition = yaml.load(file.read_text("utf-8"), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]
    manifest = yaml.safe_load(example("KubeRay"))
    assert manifest["kind"] == definition["names"]["kind"]
    versions = {f"{definition['group']}/{each['name']}": each for each in definition["versions"] if each["served"]}
    validator = jsonschema.Draft4Validator(closed(versions[manifest["apiVersion"]]["schema"]["openAPIV3Schema"]))
    validator.validate(manifest)
    manifest["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["replica"] = 4
    assert not validator.is_valid(manifest)


def test_the_kuberay_manifest_asks_for_a_token_and_runs_a_search():
    job = yaml.safe_load(example("KubeRay"))["spec"]
    # KubeRay's operator makes a token only with both of these, which its schema does not say.
    assert job["rayClusterSpec"]["authOptions"] == {"mode": "token"}
    assert tuple(map(int, job["rayClusterSpec"]["rayVersion"].split(".")[:2])) >= (2, 52)
    program, *words = shlex.split(job["entrypoint"])
    [mount] = job["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"][0]["volumeMounts"]
    assert program == "nas-attn" and Path(search_options(words)["out"]).is_relative_to(mount["mountPath"])
