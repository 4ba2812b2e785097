"""`make_run`: what it sees, when it is called, and what it costs."""

import json

import pytest
import torch

import arena

DEFINITION = """
axes: {rows: null}
inputs: {x: "float32[rows, 8]", w: "constant float32[8]", n: "known int32[rows]", factor: float, seed: seed int}
outputs: {y: "float32[rows, 8]"}
timed: {large: {rows: 5, factor: 2}}
"""
PLANNED = """
import time
def make_run(x, w, n, factor, seed):
    assert x.is_meta and x.shape == (len(n), 8) and seed is None
    time.sleep(0.02)
    table = w * n[:, None] * factor
    return lambda x, *_: x * table
"""


@pytest.fixture(autouse=True)
def problem(workspace):
    (workspace / "definitions/toy.yaml").write_text(DEFINITION)
    (workspace / "reference/toy.py").write_text(
        "def run(x, w, n, factor, seed):\n    return x * w * n[:, None] * factor"
    )


def test_a_plan_follows_the_known_inputs_and_is_off_the_clock(submit, cli, device):
    submit("mine", PLANNED)
    (result,) = arena.run("toy", device=device)
    assert result.status == "passed", result.reason
    assert result.timing.plan_us > 20_000 > result.latency_us
    assert "plan µs" in cli("leaderboard --problem toy").out


def test_load_plans_again_only_after_a_change(submit):
    submit("mine", PLANNED.replace("time.sleep(0.02)", "make_run.calls = getattr(make_run, 'calls', 0) + 1"))
    run, x, w, n = arena.load("toy", "mine"), torch.ones(2, 8), torch.ones(8), torch.ones(2, dtype=torch.int32)
    assert [float(run(x * k, w, n, 2.0, k)[0, 0]) for k in (1, 2)] == [2, 4]
    assert float(run(x, w, n.fill_(5), 2.0, 1)[0, 0]) == 10
    assert run.make_run.calls == 2


def test_profile_runs_it_and_export_says_why_not(submit, workspace, cli):
    submit("mine", PLANNED)
    launches = cli("profile --problem toy --solution mine --workload large --device cpu --json").json["launches"]
    torch.set_grad_enabled(True)
    assert [launch["name"] for launch in launches] == ["aten::mul"]
    (workspace / "definitions/toy.yaml").write_text(DEFINITION.replace("seed int", "int").replace("2}", "2, seed: 0}"))
    assert "make_run" in json.dumps(cli("export --problem toy --out out --json").json["notes"])


def test_with_every_input_known_there_is_nothing_left_to_time(submit, workspace):
    text = DEFINITION.replace('x: "', 'x: "known ').replace("seed int", "int").replace("2}", "2, seed: 0}")
    (workspace / "definitions/toy.yaml").write_text(text)
    submit("mine", PLANNED)
    assert arena.check("toy")[0].failure.code == "cannot-plan"


def test_a_run_of_its_own_wins(submit):
    submit(
        "mine", "def make_run(*_):\n    1 / 0\ndef run(x, w, n, factor, seed):\n    return x * w * n[:, None] * factor"
    )
    assert arena.run("toy", device="cpu")[0].timing.plan_us is None


@pytest.mark.gpu
def test_an_adapters_conversion_widens_and_scales():
    from arena.adapters.converting import converted

    matrix = torch.randint(9, (700, 4096), device="cuda", dtype=torch.int32)
    tokens = converted(matrix.sum(1, dtype=torch.int32), torch.int64)
    assert (tokens.dtype, tokens.tolist()) == (torch.int64, matrix.sum(1).tolist())
    lse = matrix.float().T
    assert torch.equal(converted(lse, lse.dtype, 0.5), lse / 2)
