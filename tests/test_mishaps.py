"""A bad file harms only its own problem or solution, and a common mistake gets a hint."""

import os
import signal
import subprocess
import sys
import time

import pynvml
import pytest
import records

import arena
from arena.timing.device import Device
from arena.workspace import solution

ARENA = [sys.executable, "-m", "arena"]


def test_bad_files_harm_only_themselves(submit, workspace, cli, monkeypatch):
    (workspace / "definitions/broken.yaml").write_text("inputs: [")
    submit("good")
    submit("typo", manifest="problem: toy\nauthr: me\n")
    submit("torn", manifest="{")
    submit(os.fsdecode(b"caf\xe9"))
    submit("huge").joinpath("data.bin").write_bytes(bytes(5000))
    monkeypatch.setattr(solution, "MAX_BYTES", 4096)
    listed = cli("list --json")
    assert (listed.code, "toy" in [problem["name"] for problem in listed.json["problems"]]) == (0, True)
    assert all(name in listed.err for name in ("broken.yaml", "typo/solution.yaml", "torn/solution.yaml", r"caf\xe9"))
    ran = cli("run --problem toy --device cpu --workload small --json")
    assert ran.statuses == {("good", "small"): "passed", ("huge", "small"): "error", ("typo", "small"): "error"}
    assert [cli(words).code for words in ("leaderboard --problem toy", "report", "compare results results --all")] == [
        0
    ] * 3
    assert [cli(words).code for words in ("list --problem broken", "check --problem toy --solution typo")] == [2, 2]


def test_a_broken_reference_keeps_only_its_problem_out_of_the_report(submit, workspace, cli):
    records.save_pass(workspace / "results", submit("mine").name, 20.0)
    records.save(workspace / "results", records.make("torch_top_k_sampling", "b1-k50", problem="top_k_sampling"))
    (workspace / "reference/toy.py").write_text("def run(:")
    finished = cli("report")
    assert (finished.code, "toy.py" in finished.err, "Wrote 1 board" in finished.out) == (0, True, True)


def test_a_bad_date_names_its_file(submit, workspace, cli):
    file = records.save(workspace / "results", records.make(submit("mine").name, created="2026-01-01"))
    file.write_text(file.read_text().replace("2026-01-01", "yesterday"))
    finished = cli("leaderboard --problem toy")
    assert (finished.code, f"{file}, line 1" in finished.err, "yesterday" in finished.err) == (0, True, True)


def test_a_closed_pipe_and_an_unwritable_cache_lose_nothing(submit, workspace):
    submit("mine")
    reader, writer = os.pipe()
    os.close(reader)
    variables = os.environ | {"XDG_CACHE_HOME": str(workspace / "definitions/toy.yaml")}
    words = ["run", "--problem=toy", "--device=cpu", "--junit=report.xml"]
    assert subprocess.call([*ARENA, *words], stdout=writer, stderr=writer, env=variables) == 0
    assert 'tests="2" failures="0"' in (workspace / "report.xml").read_text()


def test_suspending_the_judge_is_no_timeout(submit, workspace):
    slow = "import pathlib, time\npathlib.Path('loading').touch()\ntime.sleep(0.5)\nrun = lambda x: x.softmax(1)\n"
    submit("mine", slow)
    judge = subprocess.Popen([*ARENA, "check", "--problem=toy", "--device=cpu", "--timeout=3"])
    while not (workspace / "loading").exists() and judge.poll() is None:
        time.sleep(0.02)
    judge.send_signal(signal.SIGSTOP)
    time.sleep(3.5)
    judge.send_signal(signal.SIGCONT)
    assert judge.wait() == 0


@pytest.mark.parametrize(
    ("line", "hint"), [("import kernel", "from . import kernel"), ("open('kernel.py')", "Path(__file__).parent")]
)
def test_a_file_beside_the_solution_gets_a_hint(submit, line, hint):
    submit("mine", line).joinpath("kernel.py").touch()
    assert hint in arena.check("toy", device="cpu")[0].reason


def test_a_solution_can_spawn_a_process(submit):
    spawning = """
import multiprocessing
def dimension():
    return 1
def run(x, known=[]):
    if not known:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            known.append(pool.apply(dimension))
    return x.softmax(known[0])
"""
    submit("mine", spawning)
    assert {result.status for result in arena.check("toy", device="cpu", compile_timeout=60)} == {"passed"}


def test_a_gpu_that_torch_cannot_use_is_named(monkeypatch):
    answers = {"nvmlInit": None, "nvmlDeviceGetHandleByIndex": 0, "nvmlDeviceGetName": "H100"}
    for name, answer in (answers | {"nvmlSystemGetCudaDriverVersion": 12080}).items():
        monkeypatch.setattr(pynvml, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(arena.UsageError, match=r"cannot use the H100.*CUDA 12\.8"):
        Device("cuda")


def test_a_wrong_k_is_told_by_its_rank(entry):
    options = {"solutions": [entry("samplers", "one_too_many")], "settings": {"vocab_size": 100}}
    (result,) = arena.check("top_k_sampling", workloads=["single-row"], device="cpu", **options)
    assert "has rank 6, with k = 5" in result.reason
