"""Sweeps, globs, grids, and results as a data frame."""

import pytest
import records

import arena
from arena.present import sweeps
from arena.workspace.catalog import Workspace

WRONG_WHEN_WIDE = "def run(x):\n    return x.softmax(1) if x.shape[1] <= 512 else x\n"


def test_a_sweep_gives_one_table_and_one_plot_and_changes_no_rank(submit, workspace, cli):
    submit("narrow", WRONG_WHEN_WIDE)
    submit("plain")
    records.save_pass(workspace / "results", "narrow", 1.0, hardware="cpu")
    records.save_pass(workspace / "results", "plain", 9.0, hardware="cpu")
    finished = cli("run --problem toy --device cpu --workload lar* --set width=8,600")
    assert (finished.code, finished.out.count("width=8, µs")) == (1, 1)
    assert "plain" in (workspace / "results/cpu/toy/sweep-width.svg").read_text()
    assert sweeps._axis_of("width", [1, 2, 100])[1] == {"1": 1, "2": 2, "100": 100}
    main, *points = arena.leaderboard("toy")
    assert [entry.solution for entry in main.entries if entry.rank] == ["narrow", "plain"]
    assert [board.settings for board in points] == [{"width": 8}, {"width": 600}]
    assert "narrow" not in arena.load("toy", device="cpu").__code__.co_filename
    assert cli("report --out site").code == 0
    assert "Latency against width" in (workspace / "site/cpu/toy/index.html").read_text()


@pytest.mark.parametrize(
    ("flags", "cell"), [("--set width=4,5 --workload large", "."), ("--set rows=1,2 --workload small", "passed")]
)
def test_the_smallest_sweep_has_a_table(submit, cli, flags, cell):
    submit("plain")
    finished = cli(f"run --problem toy --device cpu {flags}")
    assert (finished.code, cell in finished.out.rpartition("µs")[2], cli("report").code) == (0, True, 0)


def test_a_grid_is_a_named_sweep(submit, workspace):
    with (workspace / "definitions/toy.yaml").open("a") as file:
        file.write("grids:\n  tall: {workload: sm*, rows: [1, 2], width: 4}\n")
    submit("plain")
    found = [(result.workload, result.settings) for result in arena.check("toy", grid="tall", device="cpu")]
    assert found == [("small", {"rows": rows, "width": 4}) for rows in (1, 2)]


def test_set_reaches_other_parameters_in_their_own_type():
    problem = Workspace(".").problem("top_k_top_p_sampling", {"k": 7.0, "t": 2, "rows": "flat", "batch_size": 1e2})
    assert repr(problem.settings) == "{'k': 7, 't': 2, 'rows': 'flat', 'batch_size': 100}"
    assert all(workload.written["k"] == 7 for workload in problem.workloads.values())


@pytest.mark.parametrize(
    ("pair", "cause"),
    [
        ("kk=1", "the nearest is 'k'"),
        ("t=hot", "expected a value such as"),
        ("batch_size=1,,2", "expected KEY=VALUE"),
        ("batch_size=1.5", "whole number"),
        ("rows=nonsense", "does not suit it"),
        ("k=" + ",".join(map(str, range(300))), "256 points"),
    ],
)
def test_a_bad_setting_is_refused(cli, pair, cause):
    finished = cli("check --problem top_k_sampling --solution torch_top_k_sampling --workload b1-k50 --set", pair)
    assert (finished.code, cause in finished.err) == (2, True), finished.err


def test_results_are_a_frame_with_a_column_for_each_axis(submit, workspace):
    assert arena.results().empty
    submit("mine")
    records.save_pass(workspace / "results", "mine", 20.0)
    records.save_pass(workspace / "results", "mine", 40.0, settings={"width": 9})
    timed = arena.results("toy").query("kind == 'timed'")
    columns = ["solution", "rows", "width", "latency_us", "share_of_floor", "rank"]
    assert timed[columns].to_numpy().tolist() == [["mine", 64, 512, 20, 0.5, 1], ["mine", 64, 9, 40, 0.25, 1]]
