"""The pages of the report: the front, one for each board, and one for each entry on it."""

import hashlib
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import pandas
from markupsafe import Markup

from arena import files
from arena.boards import headline, ranking, table
from arena.boards.ranking import Board, Entry
from arena.boards.store import slug
from arena.describe.problem import Problem
from arena.describe.workspace import Workspace
from arena.present import failures, history, markdown, plots, sources, statement, sweeps, text
from arena.result import Result

UNTRIED = "no results yet"  # in place of the hardware


class Site:
    def __init__(self, space: Workspace, out: Path, baselines: Sequence[str], served: bool) -> None:
        self.space, self.out, self.baselines = space, out, baselines
        self.listed: dict[str, list[dict[str, Any]]] = {}  # for the front page, by hardware
        loader = jinja2.PackageLoader("arena.present")
        self.pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, finalize=_printable)
        self.pages.globals.update(text=text, failures=failures, plots=plots, sources=sources, statement=statement)
        self.pages.globals.update(served=served, page_of=_page_of, anchor=_anchor, link=markdown.link)
        self.pages.filters.update(code=_with_code, figure=_figure, shell=shlex.quote)

    def add_problem(
        self, problem: Problem, records: Sequence[Result], boards: Sequence[Board], facts: dict[str, Any]
    ) -> None:
        """A hardware that has only `--set` results still gets a main page, for its sweeps."""
        by_board = ranking.grouped(records, ranking.board_key)
        swept = list(sweeps.among(problem, boards))
        for sweep in swept:
            sweep.write(self.out)
        facts["reference"][Path(problem.file).name] = Path(problem.file).read_text("utf-8-sig", "replace")
        for hardware in dict.fromkeys([board.hardware for board in boards] or [UNTRIED]):
            own = [board for board in boards if board.hardware == hardware]
            if not own or own[0].settings:
                own.insert(0, Board(problem=problem.name, hardware=hardware, settings={}, floors_us={}, entries=[]))
            self.listed.setdefault(hardware, []).append(
                {"problem": problem, "board": own[0], "lead": headline.of(own[0])}
            )
            for board in own:
                related = {"others": [b for b in own if b is not board], "facts": facts}
                related["sweeps"] = [sweep for sweep in swept if sweep.hardware == hardware and not board.settings]
                self._add_board(problem, board, by_board.get(ranking.board_key(board), []), related)

    def add_front_page(self) -> None:
        cards_first = sorted(self.listed.items(), key=lambda pair: (pair[0] == UNTRIED, pair[0] == "cpu", pair[0]))
        self._write("front.html", Path("index.html"), listed=dict(cards_first))

    def _add_board(self, problem: Problem, board: Board, records: list[Result], related: dict[str, Any]) -> None:
        folder, lead = markdown.folder_of(board), headline.of(board)
        by_source = ranking.grouped(records, lambda record: record.source)
        runs = {entry.source: history.of(board, entry, by_source[entry.source]) for entry in board.entries}
        named = (entry for name in self.baselines for entry in board.entries if entry.solution == name)
        drawn = plots.of_board(board, lead, next(named, None), runs)
        for name in plots.NAMES:
            (self.out / folder / f"{name}.svg").unlink(missing_ok=True)
            if name in drawn:
                files.replace(self.out / folder / f"{name}.svg", drawn[name].svg(as_file=True))
        rows = table.frame([(problem, board)])[table.COLUMNS]
        timed = rows[rows.latency_us.notna()]
        common = {"problem": problem, "board": board, "entries": {entry.solution: entry for entry in board.entries}}
        by_workload = _grouped(timed.sort_values("latency_us"), "workload")
        page = {"lead": lead, "drawn": drawn, "times": by_workload}
        self._write("problem.html", folder / "index.html", **common, **related, **page)

        for gone in (self.out / folder).glob("entry-*.html"):
            gone.unlink()
        by_solution = _grouped(timed, "solution")
        for entry in board.entries:
            place = self.space.folder_of(entry.source)
            earned = [row for row in by_solution.get(entry.solution, []) if row["workload"] not in entry.other_source]
            own = {"entry": entry, "runs": runs[entry.source], "times": earned, "available": bool(place)}
            code = sources.of_solution(place, published=entry.is_upload) if place else None
            self._write("solution.html", folder / _page_of(entry), **common, **own, code=code)

    def _write(self, template: str, path: Path, **values: Any) -> None:
        page = self.pages.get_template(template).render(values, root="../" * (len(path.parts) - 1))
        files.replace(self.out / path, page)


def _grouped(rows: pandas.DataFrame, column: str) -> dict[str, list[dict[str, Any]]]:
    records = rows.to_dict("records")
    return {key: [records[number] for number in numbers] for key, numbers in rows.groupby(column).indices.items()}


def _anchor(name: str) -> str:
    """Names that differ only in case or punctuation stay apart."""
    return f"{slug(name)[:60]}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _page_of(entry: Entry) -> str:
    return quote(f"entry-{_anchor(entry.source)}.html")


def _printable(value: Any) -> Any:
    return text.printable(value) if type(value) is str else value


def _with_code(words: str) -> Markup:
    parts = re.split(r"`([^`\n]+)`", text.printable(words))
    return Markup().join(Markup("<code>{}</code>").format(p) if n % 2 else p for n, p in enumerate(parts))


def _figure(value: float | None, form: str = "") -> str:
    return "-" if value is None or pandas.isna(value) else format(value, form) if form else text.microseconds(value)
