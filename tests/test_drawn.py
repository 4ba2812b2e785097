"""Drawn workloads: what is drawn, and what becomes of a failure on one."""

import itertools
import shlex
from pathlib import Path

import pytest

import arena
from arena import UsageError
from arena.checks import budget
from arena.workspace import drawing
from arena.workspace.catalog import Workspace

DEFINITION = """
axes: {rows: null, width: 16}
inputs: {x: "float32[rows, width]", factor: float}
outputs: {y: "float32[rows, width]"}
timed: {large: {rows: 300, factor: 2}}
check: {small: {rows: 2, factor: 2}}
drawn:
  drawn:
    rows: 1..300
    varying: {factor: {any: [2, -3.0..-1.0]}}
"""
RIGHT = "def run(x, factor):\n    return x * factor\n"
ONLY_WHEN_LONG = "def run(x, factor):\n    return x * (abs(factor) if len(x) > 200 else factor)\n"


@pytest.fixture
def define(workspace):
    def write(text=DEFINITION):
        (workspace / "definitions/toy.yaml").write_text(text)
        (workspace / "reference/toy.py").write_text(RIGHT)

    write()
    return write


def drawn(name, seed, hardware="Card", count=budget.USUAL_DRAWN, **settings):
    problem = Workspace(".").problem(name, settings)
    return problem, list(itertools.islice(drawing.draws(problem, problem.workloads["drawn"], seed, hardware), count))


@pytest.mark.parametrize("name", sorted(Workspace(Path(__file__).parent).definitions))
def test_every_built_in_problem_draws_odd_sizes_and_timed_ones_within_its_limits(name):
    problem, workloads = drawn(name, 1)
    assert workloads == drawn(name, 1)[1] != drawn(name, 2)[1]
    batch = next(axis for axis in problem.axes if axis in ("batch_size", "num_rows", "num_requests"))
    sizes = {workload.values[batch] for workload in workloads}
    assert any(size % 2 and size > 1 for size in sizes | {w.values[batch] for w in drawn(name, 2)[1]})
    assert any(size >= 64 for size in sizes)
    assert all(problem.runs_on("cpu", workload) for workload in drawn(name, 1, "cpu", 100)[1])


def test_a_default_stays_and_a_setting_pins(define):
    assert {w.values["vocab_size"] for w in drawn("top_k_sampling", 1)[1]} == {128256}
    assert {w.values["vocab_size"] for w in drawn("fused_mm_sampling", 1, vocab_size=999)[1]} == {999}
    define(DEFINITION + "    width: 1..9\n")
    with pytest.raises(UsageError, match=r"toy\.yaml: drawn\.drawn\.width: .* keeps its default of 16"):
        drawn("toy", 1)


@pytest.mark.parametrize(
    ("written", "message"),
    [("9..1", "smaller number first"), ("0.5..3", "whole number"), ("{one_of: [1]}", "any"), ("1..9 by n", "'n'")],
)
def test_a_bad_range_is_named(define, cli, written, message):
    define(DEFINITION.replace("1..300", written))
    done = cli("list --problem toy")
    assert done.code == 2
    assert "drawn.drawn.rows" in done.err and message in done.err


def test_a_failure_shows_its_values_repeats_stands_and_is_tried_again(define, submit, cli, monkeypatch):
    monkeypatch.setattr(budget, "SECONDS_A_FAMILY", (1000, 1000))  # so that the count of draws is no race
    submit("mine", ONLY_WHEN_LONG)
    *listed, failed = arena.run("toy", seed=1, device="cpu")
    assert [result.status for result in [*listed, failed]] == ["passed", "passed", "incorrect"]
    assert f"rows={failed.failure.drawn.values['rows']}" in failed.reason and "factor=-" in failed.reason
    assert cli("", *shlex.split(failed.failure.command)[1:], "--json").json["results"][0]["reason"] == failed.reason

    submit("mine", ONLY_WHEN_LONG + "# edited\n")
    for judge in arena.run, arena.check:
        assert judge("toy", seed=2, device="cpu")[-1].failure.drawn == failed.failure.drawn
    assert arena.leaderboard("toy")[0].entries[0].rank is None
    submit("mine", RIGHT)
    assert arena.run("toy", seed=2, device="cpu")[-1].drawn_workloads == 1 + budget.MOST_DRAWN
    assert arena.leaderboard("toy")[0].entries[0].rank == 1


