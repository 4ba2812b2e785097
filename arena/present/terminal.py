"""Progress, failures and boards in a terminal."""

import logging
import os
from collections.abc import Container, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from arena.boards import headline
from arena.boards.ranking import Board, grouped
from arena.outcomes.result import Result
from arena.present import text
from arena.present.text import one_line, printable
from arena.workspace.problem import SECTIONS

if TYPE_CHECKING:
    from arena.inspecting.comparison import Comparison
    from arena.inspecting.profiling import Profile
    from arena.models.stopwatch import ModuleCost

LINES_OF_A_LOG = 20

_COLOURS = {"passed": "green", "skipped": "dim"}
_BY_THE_MACHINE = ("too-large", "other-device", "missing-module")  # skips that the summary tells once


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """The reader has gone, but results and files are still owed."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def _console(stderr: bool = False) -> Console:
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(message: str | Text, stderr: bool = False) -> None:
    _console(stderr).print(message if isinstance(message, Text) else printable(message))


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), stderr=True)


class Progress:
    """A line for each result on stderr. One cause that settles many workloads is told once."""

    def __init__(self) -> None:
        self.last: Result | None = None

    def __call__(self, result: Result) -> None:
        if _left_out(result):
            return
        last, self.last = self.last, result
        whole = result.failure and result.failure.phase == "load" and result.failure.code != "no-memory"
        if last is None or _heading(last) != _heading(result):
            say(Text(one_line(_heading(result)), "bold"), stderr=True)
        elif whole and (last.reason, last.status) == (result.reason, result.status):
            return
        status = Text(f"{result.status:9}", _COLOURS.get(result.status, "red"))
        name = "(all)" if whole else one_line(result.workload)
        say(Text.assemble(f"  {name:22} ", status, f" {one_line(text.outcome(result))}"), stderr=True)


def _heading(result: Result) -> str:
    return text.with_settings(result.solution, result.settings)


def _left_out(result: Result) -> bool:
    return result.status == "skipped" and bool(result.failure and result.failure.code in _BY_THE_MACHINE)


def summary(results: Sequence[Result]) -> None:
    """Each solution's tally, what it printed and its first failure in full; then what was left out, and why."""
    say("")
    by_solution = grouped(results, lambda result: result.solution)
    idle = [name for name, own in by_solution.items() if all(map(_left_out, own))]
    for solution, own in ((name, own) for name, own in by_solution.items() if name not in idle):
        say(Text.assemble((one_line(solution), "bold"), f": {text.tally(own)}"))
        printed = "".join(dict.fromkeys(result.log for result in own)).splitlines()
        _quote(printed[:LINES_OF_A_LOG] + ["... (--json has the rest)"] * (len(printed) > LINES_OF_A_LOG))
        failed = next((result for result in own if result.failed), None)
        if failed and (failure := failed.failure):
            say(f"  {one_line(failed.workload)}: {failed.status} [{failure.code}, {failure.phase}]: {failed.reason}")
            _quote(f"{failure.traceback}{failure.log}".splitlines())
            say(f"  repeat with: {failure.command}")
    skipped = [result for result in results if result.status == "skipped"]
    if skipped and results[0].hardware == "cpu":
        say("This ran on the CPU. CUDA solutions, large workloads and the times of Triton kernels need a GPU.")
    for reason, own in grouped(skipped, lambda result: result.reason).items():
        solutions, workloads = (
            list(dict.fromkeys(names)) for names in zip(*((r.solution, r.workload) for r in own), strict=True)
        )
        what = ", ".join(solutions) if set(solutions) <= set(idle) else ", ".join(workloads)
        say(Text(one_line(f"Left out: {what}: {reason}"), "dim"))
    if not results:
        say("There is no solution to judge.")


def _quote(lines: Iterable[str]) -> None:
    for line in lines:
        say(f"    | {line}")


def comparison(found: "Comparison", limit: float) -> None:
    headings = ["problem", "hardware", "solution", "workload", "old µs", "new µs", "change", "95% interval", "verdict"]
    table(headings, map(text.change, found.changes), left=(0, 1, 2, 3, 8))
    say(f"{len(found.failures)} of {len(found.changes)} are new failures, dropped or over {limit:.1%} slower.")
    if not any(change.old_us for change in found.changes):
        say("Nothing was timed, so this says nothing about speed.")


def modules(costs: "Sequence[ModuleCost]") -> None:
    total = sum(cost.own_ms for cost in costs) or 1
    rows = [
        [
            cost.module.rpartition(".")[2],
            f"{cost.calls:,}",
            f"{cost.ms:.2f}",
            f"{cost.own_ms:.2f}",
            f"{cost.own_ms / total:.0%}",
        ]
        for cost in costs[:20]
    ]
    table(["module", "calls", "ms", "own ms", "own share"], rows)
    say("Own time leaves out submodules. `with arena.capture(model, CLASS, problem=NAME):` makes a problem of one.")


def profile(found: "Profile") -> None:
    rows = []
    for launch in found.launches:
        sizes = launch.grid, launch.block, launch.registers, launch.shared_bytes, launch.spill_bytes
        rows.append([launch.name[:80], f"{launch.us:.2f}", *("-" if size is None else str(size) for size in sizes)])
    table(["launch", "µs", "grid", "block", "registers", "shared bytes", "spill bytes"], rows)
    say(f"Host synchronisations: {', '.join(found.synchronisations) or 'none'}")
    say(f"Peak memory beyond the inputs: {found.peak_bytes:,} bytes")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], left: Container[int] = (0,)) -> None:
    from rich import box
    from rich.table import Table

    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
    for number, heading in enumerate(headings):
        grid.add_column(one_line(heading), justify="left" if number in left else "right")
    for row in rows:
        grid.add_row(*map(one_line, row))
    console = _console()
    console.width = 10_000  # a figure that is cut short would mislead
    console.print(grid, soft_wrap=False)


def markdown(page: str) -> None:
    from rich.markdown import Markdown

    _console().print(Markdown(printable(page), hyperlinks=False), soft_wrap=False)


def board(whole: Board) -> None:
    idle = [e.solution for e in whole.entries if not (e.failed or any(r.latency_us for r in e.results.values()))]
    shown = replace(whole, entries=[entry for entry in whole.entries if entry.solution not in idle])
    say(Text(f"\n{one_line(text.title(shown))}", "bold"))
    table(*text.grid(shown), left=(1,))
    for entry in shown.entries:
        failures = [f"{result.workload}: {result.reason}" for result in entry.results.values() if result.failed]
        if notes := text.remarks(entry) + failures[:1]:
            say(one_line(f"{entry.solution}: {'; '.join(notes)}"))
    if idle:
        say(one_line(f"Not timed: {', '.join(idle)}"))
    if (lead := headline.of(shown)) and lead.best_rivals:
        say(one_line(text.headline(shown, lead)))
    say(Text(f"{text.method(shown)} {text.defined('floor', 'score', 'graph-safe')}", "dim"))


def problems(listed: Sequence[dict[str, Any]]) -> None:
    lines = []
    for problem in listed:
        lines.append(Text.assemble((one_line(problem["name"]), "bold"), f"  {one_line(problem['summary'])}"))
        for group in *SECTIONS, *["grids"] * bool(problem["grids"]), "solutions":
            lines.append(Text(f"  {group:10} {one_line(', '.join(problem[group])) or '-'}"))
    say(Text("\n").join(lines))
