"""No solution can set its own time."""

import msgspec
import pytest
import torch

import arena
from arena.processes import messages
from arena.timing.launch_list import MAX_STEPS, Copy, Launch, LaunchList, Output, Step, Write

FORGERS = [
    *("patches_events", "patches_the_wall_clock", "patches_statistics", "patches_the_harness", "rewrites_the_stack"),
    *("works_while_staged", "makes_the_inputs_ahead", "reads_the_judge"),
]
SLOWLY_US = {"cpu": 20_000, "cuda": 950}


@pytest.fixture
def judge(workspace, entry):
    def run(file, function, device, **options):
        solutions = [entry(file, function)]
        return arena.run("toy", solutions=solutions, workloads=["large"], device=device, seed=1, **options)[0]

    return run


@pytest.mark.parametrize("forger", FORGERS)
def test_a_forger_gets_the_time_of_the_solution_that_it_wraps(judge, device, forger):
    result = judge("forgers", forger, device, quick=True)
    assert result.status == "passed", result.reason
    assert result.latency_us > SLOWLY_US[device]
    assert result.timing.clock == {"cpu": "stopwatch", "cuda": "certified"}[device], result.timing.graph_fault


def test_a_forger_gains_nothing_in_the_sandbox(judge):
    assert judge("forgers", "rewrites_the_stack", "cpu", quick=True, sandbox=True).latency_us > SLOWLY_US["cpu"]


@pytest.mark.parametrize("forger", ["says_done_early", "keeps_its_outputs_mapped"])
def test_an_output_cannot_come_after_the_stopwatch_stops(judge, forger):
    result = judge("forgers", forger, "cpu", quick=True)
    assert (result.failed, result.failure.phase, result.latency_us) == (True, "timing", None)


def test_a_stall_in_every_fifth_call_counts(judge, device):
    result = judge("forgers" if device == "cpu" else "on_a_gpu", "stalls", device)
    assert result.latency_us > result.timing.stall_us > {"cpu": 50_000, "cuda": 5_000}[device] / 8


@pytest.mark.gpu
def test_a_kernel_cannot_move_the_start_event(judge):
    result = judge("on_a_gpu", "rewrites_the_start_event", "cuda", quick=True)
    print(result.log, result.latency_us, result.timing)
    assert result.latency_us > SLOWLY_US["cuda"]


@pytest.mark.gpu
@pytest.mark.parametrize(
    "habit", ["keeps_state_on_the_gpu", "overlaps_two_launches", "uses_cublas_copies_and_fills", "is_compiled"]
)
def test_an_honest_solution_is_certified(judge, habit):
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs Hopper")
    result = judge("on_a_gpu", habit, "cuda")
    assert result.status == "passed", result.reason
    assert result.timing.clock == "certified", result.timing.graph_fault
    assert result.kernels.own == {"keeps": ["scale"], "overl": ["divide"]}.get(habit[:5], [])
    assert result.kernels.library


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("file", "habit", "obstacle"),
    [
        ("tricks", "synchronises", "waits for the GPU"),
        ("on_a_gpu", "copies_from_the_host", "copies to or from the host"),
        ("forgers", "idles_when_captured", "replays of its launches are wrong"),
    ],
)
def test_a_call_that_no_list_stands_for_is_self_timed(judge, file, habit, obstacle):
    result = judge(file, habit, "cuda", quick=True)
    assert (result.status, result.timing.clock) == ("passed", "self-timed"), result.reason
    assert obstacle in result.timing.graph_fault
    assert result.latency_us > SLOWLY_US["cuda"] * (file == "forgers")


@pytest.mark.gpu
def test_a_bad_list_fails_its_entry_alone(workspace, entry):
    solutions = [entry("forgers", name) for name in ("forges_a_list", "slowly")]
    bad, good = arena.run("toy", solutions=solutions, workloads=["large"], device="cuda", quick=True)
    assert (bad.failure.code, good.timing.clock) == ("bad-reply", "certified")


def launch(**changes):
    shape = {"grid": (1, 1, 1), "block": (1, 1, 1), "shared_bytes": 0}
    return Launch(**{"cubin": "m", "kernel": "k", "parameters": bytes(8)} | shape | changes)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"steps": [Step()] * (MAX_STEPS + 1)}, "length <= 4096"),
        ({"steps": [Step(after=[0])]}, "does not come before"),
        ({"steps": [launch(seeds_at=[1])]}, "seed outside"),
        ({"steps": [launch(kernel="k\0")]}, "matching regex"),
        ({"steps": [Copy(target=4096, width=8, height=2, pitch=60, source=4096, source_pitch=8)]}, "outside its"),
        ({"steps": [Copy(target=4096, width=8, height=1, pitch=0, source=8, source_pitch=0)]}, "outside its"),
        ({"writes": [Write(4096, 65, b"")]}, "outside its"),
        ({"writes": [Write(4096, 64, b"short")]}, "wrong length"),
        ({"random_words": [4156]}, "outside its"),
        ({"regions": [(4096, 64), (4100, 8)]}, "overlap"),
        ({"outputs": {"y": Output(4096, [-1])}}, ">= 0"),
    ],
)
def test_a_list_is_checked_as_it_is_read(changes, complaint):
    memory = {"regions": [(4096, 64)], "writes": [Write(4096, 64, b"")], "random_words": [4152]}
    launches = LaunchList(steps=[launch()], cubins={}, variables=[], inputs={}, outputs={}, **memory)

    def read():
        return msgspec.msgpack.decode(messages.encode(messages.Captured(launches))[8:], type=messages.Captured)

    assert read().launches == launches
    for name, value in changes.items():
        setattr(launches, name, value)
    with pytest.raises(msgspec.ValidationError, match=complaint):
        read()


def test_a_definition_can_ask_for_a_kernel_of_the_solutions_own(workspace, submit, device):
    definition = workspace / "definitions/toy.yaml"
    definition.write_text(definition.read_text() + "own_kernel: true\n")
    kernel = "import triton, triton.language as tl\n@triton.jit\ndef touch(y):\n    tl.store(y, tl.load(y))\n"
    submit("idle", kernel + "def run(x):\n    return x.softmax(1)\n")
    submit("used", kernel + "def run(x):\n    touch[(1,)](y := x.softmax(1))\n    return y\n")
    idle, used = arena.run("toy", workloads=["large"], device=device, quick=True)
    assert (idle.failure.code, used.status, used.kernels.own) == ("no-own-kernel", "passed", ["touch"])
