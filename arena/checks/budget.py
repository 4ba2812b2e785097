"""How many calls and workers a workload gets, and how the false-alarm rate is divided."""

FALSE_ALARM = 1e-6  # for a whole verdict: one solution on all workloads of a problem
PASSES = 20  # at most, on one workload

MATCH_CALLS = 8
ENOUGH_DRAWS = 1 << 20
MOST_CALLS = 4096
QUICK_CALLS, QUICK_SECONDS = 32, 0.05
REPLAYS = 64
SPARE_SECONDS = 0.15  # spent on draws beyond a workload's `calls`
BRIEF_SECONDS = 1.0  # all that is spent where `calls` would take too long to be worth it
MOST_WORKERS = 5
STEADY_US = 16  # on an H100 a launch differs by up to 0.3 µs between processes, which is under 2% of this


def false_alarm(workloads: int, laws: int) -> float:
    return FALSE_ALARM / (workloads * PASSES * max(laws, 1))


def calls_for_draws(least: int, draws_a_call: int, seconds_a_call: float, patience: float) -> int:
    """`least` if that fits in `patience` seconds, and more while they are cheap."""
    spare = min(SPARE_SECONDS / seconds_a_call, ENOUGH_DRAWS / max(draws_a_call, 1), MOST_CALLS)
    return max(_rounded(spare), least if least * seconds_a_call <= patience else _rounded(patience / seconds_a_call))


def calls_for_timing(seconds_a_call: float, least: int, most: int) -> int:
    return min(max(_rounded(BRIEF_SECONDS / seconds_a_call), least), most)


def workers_for_timing(latency_us: float, on_card: bool) -> int:
    """Enough processes to average out the difference between them."""
    return min(max(round((STEADY_US / latency_us) ** 2), 1), MOST_WORKERS) if on_card else 1


def _rounded(count: float) -> int:
    """Down to a power of two, so that a rerun is likely to make the same calls."""
    return 1 << int(count).bit_length() >> 1
