"""How many calls, timers and drawn workloads a verdict gets, and how its false-alarm rate is divided."""

from typing import NamedTuple

FALSE_ALARM = 1e-6  # for a whole verdict: one solution on all workloads of a problem
PASSES = 20  # at most, on one workload

MATCH_CALLS = 8
ENOUGH_DRAWS = 1 << 20
MOST_CALLS = 4096
QUICK_CALLS, QUICK_SECONDS = 32, 0.05
DRAWS_ACROSS_BATCHES = 64
SPARE_SECONDS = 0.15  # spent on draws beyond a workload's `calls`
BRIEF_SECONDS = 1.0  # all that is spent where `calls` would take too long to be worth it
FEWEST_HARD_SETS = 3
SECONDS_FOR_HARD_SETS, QUICK_SECONDS_FOR_HARD_SETS = 15, 0.5  # on each workload
MOST_TIMERS = 5
STEADY_US = 16  # on an H100 a launch differs by up to 0.3 µs between processes, which is under 2% of this

# Of a family of drawn workloads. Pairs are for a CPU, and for a GPU.
SECONDS_A_DRAWN_WORKLOAD = 0.1, 0.02  # on its calls
SECONDS_A_FAMILY = 10, 3
PATIENCE_SECONDS = 40  # for a solution that compiles anew for each size
FEWEST_DRAWN, USUAL_DRAWN, MOST_DRAWN = 3, 14, 48
MOST_STORED_DRAWS = 8


def false_alarm(workloads: int, drawn_number: int | None) -> float:
    """For one pass. The shares of a family's draws add up to 1 however many are made, stored ones included."""
    divisor = 1 if drawn_number is None else (drawn_number + 1) * (drawn_number + 2) * (1 + MOST_STORED_DRAWS)
    return FALSE_ALARM / (workloads * PASSES * divisor)


def calls_for_draws(least: int, draws_a_call: int, seconds_a_call: float, patience: float) -> int:
    """`least` if that fits in `patience` seconds, and more while they are cheap."""
    spare = min(min(SPARE_SECONDS, patience) / seconds_a_call, ENOUGH_DRAWS / max(draws_a_call, 1), MOST_CALLS)
    return max(_rounded(spare), least if least * seconds_a_call <= patience else _rounded(patience / seconds_a_call))


def calls_for_timing(seconds_a_call: float, on_gpu: bool, quick: bool) -> int:
    if quick:
        return 16 if on_gpu else 3
    least, most = (16, 128) if on_gpu else (8, 32)
    return min(max(_rounded(BRIEF_SECONDS / seconds_a_call), least), most)


def for_expectations(on_gpu: bool, quick: bool, effort: float) -> tuple[int, float]:
    """The fewest input sets of a pass that are checked, and the seconds to spend on further ones."""
    return (2, 0) if quick else (6 if on_gpu else 3, 0.05 * effort)


def seconds_for_hard_sets(quick: bool, effort: float) -> float:
    return (QUICK_SECONDS_FOR_HARD_SETS if quick else SECONDS_FOR_HARD_SETS) * effort


def timers_for(latency_us: float) -> int:
    """Enough processes to average out the difference between them."""
    return min(max(round((STEADY_US / latency_us) ** 2), 1), MOST_TIMERS)


class Drawing(NamedTuple):
    tried: int
    passed: int
    seconds: float
    interpreted: bool


def has_drawn_enough(so_far: Drawing, on_gpu: bool, quick: bool, effort: float) -> bool:
    tried, passed, seconds, interpreted = so_far
    if tried >= MOST_DRAWN * effort:
        return True
    if quick:
        return passed >= FEWEST_DRAWN * effort
    if interpreted:
        return passed > 0 and seconds > SECONDS_A_FAMILY[False] / 2 * effort
    if seconds > PATIENCE_SECONDS * effort:
        return passed >= FEWEST_DRAWN
    return passed >= USUAL_DRAWN * effort and seconds > SECONDS_A_FAMILY[on_gpu] * effort


def _rounded(count: float) -> int:
    """Down to a power of two, so that a rerun is likely to make the same calls."""
    return 1 << int(count).bit_length() >> 1
