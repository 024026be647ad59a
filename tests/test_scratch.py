import subprocess
import sys

from nas_attn.scratch import scratch_folder

HOLD = """
import sys
from nas_attn.scratch import scratch_folder
with scratch_folder(sys.argv[1], "work") as folder:
    print(folder.name, flush=True)
    sys.stdin.read()
"""


def test_only_what_a_killed_process_left_is_cleared(tmp_path):
    (tmp_path / "work-of-mine").mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", HOLD, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        held = tmp_path / holder.stdout.readline().decode().strip()
        with scratch_folder(tmp_path, "work"):
            assert held.exists()
        holder.kill()
    assert held.exists()
    with scratch_folder(tmp_path, "work"):
        assert not held.exists()
    assert [each.name for each in tmp_path.iterdir()] == ["work-of-mine"]
