"""Real bubblewrap. Each solution reaches only for what its test has set up."""

import shutil
import socket
from pathlib import Path

import pytest
from msgspec.structs import replace

import arena
from arena.dispatch.local import judge_here
from arena.judge.job import plan
from arena.processes.sandbox import Limits
from arena.workspace.catalog import Workspace

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
RUN = "\nrun = lambda x: x.softmax(1)\n"
CURIOUS = """
import os, pathlib, socket
def can(action):
    try:
        action()
        return True
    except OSError:
        return False
paths = [pathlib.Path(path) for path in {paths!r}]
assert not [path for path in paths if can(path.read_bytes)]
assert not [path for path in [*paths, pathlib.Path(__file__)] if can(lambda: path.open("r+"))]
assert not can(lambda: socket.create_connection({address!r}, 1))
assert "A_SECRET" not in os.environ and b"A_SECRET" not in pathlib.Path("/proc/self/environ").read_bytes()
assert not os.path.exists("/tmp/left-behind")
open("/tmp/left-behind", "w")
"""


def test_a_solution_sees_no_secret_no_network_and_no_other_entry(submit, workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("A_SECRET", "1")
    monkeypatch.syspath_prepend(workspace)
    secrets = [workspace / "token", tmp_path / "results" / "stored", workspace / "solutions/plain/run.py"]
    submit("plain")
    for file in secrets[:2]:
        file.parent.mkdir(exist_ok=True)
        file.write_text("secret")
    ours = Path(__file__).parent.parent / "solutions/torch_top_k_sampling/run.py"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for name in "first", "second":
            submit(name, CURIOUS.format(paths=[*map(str, secrets), str(ours)], address=listener.getsockname()) + RUN)
        results = arena.run("toy", solutions=["first", "second"], results=tmp_path / "results", sandbox=True)
    assert [result.status for result in results] == ["passed"] * 4, results[0].failure


@pytest.mark.parametrize(
    ("code", "limit", "cause"),
    [
        ("import time\nheld = b'x' * (1500 << 20)\ntime.sleep(9)", {"memory_mib": 1200}, "1200 MiB of memory"),
        (
            "import subprocess\n[subprocess.Popen(['sleep', '9']) for _ in range(20)][0].wait()",
            {"processes": 12},
            "12 pro",
        ),
        ("for n in range(9):\n    open(f'/tmp/{n}', 'wb').write(bytes(1 << 20))", {"disk_mib": 4}, "No space left"),
        ("import time\ntime.sleep(99)", {"seconds": 5}, "limit of 5 s"),
    ],
)
def test_a_limit_ends_a_solution_with_its_name(submit, code, limit, cause):
    space = Workspace(".")
    job = replace(plan(space, "toy"), sandbox=Limits(**limit))
    results = list(judge_here(job, [space.solution(submit("greedy", code + RUN))], "cpu"))
    assert all(result.failed and cause in result.reason for result in results), results[0].reason


def test_ranks_share_one_sandbox():
    options = {"solutions": ["torch_fused_mm_sampling"], "workloads": ["two-ranks"], "quick": True}
    (result,) = arena.check("fused_mm_sampling", device="cpu", sandbox=True, **options)
    assert result.status == "passed", result.reason


def test_an_import_runs_a_strangers_file_in_the_sandbox(workspace, tmp_path, cli):
    model = "import torch\nclass Model(torch.nn.ReLU): pass\n"
    model += "def get_inputs(): return [torch.randn(4, 4)]\ndef get_init_inputs(): return []\n"
    (tmp_path / "set").mkdir()
    (tmp_path / "set/honest.py").write_text(model)
    (tmp_path / "set/curious.py").write_text(f"open({str(workspace / 'planted')!r}, 'w')\n{model}")
    assert cli("import --sandbox --json", tmp_path / "set").json["problems"] == ["honest"]
    assert not (workspace / "planted").exists()


@pytest.mark.parametrize(
    ("version", "settings", "advice"),
    [
        (None, {}, "apt install bubblewrap"),
        ("0.6.1", {}, "0.8 or later, and"),
        ("0.9.0", {"kernel/apparmor_restrict_unprivileged_userns": "1"}, "apparmor_parser"),
        ("0.9.0", {"user/max_user_namespaces": "0"}, "sysctl user.max_user_namespaces"),
    ],
)
def test_doctor_says_what_the_sandbox_lacks(workspace, tmp_path, cli, monkeypatch, version, settings, advice):
    if version:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\necho bubblewrap {version}; echo denied >&2; exit 1\n")
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("arena.processes.sandbox._kernel_setting", settings.get)
    assert advice in cli("doctor --device cpu").out
