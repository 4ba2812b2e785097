"""Boards as Markdown that reads well in a git host."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from arena import files
from arena.present import text
from arena.ranking import Board
from arena.store import slug

FILE = "leaderboard.md"
PLOTS = {
    "latency": "Latency by workload, with the floor",
    "share": "Share of the floor",
    "speedup": "Speed-up over the baseline",
    "history": "History of each solution",
    "frequencies": "Observed against expected frequencies",
}
MARKS = "? marks a stale result, whose files have changed since; ~ marks a noisy one; = marks a shared rank."

# An underscore inside a word is plain text already.
_ACTIVE = re.compile(r"[\\`*\[\]<>|~&$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", re.IGNORECASE)


def escape(words: str) -> str:
    return _ACTIVE.sub(lambda found: "\\" + found[0], text.one_line(words))


def fenced(code: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{text.printable(code.expandtabs(4)).rstrip()}\n{fence}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns are text, and the rest figures."""
    rule = ["---" if number < left else "--:" for number in range(len(headings))]
    lines = [map(escape, headings), rule, *(map(escape, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def folder_of(board: Board) -> Path:
    settings = slug(" ".join(f"{axis} {value}" for axis, value in sorted(board.settings.items())))
    return Path(slug(board.hardware) or "unnamed", board.problem, settings)


def write(board: Board, out: Path) -> Path:
    folder = out / folder_of(board)
    parts = [f"# {escape(text.title(board))}", table(*text.grid(board), left=2)]
    parts.append(escape(f"{text.method(board)} {MARKS} Measured with {text.versions(board)}."))
    notes = []
    for entry in board.entries:
        failures = [f"{r.workload} is {r.status}: {r.reason}" for r in entry.results.values() if r.failed]
        if remarks := text.remarks(entry):
            notes.append(f"- **{escape(entry.solution)}**: {escape('; '.join(remarks))}")
        elif failures:
            notes.append(f"- **{escape(entry.solution)}**")
        notes += [f"  - on {escape(failure)}" for failure in failures]
    parts += ["\n".join(notes)] * bool(notes)
    if plots := [f"![{caption}]({name}.svg)" for name, caption in PLOTS.items() if (folder / f"{name}.svg").exists()]:
        parts += ["## Plots", "As last drawn by `arena report`.", *plots]
    files.replace(folder / FILE, "\n\n".join(parts) + "\n")
    return folder / FILE
