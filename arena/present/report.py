"""`arena report`: a static site, Markdown and CSV, from stored results alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas

from arena.boards import ranking, store, table
from arena.boards.ranking import Board
from arena.outcomes.errors import UsageError, unknown, warn_once
from arena.outcomes.result import Result
from arena.present import markdown, plots, statement, text
from arena.present.charts import Chart
from arena.present.failures import without_folders
from arena.present.origins import Repository
from arena.present.site import Site
from arena.workspace import files
from arena.workspace.catalog import Workspace
from arena.workspace.problem import Problem

ENGINE_FILE = "serving.csv"


class _Stored(NamedTuple):
    problem: Problem
    records: list[Result]
    boards: list[Board]
    facts: dict[str, Any]


def write(
    space: Workspace,
    results: Path,
    out: Path,
    baselines: Sequence[str],
    repository: Repository,
    served_now: Path | None = None,
) -> list[Board]:
    """A server gives the site that this one will replace. Its site shows every problem, even before a first result."""
    served = served_now is not None

    def read(name: str) -> _Stored | None:
        if not ((records := store.read(space, name, results)) or served):
            return None
        problem = space.problem(name)
        return _Stored(problem, records, ranking.boards(space, name, records), statement.data(problem, []))

    stored = list(filter(None, space.each(None, read)))
    boards = [board for own in stored for board in own.boards]
    if not (boards or served):
        raise UsageError(f"{results}: holds no results of this workspace's problems; `arena run` makes some")
    names = {entry.solution for board in boards for entry in board.entries}
    for absent in set(baselines) - names:
        raise UsageError(f"--baseline: {unknown('solution', absent, names)}")

    site = Site(space, out, baselines, repository, served_now)
    for own in stored:
        site.add_problem(*own)
    site.add_front_page(_engine_figures(results / ENGINE_FILE))
    for board in boards:
        markdown.write(board, out)
    markdown.write_overview(boards, out)
    rows = table.frame(((own.problem, board) for own in stored for board in own.boards), with_off_board=True)
    files.replace(out / "results.csv", _csv(rows))
    return boards


def _engine_figures(file: Path) -> Chart | None:
    try:
        chart = plots.of_engine(pandas.read_csv(file)) if file.exists() else None
    except (OSError, ValueError, KeyError, AttributeError, TypeError, ZeroDivisionError) as error:
        warn_once(f"{file} is left out: it is no table of benchmarks/serving.py: {error}")
        return None
    return chart if chart and chart.panels else None


def _csv(rows: pandas.DataFrame) -> bytes:
    rows["reason"] = rows["reason"].map(without_folders, na_action="ignore")
    words = rows.select_dtypes(exclude=["number", "bool"]).columns
    rows[words] = rows[words].map(_inert)
    rounded = rows.round(
        {
            "score": 4,
            "share_of_floor": 4,
            "floor_us": 4,
            "speed_up": 4,
            "headline_speed_up": 4,
            "gb_per_s": 1,
            "tflop_per_s": 2,
        }
    )
    return rounded.rename(columns=_inert).to_csv(index=False).encode("utf-8-sig")  # without the mark, Excel misreads


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    line = text.one_line(value)
    return "'" * line.startswith(("=", "+", "-", "@")) + line
