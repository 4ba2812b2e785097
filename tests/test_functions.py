"""Functions as entries, a Judge's history, and declared parameters."""

import json
import subprocess
import sys
import threading
from functools import partial

import pytest
import torch

import arena

NOTEBOOK = """
import arena, torch, triton, triton.language as tl

@triton.jit
def exponentials(values):
    return tl.exp(values - tl.max(values))

@triton.autotune([triton.Config({}, num_warps=1), triton.Config({}, num_warps=2)], key=["width"])
@triton.jit
def kernel(x, y, width, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    values = exponentials(tl.load(x + tl.program_id(0) * width + at, at < width, -float("inf")))
    tl.store(y + tl.program_id(0) * width + at, values / tl.sum(values), at < width)

def softmax(x):
    y = torch.empty_like(x)
    kernel[(len(x),)](x, y, x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
    return y

found = arena.evaluate("toy", softmax, quick=True, device=DEVICE)
assert found.passed, found.failure
assert any(result.kernels and "kernel" in result.kernels.own for result in found.results)
"""
# As a notebook does: the cell's text is only in linecache.
SHELL = """
import linecache
linecache.cache["<cell>"] = 0, None, cell.splitlines(True), "<cell>"
exec(compile(cell, "<cell>", "exec"))
"""
TUNABLE = """
def run(x, padding, shift):
    for _ in range(padding):
        x.sort()
    return x.softmax(1) + shift
"""


def along(x, axis):
    return x.softmax(axis)


def test_a_triton_kernel_from_a_notebook_is_judged_in_a_worker(workspace, device):
    program = f"cell, DEVICE = {NOTEBOOK!r}, {device!r}{SHELL}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_any_callable_is_an_entry(workspace):
    axis = 0
    entries = [lambda x: x.softmax(1), lambda x: x.softmax(axis), partial(along, axis=1), torch.nn.Softmax(1)]
    results = arena.check("toy", solutions=entries, device="cpu", quick=True)
    assert {r.solution for r in results} == {"lambda", "lambda-2", "along", "Softmax"}
    assert {r.solution for r in results if r.failed} == {"lambda-2"}
    assert not (workspace / "functions").exists()
    assert not arena.compare(*entries[:2], problem="toy", device="cpu").passed
    lock = threading.Lock()
    with pytest.raises(arena.UsageError, match=r"lambda cannot be sent to a worker.*lock"):
        arena.evaluate("toy", lambda x: lock, device="cpu")


def test_a_function_that_ran_is_ranked_and_can_be_loaded(workspace):
    arena.run("toy", solutions=[partial(along, axis=1)], device="cpu")
    (entry,) = arena.leaderboard("toy")[0].entries
    assert (entry.solution, entry.rank) == ("along", 1)
    assert arena.load("toy", device="cpu")(torch.ones(1, 2)).tolist() == [[0.5, 0.5]]


def test_a_history_resumes_and_knows_its_best(workspace):
    right = "def run(x):\n    return x.softmax(1)\n"
    with arena.Judge("toy", device="cpu", history="tries") as judge:
        assert "no function `run`" in judge.evaluate("pass").failure
        judge.evaluate(right)
        judge.evaluate(right + "# quick", quick=True)
    (workspace / "tries/0009").mkdir()  # as a user's slip might leave it
    with arena.Judge("toy", device="cpu", history="tries") as judge:
        judge.evaluate(lambda x: x.softmax(0))
        assert [(a.number, a.evaluation.passed) for a in judge.history] == [
            (1, False),
            (2, True),
            (3, True),
            (10, False),
        ]
        assert (judge.best().number, judge.best().source) == (2, right)
        assert "softmax(0)" in judge.history[-1].source
        judge.plot("progress.png")
    assert (workspace / "progress.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(arena.UsageError, match="a history of toy"):
        arena.Judge("top_k_sampling", history="tries")


def test_each_combination_of_parameters_is_checked_and_the_fastest_kept(submit):
    submit("tunable", TUNABLE, "problem: toy\nparameters: {padding: [300, 0], shift: [1, 0]}\n")
    results = arena.run("toy", device="cpu")
    assert {(r.status, r.parameters["shift"]) for r in results} == {("passed", 0)}
    assert {r.parameters["padding"] for r in results if r.latency_us} == {0}
    assert arena.load("toy", device="cpu")(torch.ones(1, 2)).tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize("parameters", [{"a b": [1]}, {"a": []}, {"a": list(range(9)), "b": list(range(9))}])
def test_bad_parameters_are_refused(submit, parameters):
    submit("tunable", TUNABLE, f"problem: toy\nparameters: {json.dumps(parameters)}\n")
    with pytest.raises(arena.UsageError, match=r"solution\.yaml: parameters"):
        arena.check("toy", solutions=["tunable"])


def test_a_comparison_without_times_says_so(submit, cli):
    done = cli("compare --problem toy --device cpu --workload small --json", submit("old"), submit("new"))
    assert [(own["verdict"], own["reason"]) for own in done.json["changes"]] == [("untimed", "neither was timed")]
    assert "Nothing was timed" in done.err
