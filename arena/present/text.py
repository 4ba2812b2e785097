"""Wording and number formats that every kind of output shares."""

import unicodedata
from statistics import geometric_mean

from arena.ranking import Board, Entry
from arena.result import Result

REUSES_OUTPUT = "a call overwrites the output of an earlier one"
REPEATED_INPUTS = "timed on the same inputs in every call, so a cache would go unseen"


def printable(text: str) -> str:
    """Users' text with its control characters, which a terminal would obey, spelled out."""
    return "".join(
        ascii(char)[1:-1] if char != "\n" and unicodedata.category(char) in ("Cc", "Cf", "Cs", "Cn") else char
        for char in text
    )


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def microseconds(value: float) -> str:
    return f"{value:.2f}" if value < 10 else f"{value:.1f}" if value < 1000 else f"{value:,.0f}"


def problem(board: Board) -> str:
    return board.problem + "".join(f", {axis}={value}" for axis, value in board.settings.items())


def title(board: Board) -> str:
    return f"{problem(board)} on {board.hardware}"


def method(board: Board) -> str:
    score = "The score is the geometric mean of floor / latency; solutions within each other's noise share a rank."
    if board.hardware == "cpu":
        return f"Interquartile mean µs by wall clock, with fewer draws and without the largest workloads. {score}"
    return f"Interquartile mean µs of a call between CUDA events, behind a delay, with L2 flushed. {score}"


def cell(entry: Entry, workload: str) -> str:
    """A time, or the reason for none, with marks for a noisy (~), stale (?) or doubtful (!) result."""
    result = entry.results.get(workload)
    if result is None:
        return "-"
    marks = "~" * bool(result.timing and result.timing.noisy) + "?" * (workload in entry.stale)
    marks += "!" * (workload in entry.below_floor) + "*" * bool(result.timing and result.timing.repeated_inputs)
    return (microseconds(result.latency_us) if result.latency_us else result.status) + marks


def rank(board: Board, entry: Entry) -> str:
    if entry.rank is None:
        return "-"
    return f"{entry.rank}{'=' * (sum(other.rank == entry.rank for other in board.entries) > 1)}"


def graph_safe(entry: Entry) -> str:
    known = [r.timing.graph_safe for r in entry.results.values() if r.timing and r.timing.graph_safe is not None]
    return "-" if not known else "yes" if all(known) else "no"


def score(entry: Entry) -> str:
    return f"{entry.score:.3f}" if entry.score else "-"


def plan(entry: Entry) -> str:
    times = [r.timing.plan_us for r in entry.results.values() if r.timing and r.timing.plan_us]
    return microseconds(geometric_mean(times)) if times else "-"


def has_plans(board: Board) -> bool:
    return any(plan(entry) != "-" for entry in board.entries)


def grid(board: Board) -> tuple[list[str], list[list[str]]]:
    """The board's headings and rows, with the floor last."""
    columns = {"score": score, "graph-safe": graph_safe} | ({"plan µs": plan} if has_plans(board) else {})
    rows = [
        [
            rank(board, entry),
            entry.solution,
            *(column(entry) for column in columns.values()),
            *(cell(entry, workload) for workload in board.floors_us),
        ]
        for entry in board.entries
    ]
    floor = ["", "(floor)", *[""] * len(columns), *map(microseconds, board.floors_us.values())]
    return ["#", "solution", *columns, *board.floors_us], rows + [floor] * bool(board.floors_us)


def versions(board: Board) -> str:
    found = {
        f"{name} {number}" for e in board.entries for r in e.results.values() for name, number in r.versions.items()
    }
    return ", ".join(sorted(found))


def staleness(entry: Entry) -> str:
    changes = ", ".join(entry.changes[:3]) + f" and {len(entry.changes) - 3} more" * (len(entry.changes) > 3)
    return f"{len(entry.stale)} stale result{'s' * (len(entry.stale) > 1)}, after a change to {changes}"


def remarks(entry: Entry) -> list[str]:
    timings = [result.timing for result in entry.results.values() if result.timing]
    found = [entry.unranked] if entry.unranked else []
    if entry.stale:
        found.append(f"? {staleness(entry)}")
    if entry.below_floor:
        found.append(f"! far below the floor on {', '.join(entry.below_floor)}: check the record, or the cost")
    if entry.reuses_output:
        found.append(REUSES_OUTPUT)
    if any(timing.repeated_inputs for timing in timings):
        found.append(f"* {REPEATED_INPUTS}")
    if any(timing.synchronises for timing in timings):
        found.append("synchronises")
    elif fault := next((timing.graph_fault for timing in timings if timing.graph_fault), ""):
        found.append(f"not graph-safe ({fault})")
    return found + sorted({f"~ noisy: {timing.noisy}" for timing in timings if timing.noisy})


def outcome(result: Result) -> str:
    parts = [f"{microseconds(result.latency_us)} µs"] if result.latency_us else []
    if result.timing and result.timing.noisy:
        parts.append(f"noisy: {result.timing.noisy}")
    if result.timing and result.timing.plan_us:
        parts.append(f"plans in {microseconds(result.timing.plan_us)} µs")
    if result.timing and result.timing.repeated_inputs:
        parts.append(REPEATED_INPUTS)
    if result.drawn_workloads:
        parts.append(f"{result.drawn_workloads} drawn workload{'s' * (result.drawn_workloads > 1)}")
    if result.tolerance_used is not None:
        parts.append(f"used {result.tolerance_used:.0%} of the tolerance")
    if result.reuses_output:
        parts.append(REUSES_OUTPUT)
    if result.draws and not result.failed:
        bias = result.draws.detectable_bias
        power = f"would show a bias of {bias:.2g}" if bias < 1 else "were possible ones, and cannot show a bias"
        parts.append(f"{result.draws.count:,} draws {power}")
    return "; ".join([*parts, result.reason] if result.reason else parts)
