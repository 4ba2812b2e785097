"""`arena report`: a static site, Markdown and CSV, from stored results alone."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from arena import files, ranking, store
from arena.describe.workspace import Workspace
from arena.errors import UsageError, unknown
from arena.present import markdown, plots, text
from arena.ranking import Board

_COLUMNS = [
    *("problem", "hardware", "settings", "solution", "rank", "score", "workload", "kind", "status", "stale"),
    *("latency_us", "floor_us", "p25_us", "p75_us", "wall_us", "synchronises", "graph_safe", "noisy"),
    *("reason", "author", "description", "seed", "created"),
    *("plan_us", "repeated_inputs", "tolerance_used", "reuses_output", "drawn_workloads"),
]


def write(space: Workspace, results: Path, out: Path, baselines: Sequence[str]) -> list[Board]:
    """Each board's speed-ups are over the first of `baselines` that it has, or else over its runner-up."""
    history = {name: store.read(results, name) for name in sorted(space.definitions)}
    by_problem = {name: ranking.boards(space, name, records) for name, records in history.items() if records}
    boards = [board for own in by_problem.values() for board in own]
    if not boards:
        raise UsageError(f"{results}: holds no results of this workspace's problems; `arena run` makes some")
    names = {entry.solution for board in boards for entry in board.entries}
    for absent in set(baselines) - names:
        raise UsageError(f"--baseline: {unknown('solution', absent, names)}")

    pages = jinja2.Environment(loader=jinja2.PackageLoader("arena.present"), autoescape=True, trim_blocks=True)
    pages.globals.update(text=text, link=_link, captions=markdown.PLOTS, marks=markdown.MARKS)
    styles = {name: plots.styles(own) for name, own in by_problem.items()}
    for board in boards:
        folder, present = markdown.folder_of(board), {entry.solution for entry in board.entries}
        records = [r for r in history[board.problem] if ranking.board_key(r) == ranking.board_key(board)]
        baseline = next((name for name in baselines if name in present), None)
        drawn = plots.Plots(board, records, styles[board.problem], baseline).all()
        for name in markdown.PLOTS:
            if name in drawn:
                files.replace(out / folder / f"{name}.svg", drawn[name])
            else:
                (out / folder / f"{name}.svg").unlink(missing_ok=True)
        markdown.write(board, out)
        facts = {"board": board, "plots": drawn, "styles": styles[board.problem], "root": "../" * len(folder.parts)}
        page = pages.get_template("board.html").render(facts, summary=space.problem(board.problem).summary)
        files.replace(out / folder / "index.html", page)
    cards = {
        hardware: [b for b in boards if b.hardware == hardware] for hardware in sorted({b.hardware for b in boards})
    }
    files.replace(out / "index.html", pages.get_template("overview.html").render(cards=cards, styles=styles))
    files.replace(out / markdown.FILE, _overview(cards))
    files.replace(out / "results.csv", _csv(boards))
    return boards


def _link(board: Board, file: str) -> str:
    return quote((markdown.folder_of(board) / file).as_posix())


def _overview(cards: dict[str, list[Board]]) -> str:
    parts = ["# Leaderboards"]
    for hardware, boards in cards.items():
        lines = ["| problem | best | score |", "|---|---|--:|"]
        for board in boards:
            best = [entry for entry in board.entries if entry.rank == 1]
            name = f"[{markdown.escape(text.problem(board))}]({_link(board, markdown.FILE)})"
            leaders = markdown.escape(", ".join(entry.solution for entry in best) or "-")
            lines.append(f"| {name} | {leaders} | {text.score(best[0]) if best else '-'} |")
        parts += [f"## {markdown.escape(hardware)}", "\n".join(lines), text.method(boards[0])]
    return "\n\n".join(parts) + "\n"


def _csv(boards: Sequence[Board]) -> bytes:
    writer = csv.writer(buffer := io.StringIO())
    writer.writerow(_COLUMNS)
    for board in boards:
        settings = " ".join(f"{axis}={value}" for axis, value in board.settings.items())
        for entry in board.entries:
            for result in entry.results.values():
                own: dict[str, Any] = {"settings": settings, "stale": result.workload in entry.stale}
                own |= {"rank": entry.rank, "score": entry.score and round(entry.score, 4)}
                if result.timing:
                    own |= {"p25_us": result.timing.quantiles_us[1], "p75_us": result.timing.quantiles_us[3]}
                row = (own.get(key, getattr(result, key, getattr(result.timing, key, None))) for key in _COLUMNS)
                writer.writerow(map(_inert, row))
    return buffer.getvalue().encode("utf-8-sig")  # without the mark, Excel misreads accents


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    line = text.one_line(value)
    return "'" * line.startswith(("=", "+", "-", "@")) + line
