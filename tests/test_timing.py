import pytest

import arena
from arena.checks import budget
from arena.execute.messages import Times
from arena.execute.timer import typical
from arena.judge import defences

# Each worker leaves a mark when it loads, and then knows its own number.
COUNTED = """
from pathlib import Path
marks = Path({marks!r})
with marks.open("a") as file:
    file.write("x")
worker = len(marks.read_text())
{loading}
def run(x):
    return {answer}
"""


@pytest.fixture
def in_three_workers(submit, tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "workers_for_timing", lambda *_: 3)

    def judge(device, loading="", answer="x.softmax(1)", quick=False):
        marks = tmp_path / "marks"
        submit("counted", COUNTED.format(marks=str(marks), loading=loading, answer=answer))
        return arena.run("toy", device=device, seed=1, quick=quick), len(marks.read_text())

    return judge


def test_a_latency_does_not_jump_between_clusters_of_times():
    assert typical([8.0] * 65 + [10.0] * 63) == pytest.approx(typical([8.0] * 63 + [10.0] * 65), rel=0.01)
    assert typical([0.1] * 32 + [8.0] * 64 + [900.0] * 32) == 8.0


@pytest.mark.parametrize(("gaps", "paid"), [([1.8, 1.9, 2.4, 2.9], 7.0), ([2.6] * 4, 7.1), ([102.5] * 4, 107.0)])
def test_unjoined_work_is_paid_for_and_noise_is_not(gaps, paid):
    times = Times(returned_us=[7.0] * 4, settled_us=[7.0 + gap for gap in gaps])
    assert typical(defences.with_unjoined_work(times, 2.5)) == pytest.approx(paid)


def test_only_short_calls_on_a_card_take_several_workers():
    assert [budget.workers_for_timing(us, on_card=True) for us in (2, 7, 8, 11, 16, 900)] == [5, 5, 4, 2, 1, 1]
    assert budget.workers_for_timing(2, on_card=False) == 1


def test_the_calls_of_several_workers_are_pooled(in_three_workers, device):
    (large, small), workers = in_three_workers(device)
    assert (large.status, small.status, workers) == ("passed", "passed", 3)
    assert large.timing.calls > (128 if device == "cuda" else 32)


def test_a_quick_verdict_takes_one_worker(in_three_workers):
    assert in_three_workers("cpu", quick=True)[1] == 1


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ({"answer": "x.softmax(1) * (worker != 2)"}, "incorrect"),
        ({"loading": "assert worker != 2"}, "error"),
        ({"loading": "if worker == 2: raise NotImplementedError"}, "skipped"),
    ],
)
def test_a_fault_in_a_later_worker_gets_its_verdict_and_no_time(in_three_workers, fault, status):
    (large, small), _ = in_three_workers("cpu", **fault)
    assert (large.status, large.latency_us, small.status) == (status, None, "passed")


def test_the_card_cannot_stay_busy_for_much_longer_than_the_latency():
    assert defences.hidden_work(Times([30.0] * 3, [40.0, 900.0, 45.0]), 8) is None
    assert "stayed busy for 770.0" in defences.hidden_work(Times([30.0] * 2, [800.0, 900.0]), 8)


def test_a_replay_is_slow_on_each_input_once():
    assert defences.may_replay([2, 3], [50, 60]) and not defences.may_replay([2, 48], [50, 60])
    assert defences.slower_when_new([1, 2, 1, 2], [50, 9, 3, 8]) == [True, False]


def test_a_drift_of_the_floor_is_noise():
    assert defences.drift([10, 10.2], 10.4) is None
    assert "from 10.1 to 11.0" in defences.drift([10, 10.2], 11)
