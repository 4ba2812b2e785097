import subprocess
import sys
from xml.etree import ElementTree

import pytest
import records

import arena

WRONG = "def run(x):\n    return x\n"
RUN = "run --problem toy --device cpu"


def test_run_checks_times_stores_and_prints_the_board(submit, workspace, cli):
    submit("good")
    finished = cli(RUN, "--seed", 7)
    assert finished.code == 0
    assert "seed 7" in finished.err
    assert "toy on cpu" in finished.out
    assert "good" in (workspace / "results/cpu/toy/leaderboard.md").read_text()
    large, small = cli("leaderboard --problem toy --json").json["results"]
    assert {"problem", "solution", "workload", "hardware", "status", "reason"} <= large.keys()
    assert (large["rank"], large["latency_us"] > 0, large["floor_us"] > 0) == (1, True, True)
    assert (small["latency_us"], small["floor_us"]) == (None, None)


def test_check_stores_nothing_and_a_failure_exits_1(submit, workspace, cli):
    submit("good")
    submit("bad", WRONG)
    finished = cli("check --problem toy --device cpu --json --workload small --extra")
    assert finished.code == 1
    assert finished.statuses == {
        (name, workload): status
        for name, status in (("bad", "incorrect"), ("good", "passed"))
        for workload in ("small", "odd")
    }
    assert {"index", "got", "expected", "count"} <= finished.json["results"][0]["failure"]["place"].keys()
    assert not (workspace / "results").exists()


@pytest.mark.parametrize(
    ("code", "manifest"),
    [
        (WRONG, "problem: toy\ndevices: [cuda]\n"),
        (WRONG, "problem: toy\nrequires: [no_such.module]\n"),
        ("def run(x):\n    raise NotImplementedError('later')\n", "problem: toy\n"),
    ],
)
def test_a_skip_fails_only_alone_or_when_strict(submit, cli, code, manifest):
    submit("skips", code, manifest)
    check = "check --problem toy --device cpu --workload small --json"
    alone = cli(check)
    assert (alone.code, alone.statuses) == (1, {("skips", "small"): "skipped"})
    submit("good")
    assert (cli(check).code, cli(check, "--strict").code) == (0, 1)


def test_an_operator_that_torch_lacks_is_no_skip(submit):
    submit("mine", "def run(x):\n    return x.to_sparse().cumsum(0)\n")
    assert arena.check("toy", device="cpu")[0].status == "error"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --problem top_k_smapling", "'top_k_sampling'"),
        (f"{RUN} --workload lrage", "'large'"),
        (f"{RUN} --solution god", "'good'"),
        (f"{RUN} --solution torch_top_k_sampling", "it solves 'top_k_sampling'"),
        (f"{RUN} --set widht=3", "'width'"),
        (f"{RUN} --set width", "KEY=VALUE"),
        (f"{RUN} --set width=0", "from 1"),
        (f"{RUN} --set width=999999999999", "limit"),
        (f"{RUN} --timeout 0", "positive"),
        (f"{RUN} --seed -1", "--seed"),
        (f"{RUN} --results reference/toy.py", "not a folder"),
        (f"{RUN} --workspace nowhere", "no such folder"),
        (f"{RUN} --colour", "unrecognized"),
        ("run --problem toy --device cuda:77", "CUDA GPUs"),
        ("run --problem toy --device tpu", "expected cpu"),
        ("run", "--problem"),
        ("leaderboard --problem toi", "'toy'"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(submit, workspace, cli, arguments, message):
    submit("good")
    finished = cli(arguments, "--json")
    assert finished.code == 2
    assert message in finished.json["error"]
    assert "Traceback" not in finished.err
    assert not (workspace / "results").exists()


def test_paths_need_only_run_py_and_are_told_apart(workspace, tmp_path, cli):
    folders = [tmp_path / "a/kernel", tmp_path / "b/kernel"]
    for folder, axis in zip(folders, (1, 0), strict=True):
        folder.mkdir(parents=True)
        (folder / "run.py").write_text("from .helper import AXIS\ndef run(x):\n    return x.softmax(AXIS)\n")
        (folder / "helper.py").write_text(f"AXIS = {axis}\n")
    found = cli(RUN, "--json", "--solution", folders[0], "--solution", folders[1]).statuses
    assert (found["a/kernel", "large"], found["b/kernel", "large"]) == ("passed", "incorrect")
    (folders[0] / "run.py").unlink()
    assert arena.leaderboard("toy")[0].entries[0].rank == 1


def test_settings_get_a_board_of_their_own(submit, cli, tmp_path):
    submit("good")
    for extra in [], ["--set", "width=32"]:
        assert cli(RUN, "--results", tmp_path / "new/folder", *extra).code == 0
    assert [board.settings for board in arena.leaderboard("toy", results=tmp_path / "new/folder")] == [
        {},
        {"width": 32},
    ]


def test_resume_skips_only_what_is_current(submit, workspace, cli):
    submit("one")
    submit("two")
    cli(RUN, "--workload", "large")
    submit("two", "def run(x):\n    return x.softmax(-1)\n")
    assert len(cli(RUN, "--resume", "--json").statuses) == 4
    later = [(result.solution, result.workload) for result in records.read(workspace / "results", "toy")[2:]]
    assert later == [("one", "small"), ("two", "large"), ("two", "small")]


def test_quick_stops_at_the_smallest_failure_and_stores_nothing(submit, workspace, cli):
    submit("bad", WRONG)
    submit("good")
    assert list(cli(RUN, "--quick", "--json").statuses) == [("bad", "small"), ("good", "small"), ("good", "large")]
    assert not (workspace / "results").exists()


def test_all_writes_junit(submit, workspace, cli):
    submit("good")
    submit("<bad>", "def run(x):\n    raise ValueError('\\x1b[2J<&')\n")
    finished = cli("check --all --device cpu --solution good --solution <bad> --junit out/junit.xml")
    assert finished.code == 1
    assert "\x1b[2J" not in finished.out + finished.err
    cases = ElementTree.parse(workspace / "out/junit.xml").findall(".//testcase")
    assert [len(case) > 0 for case in cases] == [False, False, True, True]


def test_list_needs_no_torch(workspace):
    code = "import sys, arena.cli; arena.cli.main(['list']); assert 'torch' not in sys.modules"
    listed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "toy" in listed
    assert "cuda_top_k_sampling" in listed
    assert arena.problems()["toy"] == []


def test_a_run_leaves_the_collector_on_and_exits_quietly(submit):
    submit("plain")
    # On a GPU the judge imports Triton for the floor, and Triton complains at exit if it cannot be collected.
    program = (
        "import gc, arena.cli; arena.cli.main('check --problem toy'.split()); import triton; print(gc.isenabled())"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout.split()[-1], "leaked" in done.stderr) == ("True", False), done.stderr
