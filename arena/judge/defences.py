"""What makes a time earned. Each defence is a pure function of times, in microseconds."""

from collections.abc import Sequence
from statistics import median

from arena.execute.messages import Times
from arena.execute.timer import typical

MAX_DRIFT = 0.05


def with_unjoined_work(times: Times, allowance_us: float) -> list[float]:
    """Work that was left running on another stream is paid for in full.

    The allowance is what the card needs to report all streams idle. A side stream loses as much by starting late.
    """
    settled = [time - allowance_us for time in times.settled_us]
    return max(times.returned_us, settled, key=typical)


def hidden_work(wall: Times, latency_us: float) -> str | None:
    """Once the host has returned, the card cannot need much more than the latency."""
    wait = min(settled - returned for returned, settled in zip(wall.returned_us, wall.settled_us, strict=True))
    if wait > 2 * latency_us + 100:
        return f"the events saw {latency_us:.1f} µs, but the card stayed busy for {wait:.1f} µs after each call"
    return None


def drift(floors_us: Sequence[float], newest_us: float) -> str | None:
    if abs(newest_us / median(floors_us) - 1) > MAX_DRIFT:
        return f"the floor drifted from {median(floors_us):.1f} to {newest_us:.1f} µs"
    return None


def clearly_slower(time_us: float, other_us: float) -> bool:
    return time_us > 1.25 * other_us + 1


def may_replay(met_us: Sequence[float], unmet_us: Sequence[float]) -> bool:
    """Whether every call on inputs that it had met was clearly faster than every other."""
    return clearly_slower(min(unmet_us), max(met_us))


def slower_when_new(sets: Sequence[int], times_us: Sequence[float]) -> list[bool]:
    """For each input set: was the first call on it clearly slower than the later ones?"""
    by_set = [[time for number, time in zip(sets, times_us, strict=True) if number == own] for own in set(sets)]
    return [clearly_slower(first, median(later)) for first, *later in by_set]
