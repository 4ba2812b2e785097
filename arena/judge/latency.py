"""From the times of some passes, in microseconds, to one latency."""

from collections.abc import Sequence
from statistics import fmean, median, quantiles

from arena.timing.clocks import typical

PASSES_FOR_A_STALL = 3
STALL_FACTOR, STALL_US = 1.5, 2  # a call stalls if it takes so many times the usual, and so much more
LEAST_STALL_SHARE = 0.1, 0.03  # of the usual time, on a CPU and on a GPU
MAX_DRIFT = 0.05

Passes = Sequence[Sequence[float]]


def usual_us(passes: Passes) -> float:
    return typical([time for times in passes for time in times])


def stall_us(passes: Passes, on_gpu: bool) -> float:
    """What slow calls add to the average call, if they do so in every pass. Noise from the machine comes and goes."""
    added = [_added_by_stalls(times) for times in passes]
    return median(added) if min(added) > LEAST_STALL_SHARE[on_gpu] * usual_us(passes) else 0.0


def _added_by_stalls(times: Sequence[float]) -> float:
    usual = typical(times)
    added = sum(time - usual for time in times if time > STALL_FACTOR * usual + STALL_US) / len(times)
    return min(added, fmean(times) - usual)  # frequent ones are in the usual time already


def spread_us(passes: Passes) -> tuple[float, float, float, float, float]:
    """At 10, 25, 50, 75 and 90%."""
    twentieths = quantiles([time for times in passes for time in times], n=20, method="inclusive")
    low, lower, middle, upper, high = (round(twentieths[number - 1], 3) for number in (2, 5, 10, 15, 18))
    return low, lower, middle, upper, high


def drift(floors_us: Sequence[float], newest_us: float) -> str | None:
    if abs(newest_us / median(floors_us) - 1) > MAX_DRIFT:
        return f"the floor drifted from {median(floors_us):.1f} to {newest_us:.1f} µs"
    return None
