"""Progress, failures and boards in a terminal."""

import logging
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from arena.describe.problem import SECTIONS
from arena.present import text
from arena.present.text import one_line, printable
from arena.ranking import Board, grouped
from arena.result import Result

_COLOURS = {"passed": "green", "skipped": "dim"}


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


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
        last, self.last = self.last, result
        if last is None or last.solution != result.solution:
            say(Text(one_line(result.solution), "bold"), stderr=True)
        elif (
            result.failure
            and result.failure.phase == "load"
            and (last.reason, last.status) == (result.reason, result.status)
        ):
            return
        whole = (
            result.failure and result.failure.phase == "load" and result.failure.code not in ("too-large", "no-memory")
        )
        status = Text(f"{result.status:9}", _COLOURS.get(result.status, "red"))
        name = "(all)" if whole else one_line(result.workload)
        say(Text.assemble(f"  {name:22} ", status, f" {one_line(text.outcome(result))}"), stderr=True)


def summary(results: Sequence[Result]) -> None:
    """Each solution's tally, what was left out, and its first failure in full."""
    say("")
    for solution, own in grouped(results, lambda result: result.solution).items():
        tally = ", ".join(f"{count} {status}" for status, count in Counter(result.status for result in own).items())
        say(Text.assemble((one_line(solution), "bold"), f": {tally}"))
        for reason, skipped in grouped((r for r in own if r.status == "skipped"), lambda result: result.reason).items():
            names = "everything" if len(skipped) == len(own) else ", ".join(result.workload for result in skipped)
            say(f"  left out {one_line(names)}: {one_line(reason)}")
        failed = next((result for result in own if result.failed), None)
        if failed and (failure := failed.failure):
            say(f"  {one_line(failed.workload)}: {failed.status} [{failure.code}, {failure.phase}]: {failed.reason}")
            for line in f"{failure.traceback}{failure.log}".splitlines():
                say(f"    | {line}")
            say(f"  repeat with: {failure.command}")
    if not results:
        say("There is no solution to judge.")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], left: Container[int] = (0,)) -> None:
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


def board(shown: Board) -> None:
    say(Text(f"\n{one_line(text.title(shown))}", "bold"))
    table(*text.grid(shown), left=(1,))
    for entry in shown.entries:
        failures = [f"{result.workload}: {result.reason}" for result in entry.results.values() if result.failed]
        if notes := text.remarks(entry) + failures[:1]:
            say(one_line(f"{entry.solution}: {'; '.join(notes)}"))
    say(Text(text.method(shown), "dim"))


def problems(listed: Sequence[dict[str, Any]]) -> None:
    for problem in listed:
        say(Text.assemble((one_line(problem["name"]), "bold"), f"  {one_line(problem['summary'])}"))
        for group in *SECTIONS, "solutions":
            say(f"  {group:10} {one_line(', '.join(problem[group])) or '-'}")
