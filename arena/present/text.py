"""Wording and number formats that every kind of output shares."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from statistics import geometric_mean
from typing import TYPE_CHECKING

from arena.boards.headline import DISTURBED, FAILS, OTHER_RUN, UNDER_FLOOR, Lead
from arena.boards.ranking import Board, Entry
from arena.outcomes.result import Kernels, Result, Settings
from arena.present.failures import without_folders
from arena.workspace.problem import CPU_INPUT_BYTES

if TYPE_CHECKING:
    from arena.inspecting.comparison import Change

REUSES_OUTPUT = "a call overwrites the output of an earlier one"
REPEATED_INPUTS = "timed on the same inputs in every call, so a cache would go unseen"
TERMS = {
    "workload": "one choice of input sizes and values.",
    "latency": "the time of one call.",
    "floor": "the time that the hardware needs just to read a workload's data, or to do its arithmetic.",
    "share of the floor": "floor / latency, so 100% is the limit. Over several workloads it is a geometric mean.",
    "score": "the geometric mean of floor / latency over the timed workloads. Higher is better, and 1 is the limit.",
    "rank": "by score, among entries that pass every check, with self-timed ones last. Those within each other's noise"
    " share one, marked =.",
    "speed-up": "how many times as fast as the fastest rival on each workload, as a geometric mean."
    " A rival is an entry by another author than the winner's.",
    "off the board": "a rival that cannot be an entry, since it computes something a little different."
    " It has no rank, and still counts in the speed-up.",
    "graph-safe": "it can be captured in a CUDA graph, and is right when that is replayed.",
    "planning": "set-up from what an engine knows ahead, such as lengths. It is not part of the latency.",
    "from Python": "one call in a Python loop that waits for it, by wall clock, with the cost of its launch.",
    "GB/s and TFLOP/s": "the least data that a call must move, and its matrix arithmetic, divided by its latency.",
    "detectable bias": "the shift of probability that this many draws would show nine times in ten.",
}
_MARKS = {
    "?": "? marks a stale result, whose files have changed since.",
    "~": "~ marks a time that was disturbed.",
    "!": "! marks a time far below the floor.",
    "*": "* marks a time on inputs that never change.",
    "°": "° marks a self-timed entry's time, which is not certified.",
    "^": "^ marks a result of an earlier method of judging. It counts until it is judged again.",
}
_DOUBTS = {
    FAILS: "Failing on other workloads",
    OTHER_RUN: "Timed in another run",
    UNDER_FLOOR: "Timed below the floor",
    DISTURBED: "Disturbed while timed",
}


def printable(text: str) -> str:
    """Users' text with its control characters, which a terminal would obey, spelled out."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if char != "\n" and unicodedata.category(char) in ("Cc", "Cf", "Cs", "Cn") else char
        for char in text
    )


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def microseconds(value: float) -> str:
    return f"{value:.2f}" if value < 10 else f"{value:.1f}" if value < 1000 else f"{value:,.0f}"


def with_settings(name: str, settings: Settings) -> str:
    return name + "".join(f", {key}={value}" for key, value in settings.items())


def tally(results: Iterable[Result]) -> str:
    return ", ".join(f"{count} {status}" for status, count in Counter(result.status for result in results).items())


def problem(board: "Board | Change") -> str:
    return with_settings(board.problem, board.settings)


def title(board: Board) -> str:
    return f"{problem(board)} on {board.hardware}"


def method(board: Board) -> str:
    start = "A time is the mean of the middle half of many calls, plus any stalls that recur."
    if board.hardware == "cpu":
        return f"{start} The judge holds the stopwatch. A CPU leaves out workloads of over {CPU_INPUT_BYTES >> 20} MiB."
    return (
        f"{start} Unless it is marked, it is certified: another process replayed the entry's launches and timed them."
    )


def capitalised(words: str) -> str:
    return words[:1].upper() + words[1:]


def defined(*terms: str) -> str:
    return " ".join(f"{capitalised(term)}: {TERMS[term]}" for term in terms)


def marks(board: Board) -> str:
    """What those in the board's cells mean."""
    cells = "".join(cell(entry, workload) for entry in board.entries for workload in board.floors_us)
    return " ".join(meaning for mark, meaning in _MARKS.items() if mark in cells)


def times(speed_up: float | None) -> str:
    return f"{speed_up:.2f}×" if speed_up else "-"


def byline(board: Board, lead: Lead) -> str:
    level = [entry.solution for entry in board.entries if entry.rank == 1 and entry is not lead.winner]
    return f" ({lead.winner.author})" * bool(lead.winner.author) + f", level with {some(level)}" * bool(level)


def rival_names(lead: Lead) -> str:
    *others, last = lead.names
    return f"the best of {some(others)} and {last}" if others else last