def test_one_draw_cannot_pass_its_family(define, submit):
    submit("mine", RIGHT)
    results = arena.run("toy", workloads=["large", "small", "drawn/3"], device="cpu")
    assert (results[-1].workload, results[-1].status) == ("drawn/3", "passed")
    assert arena.leaderboard("toy")[0].entries[0].unranked == "not run on drawn"


def test_effort_buys_drawn_workloads_and_draws(define, submit, entry):
    submit("mine", RIGHT)
    assert arena.check("toy", workloads=["drawn"], quick=True, effort=3)[0].drawn_workloads == 3 * budget.FEWEST_DRAWN
    options = {"solutions": [entry("samplers", "inverse_cdf")], "workloads": ["k-per-row"], "quick": True}
    assert arena.check("top_k_sampling", effort=20, settings={"vocab_size": 9}, **options)[0].draws.count > 3 * 32


def test_the_shares_of_the_false_alarm_rate_add_up():
    family = sum(budget.false_alarm(1, number) for number in range(10_000))
    assert family + budget.MOST_STORED_DRAWS * budget.false_alarm(1, 0) <= budget.false_alarm(1, None)


def test_a_solution_that_compiles_for_each_size_cannot_prolong_a_verdict():
    slow = budget.Drawing(tried=4, passed=4, seconds=41, interpreted=False)
    assert budget.has_drawn_enough(slow, on_gpu=True, quick=False, effort=1)
    assert not budget.has_drawn_enough(slow._replace(seconds=30), on_gpu=True, quick=False, effort=1)


def test_the_command_holds_the_earlier_workloads_if_the_failure_needs_them(submit, cli):
    submit("mine", "seen = []\ndef run(x):\n    seen.append(len(x))\n    return x.softmax(1) * (len(x) == seen[0])\n")
    _, failed = arena.check("toy", seed=1, device="cpu")
    assert "--workload large --workload small" in failed.failure.command
    assert cli("", *shlex.split(failed.failure.command)[1:]).code == 1
    submit("mine", "def run(x):\n    return x.softmax(1) * (len(x) > 3)\n")
    assert "large" not in arena.check("toy", seed=1, device="cpu")[1].failure.command


REMEMBERS = """
from arena import kernels
seen = {{}}
def run(*inputs, **options):
    inputs = list(inputs)
    inputs[{index}] = seen.setdefault((inputs[{index}].data_ptr(), inputs[0].shape), inputs[{index}].clone())
    return kernels.{problem}(*inputs, **options)
"""


@pytest.mark.parametrize(
    ("problem", "index", "settings"),
    [
        ("top_k_sampling", 1, {"vocab_size": 300}),
        ("top_p_sampling", 1, {"vocab_size": 300}),
        ("top_k_per_row_decode", 1, {"num_columns": 3000}),
        ("gqa_paged_decode", 3, {"num_kv_indices": 90, "num_pages": 100, "batch_size": 5}),
        ("gqa_paged_decode", 4, {"num_kv_indices": 90, "num_pages": 100, "batch_size": 5}),
        ("fused_mm_sampling", 3, {"vocab_size": 300, "hidden_size": 16}),
        ("rejection_sampling", 8, {"vocab_size": 30, "num_requests": 8}),
    ],
)
def test_an_input_that_is_remembered_by_its_address_fails(submit, problem, index, settings):
    folder = submit("mine", REMEMBERS.format(problem=problem, index=index), f"problem: {problem}")
    (result,) = arena.check(problem, solutions=[folder], workloads=["drawn"], settings=settings, seed=1, device="cpu")
    assert result.status == "incorrect", result.reason


@pytest.mark.parametrize("seeds", ["inputs[9][:1].expand_as(inputs[9])", "inputs[9] + len(inputs[5])"])
def test_draws_that_depend_on_the_batch_fail(submit, seeds):
    code = f"""from arena.kernels import rejection_sampling
def run(*inputs):
    return rejection_sampling(*inputs[:9], ({seeds}).contiguous(), *inputs[10:])
"""
    folder = submit("mine", code, "problem: rejection_sampling")
    # One call makes enough draws, however slow it is. At this seed slot 0 is spare, so no part starts with its seed.
    settings = {"num_requests": 128, "num_slots": 256}
    (result,) = arena.check(
        "rejection_sampling",
        solutions=[folder],
        workloads=["tiny"],
        settings=settings,
        seed=1,
        quick=True,
        device="cpu",
    )
    assert result.failure.code == "depends-on-batch"
