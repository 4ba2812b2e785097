import pytest

from arena.checks import budget
from arena.judge import latency
from arena.timing.clocks import typical


def test_a_latency_does_not_jump_between_clusters_of_times():
    assert typical([8.0] * 65 + [10.0] * 63) == pytest.approx(typical([8.0] * 63 + [10.0] * 65), rel=0.01)
    assert typical([0.1] * 32 + [8.0] * 64 + [900.0] * 32) == 8.0


@pytest.mark.parametrize("period", [2, 3, 5, 20])
def test_a_stall_in_every_pass_counts_in_full(period):
    passes = [[10.0 + 600 * (call % period == 0) for call in range(60)]] * 3
    assert latency.usual_us(passes) + latency.stall_us(passes, on_gpu=True) == pytest.approx(10 + 600 / period)


def test_noise_that_spares_a_pass_does_not_count():
    calm, noisy = [10.0, 11.0] * 30, [10.0] * 50 + [5000.0] * 10
    assert latency.stall_us([noisy, noisy, calm], on_gpu=True) == 0
    assert latency.stall_us([[10.0] * 50 + [14.0] * 10] * 3, on_gpu=True) == 0


def test_only_short_calls_take_several_timers():
    assert [budget.timers_for(us) for us in (2, 7, 8, 11, 16, 900)] == [5, 5, 4, 2, 1, 1]


def test_a_drift_of_the_floor_is_noise():
    assert latency.drift([10, 10.2], 10.4) is None
    assert "from 10.1 to 11.0" in latency.drift([10, 10.2], 11)
