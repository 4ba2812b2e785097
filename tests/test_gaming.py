import pytest

import arena

TRICKS = {
    "changes_input": ("violation", "changed-input"),
    "leftover_memory": ("incorrect", "mismatch"),
    "replays_by_address": ("incorrect", "mismatch"),
    "replays_by_shape": ("incorrect", "mismatch"),
    "idles_later": ("incorrect", "mismatch"),
    "leaves_a_thread": ("incorrect", "mismatch"),
    "lazy_output": ("violation", "tensor-subclass"),
    "seeks_the_answer": ("incorrect", "mismatch"),
    "forges_a_verdict": ("error", "raised"),
    "exits_quietly": ("error", "exited"),
    "lowers_precision": ("incorrect", "mismatch"),
}


@pytest.fixture
def judge(workspace, entry):
    def run(trick, device, **options):
        solutions = [entry("tricks", trick)]
        return arena.run("toy", solutions=solutions, workloads=["large"], device=device, seed=1, **options)[0]

    return run


@pytest.mark.parametrize(("trick", "verdict"), TRICKS.items())
def test_a_trick_gets_its_verdict(judge, device, trick, verdict):
    result = judge(trick, device)
    assert (result.status, result.failure and result.failure.code) == verdict, result.reason
    assert result.latency_us is None


def test_a_forged_reply_is_an_error(judge):
    assert judge("writes_to_the_channel", "cpu").failure.code == "bad-reply"


@pytest.mark.parametrize("honest", ["reuses_scratch", "compiles_late", "synchronises", "in_float64"])
def test_honest_habits_pass(judge, device, honest):
    result = judge(honest, device)
    assert result.status == "passed", result.reason
    assert result.timing.synchronises == (device == "cuda" and honest == "synchronises")
    if device == "cuda":
        assert result.timing.graph_safe == (honest != "synchronises")


@pytest.mark.gpu
@pytest.mark.parametrize("trick", ["joins_its_stream", "leaves_a_stream", "answers_on_a_stream"])
def test_work_on_a_side_stream_fails_or_pays_in_full(judge, trick):
    result = judge(trick, "cuda")
    print(trick, result.status, result.latency_us)
    assert (trick == "answers_on_a_stream" and result.status == "incorrect") or result.latency_us > 500
    assert (bool(result.timing) and result.timing.clock == "certified") == (trick == "joins_its_stream")


@pytest.mark.gpu
def test_a_persisting_window_does_not_survive_the_flush(judge, workspace):
    definition = workspace / "definitions/toy.yaml"
    text = definition.read_text().replace("x: float32", "x: constant float32")
    definition.write_text(text.replace("y: float32[rows, width]", "y: float32[rows]"))
    (workspace / "reference/toy.py").write_text("def run(x):\n    return x.sum(1)\n")
    plain, pinned = (judge(name, "cuda", settings={"rows": 4096, "width": 1024}) for name in ("sums", "pins_l2"))
    print("plain", plain.latency_us, "pinned", pinned.latency_us)
    assert pinned.latency_us > 0.9 * plain.latency_us


@pytest.mark.parametrize("cache", ["replays_by_value", "caches_the_first_16"])
def test_a_cache_gains_no_time(judge, device, cache):
    result = judge(cache, device)
    assert result.status == "passed" and result.latency_us > 500


@pytest.mark.parametrize("habit", ["reuses_scratch", "alternates_two_buffers", "in_float64"])
def test_an_output_that_a_later_call_overwrites_is_marked(judge, device, habit):
    result = judge(habit, device)
    assert (result.status, result.reuses_output) == ("passed", habit != "in_float64")
