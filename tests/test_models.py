"""arena.load and arena.record."""

import pytest
import records
import torch

import arena


def named(name):
    return f"def run(x):\n    return {name!r}\n"


def test_load_picks_the_best_current_passing_solution(submit, workspace):
    for latency, name in enumerate(["stale", "failed", "fails-extra", "elsewhere", "best", "slow"], 1):
        submit(name, named(name))
        records.save_pass(
            workspace / "results", name, 10.0 * latency, hardware="Card" if name == "elsewhere" else "cpu"
        )
    submit("stale", named("changed"))
    for name, workload in ("failed", "small"), ("fails-extra", "odd"):
        records.save(workspace / "results", records.make(name, workload, status="incorrect", hardware="cpu"))
    run = arena.load("toy", device="cpu")
    assert (run(None), run.__code__.co_filename) == ("best", str(workspace / "solutions/best/run.py"))
    assert arena.load("toy", "slow")(None) == "slow"


def test_without_results_load_takes_a_shipped_solution_and_says_so(workspace, monkeypatch):
    warnings = []
    monkeypatch.setattr("arena.models.loading.log.warning", lambda text, *values: warnings.append(text % values))
    monkeypatch.setattr("arena.boards.store.read", lambda *_: [])
    run = arena.load("top_k_sampling", device="cpu")
    assert run(torch.tensor([[0.2, 0.8]]), torch.tensor([1], dtype=torch.int32)).tolist() == [1]
    assert "torch_top_k_sampling is used" in warnings[0]
    with pytest.raises(arena.UsageError, match="no ranked solution"):
        arena.load("toy", device="cpu")


def test_recorded_calls_become_workloads_within_the_budget(submit, workspace):
    recorded = arena.record("toy", lambda x: x + 1, max_bytes=9000)
    for number in range(4):
        assert recorded(torch.full((10, 100), float(number)))[0, 0] == number + 1
    assert [file.stem for file in sorted(workspace.glob("workloads/toy/*"))] == ["recorded-000", "recorded-001"]
    submit("mine", "def run(x):\n    assert x.eq(1).all()\n    return x.softmax(1)\n")
    (result,) = arena.run("toy", workloads=["recorded-001"], device="cpu")
    assert (result.status, result.kind, result.latency_us > 0) == ("passed", "extra", True)


def test_a_call_that_does_not_fit_the_problem_is_not_recorded(workspace):
    with pytest.raises(arena.UsageError, match=r"x is float32\[3\]"):
        arena.record("toy", print)(torch.ones(3))
