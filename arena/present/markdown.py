"""Boards as Markdown that reads well in a git host."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote

from arena.boards import headline
from arena.boards.ranking import Board
from arena.boards.store import slug
from arena.present import text
from arena.present.failures import without_folders
from arena.workspace import files

FILE = "leaderboard.md"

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
    settings = slug(" ".join(f"{axis} {value}" for axis, value in sorted(board.settings.items())))[:200]
    if not all(type(value) is int and value >= 0 for value in board.settings.values()):  # a slug drops signs and case
        settings += "-" + hashlib.sha256(repr(sorted(board.settings.items())).encode()).hexdigest()[:6]
    return Path(slug(board.hardware) or "unnamed", board.problem, settings)


def link(board: Board, file: str) -> str:
    return quote((folder_of(board) / file).as_posix())


def write_overview(boards: Sequence[Board], out: Path) -> None:
    parts = ["# Leaderboards", escape(text.defined("floor", "share of the floor", "speed-up", "off the board"))]
    for hardware in sorted({board.hardware for board in boards}):
        own = [board for board in boards if board.hardware == hardware]
        lines = ["| problem | winner | speed-up | over | share of the floor | caveats |", "|---|---|--:|---|--:|---|"]
        for board in own:
            cells = ["-"] * 5
            if found := headline.of(board):
                cells = [found.winner.solution, text.times(found.speed_up), ", ".join(found.names) or "-"]
                cells += [f"{found.winner.score:.1%}", text.caveats(found) or "-"]
            lines.append(f"| [{escape(text.problem(board))}]({link(board, FILE)}) | {' | '.join(map(escape, cells))} |")
        parts += [f"## {escape(hardware)}", "\n".join(lines), text.method(own[0])]
    files.replace(out / FILE, "\n\n".join(parts) + "\n")


def write(board: Board, out: Path) -> Path:
    folder, lead = out / folder_of(board), headline.of(board)
    terms = ["floor", "score", "rank", "graph-safe", *["planning"] * text.has_plans(board)]
    terms += ["speed-up", *["off the board"] * lead.has_off_board] if lead and lead.best_rivals else []
    parts = [f"# {escape(text.title(board))}", escape(text.headline(board, lead)) if lead else ""]
    parts += [table(*text.grid(board), left=2), escape(text.defined(*terms))]
    parts.append(escape(f"{text.method(board)} {text.marks(board)} Measured with {text.versions(board)}."))
    notes = []
    for entry in board.entries:
        failures = [
            f"{r.workload} is {r.status}: {without_folders(r.reason)}" for r in entry.results.values() if r.failed
        ]
        if remarks := text.remarks(entry):
            notes.append(f"- **{escape(entry.solution)}**: {escape('; '.join(remarks))}")
        elif failures:
            notes.append(f"- **{escape(entry.solution)}**")
        notes += [f"  - on {escape(failure)}" for failure in failures]
    files.replace(folder / FILE, "\n\n".join(filter(None, [*parts, "\n".join(notes)])) + "\n")
    return folder / FILE