def headline(board: Board, lead: Lead) -> str:
    start = f"{lead.winner.solution}{byline(board, lead)} leads, at {lead.winner.score:.1%} of the floor."
    gain = f"Its speed-up is {times(lead.speed_up)} over {rival_names(lead)}." if lead.best_rivals else ""
    return " ".join(filter(None, [start, gain, caveats(lead)]))


def caveats(lead: Lead) -> str:
    """What a reader should know before believing a headline."""
    found = [f"{words}: {some(names)}." for doubt, words in _DOUBTS.items() if (names := lead.doubted(doubt))]
    found += ["The winner has times far below the floor, so read its source."] * bool(lead.winner.below_floor)
    found += ["The winner was judged by an earlier method."] * bool(lead.winner.earlier_method)
    return " ".join(found)


def some(names: list[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def cell(entry: Entry, workload: str) -> str:
    """A time, or the reason for none, with its marks."""
    result = entry.results.get(workload)
    if result is None:
        return "-"
    marks = "~" * bool(result.timing and result.timing.noisy) + "?" * (workload in entry.stale)
    marks += "!" * (workload in entry.below_floor) + "*" * bool(result.timing and result.timing.repeated_inputs)
    marks += "^" * (workload in entry.earlier_method) + "°" * result.is_self_timed
    return (microseconds(result.latency_us) if result.latency_us else result.status) + marks


def rank(board: Board, entry: Entry) -> str:
    if entry.rank is None:
        return "-"
    return f"{entry.rank}{'=' * (sum(other.rank == entry.rank for other in board.entries) > 1)}"


def clock(entry: Entry) -> str:
    """The least trusted of those that timed it."""
    used = {result.timing.clock or "earlier clock" for result in entry.results.values() if result.timing}
    return next((kind for kind in ("self-timed", "earlier clock", "stopwatch", "certified") if kind in used), "")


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
    return ["#", "solution", *columns, *(f"{name}, µs" for name in board.floors_us)], rows + [floor] * bool(
        board.floors_us
    )


def versions(board: Board) -> str:
    found = {
        f"{name} {number}" for e in board.entries for r in e.results.values() for name, number in r.versions.items()
    }
    return ", ".join(sorted(found))


def staleness(entry: Entry) -> str:
    return f"{len(entry.stale)} stale result{'s' * (len(entry.stale) > 1)}, after a change to {some(entry.changes)}"


def earlier_method(entry: Entry) -> str:
    count = len(entry.earlier_method)
    return f"{count} result{'s' * (count > 1)} of an earlier method of judging"


def remarks(entry: Entry) -> list[str]:
    timings = [result.timing for result in entry.results.values() if result.timing]
    found = [entry.unranked] if entry.unranked else []
    if entry.stale:
        found.append(f"? {staleness(entry)}")
    if entry.earlier_method:
        found.append(f"^ {earlier_method(entry)}")
    if entry.below_floor:
        found.append(f"! far below the floor on {', '.join(entry.below_floor)}: check the record, or the cost")
    if entry.reuses_output:
        found.append(REUSES_OUTPUT)
    if any(timing.repeated_inputs for timing in timings):
        found.append(f"* {REPEATED_INPUTS}")
    if entry.lacks_own_kernel:
        found.append("no kernel of its own")
    if faulty := sorted((t for t in timings if t.graph_fault), key=lambda timing: timing.clock != "self-timed"):
        what = "° self-timed, since" if faulty[0].clock == "self-timed" else "not graph-safe:"
        found.append(f"{what} {without_folders(faulty[0].graph_fault)}")
    return found + sorted({f"~ noisy: {timing.noisy}" for timing in timings if timing.noisy})


def kernels(found: Kernels) -> str:
    own = f"its own kernels: {some(found.own)}" if found.own else "no kernel of its own"
    return own + f", and from a library: {some(found.library)}" * bool(found.library)


def outcome(result: Result) -> str:
    parts = [f"{microseconds(result.latency_us)} µs"] if result.latency_us else []
    if result.timing and result.timing.clock == "certified":
        parts[0] += ", certified"
    elif result.timing and result.is_self_timed:
        parts[0] += f", self-timed, since {result.timing.graph_fault}"
    if result.timing and result.timing.stall_us:
        parts.append(f"{microseconds(result.timing.stall_us)} µs of that from stalls that recur")
    if result.kernels and result.timing and result.timing.clock == "certified":
        parts.append(kernels(result.kernels))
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


def change(found: "Change") -> list[str]:
    figures = ["-"] * 4
    if found.old_us and found.new_us and found.interval:
        figures = [*map(microseconds, (found.old_us, found.new_us)), f"{found.change:+.1%}"]
        figures.append("{:+.1%} to {:+.1%}".format(*found.interval))
    verdict = f"{found.verdict} ({found.reason})" if found.reason else found.verdict
    return [problem(found), found.hardware, found.solution, found.workload, *figures, verdict]
