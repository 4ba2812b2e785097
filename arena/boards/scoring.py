"""The score, and how far a time can be trusted."""

import math
from collections.abc import Mapping
from statistics import geometric_mean

from arena.outcomes.result import Result

# How far a time moves from one process to the next, which the spread within one cannot show.
GPU_NOISE, CPU_NOISE = 0.01, 0.15
FAR_BELOW_FLOOR = 0.5


def score(floors_us: Mapping[str, float], latencies_us: Mapping[str, float]) -> float:
    """The geometric mean of floor / latency, over the workloads that have a latency."""
    return speed_up(floors_us, latencies_us)


def speed_up(baseline_us: Mapping[str, float], latencies_us: Mapping[str, float]) -> float:
    return geometric_mean(baseline_us[workload] / latency for workload, latency in latencies_us.items())


def is_far_below(floor_us: float, latency_us: float) -> bool:
    return latency_us < FAR_BELOW_FLOOR * floor_us


def least_noise(hardware: str) -> float:
    return CPU_NOISE if hardware == "cpu" else GPU_NOISE


def noise(result: Result) -> float:
    """A 95% interval of the latency, as in a notched box plot, or the noise between processes."""
    least = least_noise(result.hardware)
    if not (result.timing and result.latency_us):
        return least
    _, lower, _, upper, _ = result.timing.quantiles_us
    return max(least, 1.57 * (upper - lower) / math.sqrt(result.timing.calls) / result.latency_us)
