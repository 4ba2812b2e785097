"""The pages of the report: the front, one for each board, and one for each entry on it."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import pandas
from markupsafe import Markup

from arena.boards import headline, ranking, table
from arena.boards.ranking import Board, Entry
from arena.boards.store import slug
from arena.outcomes.result import Result
from arena.present import history, markdown, origins, pages, plots, sources, sweeps
from arena.present.charts import Chart
from arena.present.origins import Repository
from arena.workspace import files
from arena.workspace.catalog import Workspace
from arena.workspace.problem import Problem

UNTRIED = "no results yet"  # in place of the hardware
MOST_PLOTTED = 10  # entries of a board, and as many with wrong draws; a plot takes a tenth of a second
_MADE_HERE = re.compile(r"entry-.*\.(html|svg)|(speedup|latency|share|roofline|history|frequencies)\.svg")


def address_of(problem: str, hardware: str | None = None) -> str:
    """Without a hardware it is the problem's own, which never changes, and shows its first board."""
    return quote(f"{(slug(hardware) or 'unnamed') if hardware else 'problems'}/{problem}/index.html")


class Site:
    def __init__(
        self, space: Workspace, out: Path, baselines: Sequence[str], repository: Repository, served_now: Path | None
    ) -> None:
        self.space, self.out, self.baselines = space, out, baselines
        self.earlier = served_now or out  # has the plots that may not need drawing again
        self.listed: dict[str, list[dict[str, Any]]] = {}  # for the front page, by hardware
        self.pages = pages.environment(repository, served_now is not None)
        self.pages.globals.update(plots=plots, page_of=_page_of, anchor=_anchor, link=markdown.link)

    def add_problem(
        self, problem: Problem, records: Sequence[Result], boards: Sequence[Board], facts: dict[str, Any]
    ) -> None:
        """A hardware that has only `--set` results still gets a main page, for its sweeps."""
        by_board, styles = ranking.grouped(records, ranking.board_key), plots.styles_of(records)
        swept = [
            (sweep, self._plot(Chart(sweep.panels), sweep.file) if sweep.panels else "")
            for sweep in sweeps.among(problem, boards, styles)
        ]
        facts["reference"][Path(problem.file).name] = Path(problem.file).read_text("utf-8-sig", "replace")
        all_hardware = sorted({board.hardware for board in boards} or [UNTRIED], key=_gpus_first)
        for hardware in all_hardware:
            own = [board for board in boards if board.hardware == hardware]
            if not own or own[0].settings:
                own.insert(0, Board(problem=problem.name, hardware=hardware, settings={}, floors_us={}, entries=[]))
            lasting = address_of(problem.name) if hardware == all_hardware[0] else None
            item = {"problem": problem, "board": own[0], "lead": headline.of(own[0])}
            self.listed.setdefault(hardware, []).append(
                item | {"address": lasting or address_of(problem.name, hardware)}
            )
            for board in own:
                values = self._add_board(problem, board, by_board.get(ranking.board_key(board), []), styles)
                values |= {"others": [other for other in own if other is not board], "facts": facts}
                values["sweeps"] = [pair for pair in swept if pair[0].hardware == hardware and not board.settings]
                values["elsewhere"] = {
                    name: address_of(problem.name, name) for name in all_hardware if name != hardware
                }
                if hardware != UNTRIED:
                    self._write("problem.html", markdown.folder_of(board) / "index.html", **values)
                if lasting and board is own[0]:
                    self._write("problem.html", Path(unquote(lasting)), **values, is_elsewhere=True)

    def add_front_page(self, engine: Chart | None) -> None:
        listed = {hardware: self.listed[hardware] for hardware in sorted(self.listed, key=_gpus_first)}
        self._write(
            "front.html", Path("index.html"), listed=listed, engine=engine and self._plot(engine, Path("serving.svg"))
        )

    def _add_board(self, problem: Problem, board: Board, records: list[Result], styles: plots.Styles) -> dict[str, Any]:
        """Writes its plots and its entries' pages. Gives what its own page shows."""
        folder, lead = markdown.folder_of(board), headline.of(board)
        by_source = ranking.grouped(records, lambda record: record.source)
        runs = {entry.source: history.of(board, entry, by_source[entry.source]) for entry in board.entries}
        named = (entry for name in self.baselines for entry in board.entries if entry.solution == name)
        charts = plots.of_board(board, lead, next(named, None), runs, styles)
        drawn = {name: self._plot(chart, folder / f"{name}.svg") for name, chart in charts.items()}
        written = {f"{name}.svg" for name in charts}
        rows = table.frame([(problem, board)])[table.COLUMNS]
        timed = rows[rows.latency_us.notna()]
        common = {"problem": problem, "board": board, "entries": {entry.solution: entry for entry in board.entries}}
        by_solution = _grouped(timed, "solution")
        failing = [entry.source for entry in board.entries if any(r.failed and r.draws for r in entry.results.values())]
        plotted = {*(entry.source for entry in board.entries[:MOST_PLOTTED]), *failing[:MOST_PLOTTED]}
        for entry in board.entries:
            own_charts = plots.of_entry(entry, runs, styles) if entry.source in plotted else {}
            stem = f"entry-{_anchor(entry.source)}"
            own = {f"{stem}-{name}.svg": (name, chart) for name, chart in own_charts.items()}
            values = {"entry": entry, "runs": runs[entry.source], **self._source_of(entry)}
            values["drawn"] = {name: self._plot(chart, folder / file) for file, (name, chart) in own.items()}
            values["times"] = [
                r for r in by_solution.get(entry.solution, []) if r["workload"] not in entry.other_source
            ]
            self._write("solution.html", folder / f"{stem}.html", **common, **values)
            written |= {f"{stem}.html", *own}
        for file in (self.out / folder).glob("*"):
            if file.name not in written and _MADE_HERE.fullmatch(file.name):
                file.unlink()
        return common | {"lead": lead, "drawn": drawn, "times": _grouped(timed.sort_values("latency_us"), "workload")}

    def _source_of(self, entry: Entry) -> dict[str, Any]:
        if not (place := self.space.folder_of(entry.source)):
            return {"available": False}
        code = sources.of_solution(place, published=entry.is_upload)
        return {
            "available": True,
            "code": code,
            "packages": origins.packages(entry, place),
            "adapters": origins.adapters(entry),
        }

    def _plot(self, chart: Chart, path: Path) -> Markup:
        files.replace(self.out / path, svg := chart.svg(self.earlier / path))
        return pages.inline(svg, chart.title)

    def _write(self, template: str, path: Path, **values: Any) -> None:
        page = self.pages.get_template(template).render(values, root="../" * (len(path.parts) - 1))
        files.replace(self.out / path, page)


def _gpus_first(hardware: str) -> tuple[bool, bool, str]:
    return hardware == UNTRIED, hardware == "cpu", hardware


def _grouped(rows: pandas.DataFrame, column: str) -> dict[str, list[dict[str, Any]]]:
    records = rows.to_dict("records")
    return {key: [records[number] for number in numbers] for key, numbers in rows.groupby(column).indices.items()}


def _anchor(name: str) -> str:
    """Names that differ only in case or punctuation stay apart."""
    return f"{slug(name)[:60]}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _page_of(entry: Entry) -> str:
    return f"entry-{_anchor(entry.source)}.html"
