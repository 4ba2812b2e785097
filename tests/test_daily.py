"""compare, profile, the Judge object, and several devices."""

import itertools
import os
import subprocess
import sys
from unittest.mock import Mock

import psutil
import pytest
import records

import arena
from arena.inspecting import comparison
from arena.judge.job import plan
from arena.workspace.catalog import Workspace

SLEEPS = "import time\ndef run(x):\n    time.sleep({})\n    return x.softmax(1)\n"
WRONG = "def run(x):\n    return x\n"


@pytest.mark.parametrize(
    ("latency", "limit", "verdict", "code"),
    [(21, "3%", "slower", 1), (21, "10%", "slower", 0), (20.1, "3%", "same", 0), (10, "3%", "faster", 0)],
)
def test_compare_gates_two_results_folders(submit, workspace, cli, latency, limit, verdict, code):
    submit("mine")
    records.save_pass(workspace / "old", "mine", 20.0)
    records.save_pass(workspace / "new", "mine", latency)
    finished = cli("compare old new --problem toy --json --fail-slower", limit)
    assert finished.code == code
    large, small = finished.json["changes"]
    assert (large["verdict"], small["verdict"]) == (verdict, "untimed")
    assert large["interval"][0] < latency / 20 - 1 < large["interval"][1]


def test_compare_needs_something_in_common(submit, workspace, cli):
    submit("mine")
    records.save(workspace / "old", records.make("mine", "small"))
    records.save(workspace / "new", records.make("mine", "large"))
    assert "no result in common" in cli("compare old new --all --json").json["error"]


def test_compare_runs_live_solutions(submit, workspace, cli):
    submit("old")
    submit("new", SLEEPS.format(0.03))
    submit("bad", WRONG)
    slower = cli("compare old new --problem toy --device cpu --json --junit gate.xml")
    assert (slower.code, slower.json["changes"][0]["verdict"]) == (1, "slower")
    assert "<failure" in (workspace / "gate.xml").read_text()
    broken = cli("compare old bad --problem toy --device cpu --json")
    assert (broken.code, broken.json["changes"][0]["verdict"]) == (1, "broken")


def test_compare_takes_more_rounds_while_a_change_is_unclear(submit):
    old, new = (Workspace(".").solution(submit(name)) for name in ("old", "new"))
    latencies = {"old": itertools.repeat(20.0), "new": itertools.cycle([20.0, 22.0])}
    rounds = []

    def verdict(job, solution):
        rounds.extend(job.workloads)
        return [records.make(solution.name, latency=next(latencies[solution.name])) for _ in job.workloads]

    (change,) = comparison.of_solutions(verdict, plan(Workspace("."), "toy", workloads=["large"]), old, new)
    assert change.fails(0.03)
    assert 2 * comparison.FEWEST_ROUNDS < len(rounds) < 2 * comparison.MOST_ROUNDS


def profile(*words, typed=""):
    """In a process of its own, since the solution is loaded into it."""
    command = [sys.executable, "-m", "arena", "profile", "--problem", "toy", "--solution", "mine", *words]
    return subprocess.run([*command, "--workload", "large"], input=typed, capture_output=True, text=True)


def test_profile_lists_launches_and_memory(submit, device):
    submit("mine", "def run(x):\n    return (x - x.max().item()).softmax(1)\n")
    finished = profile("--device", device)
    assert "softmax" in finished.stdout.lower(), finished.stderr
    assert "Peak memory beyond the inputs: 26" in finished.stdout
    assert ("aten::item" in finished.stdout.partition("synchronisations")[2]) == (device == "cuda")


def test_a_debugger_gets_the_inputs_of_the_failed_result(submit):
    submit("mine", "def run(x):\n    raise ValueError(x[0, 0].item())\n")
    value = arena.run("toy", device="cpu")[0].reason.removeprefix("ValueError: ")
    assert value in profile("--device", "cpu", "--under", "pdb", typed="p x[0, 0].item()\nq\n").stdout


def test_profile_hands_over_to_a_tool(submit, cli):
    submit("mine")
    words = "profile --problem toy --solution mine --workload large --device cpu --under"
    assert "not on the PATH" in cli(words, "no-such-tool").err
    assert "--under=outer-tool" in profile("--under", "echo").stdout


def test_a_judge_takes_one_candidate_after_another_and_leaks_nothing(submit, workspace):
    def held():
        return len(psutil.Process().children(recursive=True)), psutil.Process().num_fds()

    with arena.Judge("toy", device="cpu") as judge:
        judge.check(submit("first"))
        before = held()
        assert [result.status for result in judge.run(submit("bad", WRONG), quick=True)] == ["incorrect"]
        assert [result.status for result in judge.check(submit("typo", "def run("), quick=True)] == ["error"]
        assert judge.run(submit("good"), quick=True)[-1].latency_us > 0
        assert held() == before
    assert not (workspace / "results").exists()
    with pytest.raises(arena.UsageError, match="closed"):
        judge.check("good")


def test_several_devices_share_the_solutions(submit, workspace):
    for name in "abc":
        submit(name)
    assert len(arena.run("toy", device="cpu,cpu")) == len(records.read(workspace / "results", "toy")) == 6


# On its first attempt it kills the Ray node that it runs on.
KILLS_ITS_NODE = """
import pathlib, psutil
def run(x):
    if len(x) == 3 and not (mark := pathlib.Path({!r})).exists():
        mark.touch()
        node = next(parent for parent in psutil.Process().parents() if parent.name() == "raylet")
        for process in [node, *node.children(), psutil.Process()]:
            process.kill()
    return x.softmax(1)
"""


def test_ray_retries_the_work_of_a_lost_node_and_stores_it_once(submit, workspace, tmp_path):
    submit("kills", KILLS_ITS_NODE.format(str(tmp_path / "killed")))
    submit("plain")
    program = """
import arena
from ray.cluster_utils import Cluster
options = {"node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20}
watchful = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
head = {"num_cpus": 0, "include_dashboard": False, "_system_config": watchful}
cluster = Cluster(initialize_head=True, head_node_args=options | head)
try:
    for _ in range(2):
        cluster.add_node(num_cpus=1, **options)
    arena.run("toy", ray=cluster.address, device="cpu")
finally:
    cluster.shutdown()
"""
    quiet = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }  # the second keeps it on loopback
    subprocess.run([sys.executable, "-c", program], env=os.environ | quiet, check=True, timeout=240)
    assert (tmp_path / "killed").exists()
    stored = [
        (result.solution, result.workload, result.status) for result in records.read(workspace / "results", "toy")
    ]
    assert sorted(stored) == [(name, w, "passed") for name in ("kills", "plain") for w in ("large", "small")]


def test_ctrl_c_cancels_the_tasks_on_a_cluster(submit, monkeypatch):
    def interrupted(tasks):
        raise KeyboardInterrupt

    ray = Mock(wait=interrupted, cluster_resources=dict)
    ray.remote()().remote.side_effect = "first", "second"
    monkeypatch.setitem(sys.modules, "ray", ray)
    submit("a"), submit("b")
    with pytest.raises(KeyboardInterrupt):
        arena.run("toy", ray="a cluster", device="cpu")
    assert [call.args[0] for call in ray.cancel.call_args_list] == ["first", "second"]
