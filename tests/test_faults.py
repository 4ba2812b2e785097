import os
import shlex
import signal
import subprocess
import sys
import time

import psutil
import pytest
import records

import arena

FAULTS = {
    "raises": ("error", "raised"),
    "segfaults": ("error", "crashed"),
    "exits": ("error", "exited"),
    "floods": ("error", "raised"),
    "runs_out_of_memory": ("error", "out-of-memory"),
    "is_killed": ("error", "crashed"),
    "corrupts_the_context": ("error", "raised"),
}
HANGS_ON_SMALL = """
import os, pathlib, time
def run(x):
    if len(x) == 3:
        pathlib.Path(__file__).with_name(".pid").write_text(str(os.getpid()))
        time.sleep(600)
    return x.softmax(1)
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(pid_file):
    try:
        return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("fault", "verdict"), FAULTS.items())
def test_a_fault_gets_a_verdict_and_spares_the_next_workload(workspace, entry, device, fault, verdict):
    large, small = arena.check("toy", solutions=[entry("faults", fault)], device=device)
    assert (large.status, large.failure.code, small.status) == (*verdict, "passed")
    assert len(large.reason + large.failure.log + large.failure.traceback) < 25_000


def test_the_judge_survives_the_loss_of_its_fork_server(workspace, entry):
    large, small = arena.check("toy", solutions=[entry("faults", "kills_its_parent")], device="cpu")
    assert (large.status, small.status) == ("error", "passed")


def test_a_hang_names_its_phase(workspace, entry):
    options = {"workloads": ["large"], "compile_timeout": 1}
    (result,) = arena.check("toy", solutions=[entry("faults", "hangs")], device="cpu", **options)
    assert (result.status, result.failure.phase) == ("timeout", "first-call")


def test_a_failed_load_settles_every_workload(submit):
    submit("slow", "import time\ntime.sleep(600)\n")
    submit("typo", "import no_such_module\n")
    submit("empty", "")
    assert {(r.solution, r.status, r.failure.phase) for r in arena.check("toy", device="cpu", timeout=1)} == {
        ("slow", "timeout", "load"),
        ("typo", "error", "load"),
        ("empty", "error", "load"),
    }


def test_no_descendant_is_left(workspace, entry):
    folder = entry("faults", "leaves_a_daemon")
    arena.check("toy", solutions=[folder], device="cpu")
    assert is_gone(folder / ".pid")


def test_a_failure_can_be_acted_on(workspace, entry, cli):
    failure = arena.check("toy", solutions=[entry("faults", "raises")], device="cpu")[0].failure
    assert "1 / 0" in failure.traceback
    assert "arena/execute" not in failure.traceback
    assert "about to divide" in failure.log
    again = cli("", *shlex.split(failure.command)[1:], "--json")
    assert [result["reason"] for result in again.json["results"]] == ["ZeroDivisionError: division by zero"]


@pytest.mark.parametrize(
    ("returned", "code"),
    [
        ("None", "wrong-type"),
        ("x[1:]", "wrong-shape"),
        ("x.double()", "wrong-dtype"),
        ("x.to('meta')", "wrong-device"),
        ("x, x", "wrong-count"),
        ("x * float('nan')", "mismatch"),
    ],
)
def test_each_wrong_form_has_its_own_code(submit, returned, code):
    submit("mine", f"def run(x):\n    return {returned}\n")
    (result,) = arena.check("toy", workloads=["small"], device="cpu")
    assert (result.status, result.failure.code) == ("incorrect", code)


@pytest.mark.parametrize("body", ["raise KeyError('oops')", "return x * float('nan')"])
def test_a_faulty_reference_blames_no_solution(submit, workspace, cli, body):
    submit("mine")
    (workspace / "reference/toy.py").write_text(f"def run(x):\n    {body}\n")
    finished = cli("run --problem toy --device cpu --json")
    assert finished.code == 3
    assert "toy.py" in finished.json["error"]
    assert records.read(workspace / "results", "toy") == []


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_an_interrupted_judge_keeps_its_results_and_leaves_no_worker(submit, workspace, number, code):
    pid_file = submit("mine", HANGS_ON_SMALL) / ".pid"
    command = [sys.executable, "-m", "arena", "run", "--problem", "toy", "--device", "cpu"]
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
    ) as judge:
        wait_for(lambda: pid_file.exists() and pid_file.read_text())
        assert arena.run("toy", solutions=[submit("other")], device="cpu")[0].status == "passed"  # two runs at once
        judge.send_signal(number)
        assert judge.wait() == code
    wait_for(lambda: is_gone(pid_file))
    stored = [(result.solution, result.workload) for result in records.read(workspace / "results", "toy")]
    assert stored == [("mine", "large"), ("other", "large"), ("other", "small")]


def test_the_lock_of_a_killed_build_is_cleared(submit):
    code = """
import os, pathlib, time
lock = pathlib.Path(os.environ["TORCH_EXTENSIONS_DIR"], "mine", "lock")
assert not lock.exists()
if not lock.parent.exists():
    lock.parent.mkdir(parents=True)
    lock.touch()
    os._exit(1)
def run(x):
    return x.softmax(1)
"""
    submit("mine", code)
    assert [arena.check("toy", device="cpu")[0].status for _ in range(2)] == ["error", "passed"]


def test_a_rewritten_file_is_judged_as_it_is_now(submit):
    statuses = []
    for axis in 1, 0:
        file = submit("mine", f"def run(x):\n    return x.softmax({axis})\n") / "run.py"
        os.utime(file, (1e9, 1e9))
        statuses.append(arena.check("toy", device="cpu")[0].status)
    assert statuses == ["passed", "incorrect"]
