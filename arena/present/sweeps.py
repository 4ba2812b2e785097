"""Boards that differ in one `--set` value, as a table and as curves."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas

from arena import files
from arena.boards import table
from arena.boards.ranking import Board
from arena.boards.store import slug
from arena.describe.problem import Problem
from arena.present import charts, markdown, text
from arena.present.charts import Chart, Series

MOST_PANELS = 24


class Sweep(NamedTuple):
    axis: str
    hardware: str
    folder: Path
    headings: list[str]
    rows: list[list[str]]
    panels: list[Chart]  # one for each workload, and each value of the other settings

    def write(self, out: Path) -> Path | None:
        file = out / self.folder / f"sweep-{slug(self.axis)}.svg"
        if self.panels:
            files.replace(file, charts.stacked(self.panels).svg(as_file=True))
        return file if self.panels else None


def among(problem: Problem, boards: Sequence[Board]) -> Iterator[Sweep]:
    """Of boards that set the same keys, the key with the most values is the axis."""
    by_axis: dict[tuple[str, str], list[Board]] = {}
    for board in (board for board in boards if board.settings):
        alike = [b for b in boards if (b.hardware, b.settings.keys()) == (board.hardware, board.settings.keys())]
        counts = {key: len({other.settings[key] for other in alike}) for key in board.settings}
        if alike[1:]:
            by_axis.setdefault((board.hardware, max(counts, key=counts.__getitem__)), []).append(board)
    return (_sweep(problem, axis, own) for (_, axis), own in by_axis.items())


def _sweep(problem: Problem, axis: str, boards: list[Board]) -> Sweep:
    values = sorted({board.settings[axis] for board in boards}, key=lambda value: (isinstance(value, str), value))
    points = list(map(str, values))
    rows = pandas.concat((_rows(problem, axis, board) for board in boards), ignore_index=True)
    rows["telling"] = rows.latency_us.notna() | ~rows.status.isin(["passed", "skipped"])
    if rows.telling.any():
        rows = rows[rows.groupby(["panel", "solution"]).telling.transform("any")]
    cells = rows.pivot(index=["panel", "solution"], columns="point", values="cell").reindex(columns=points).fillna("-")

    timed = rows[rows.latency_us.notna() & ~rows.stale]
    fastest = list(timed.groupby("solution").share_of_floor.mean().nlargest(len(charts.COLOURS)).index)
    panels = []
    for panel, own in list(timed.groupby("panel", sort=False))[:MOST_PANELS]:
        times = own.pivot(index="point", columns="solution", values="latency_us")
        series = [Series(name, n, times[name].dropna().to_dict()) for n, name in enumerate(fastest) if name in times]
        panels += [charts.curves(f"{panel}: latency in µs", axis, points, series)] if series else []
    headings = ["workload", "solution", *(f"{axis}={point}, µs" for point in points)]
    folder = markdown.folder_of(boards[0]).parent
    return Sweep(axis, boards[0].hardware, folder, headings, cells.reset_index().to_numpy().tolist(), panels)


def _rows(problem: Problem, axis: str, board: Board) -> pandas.DataFrame:
    rows = table.frame([(problem, board)])[table.COLUMNS]
    others = text.with_settings("", {key: value for key, value in board.settings.items() if key != axis})
    cells = [text.cell(entry, workload) for entry in board.entries for workload in entry.results]
    return rows.assign(point=str(board.settings[axis]), panel=rows.workload + others, cell=cells)
