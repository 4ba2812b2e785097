"""Boards that differ in one `--set` value, as a table and as curves."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas

from arena.boards import table
from arena.boards.ranking import Board
from arena.boards.store import slug
from arena.present import markdown, plots, text
from arena.present.charts import Axis, Curves, Series
from arena.workspace.problem import Problem

MOST_PANELS = 24


class Sweep(NamedTuple):
    axis: str
    hardware: str
    folder: Path
    headings: list[str]
    rows: list[list[str]]
    panels: list[Curves]  # one for each workload, and each value of the other settings

    @property
    def file(self) -> Path:
        return self.folder / f"sweep-{slug(self.axis)}.svg"


def among(problem: Problem, boards: Sequence[Board], styles: plots.Styles) -> Iterator[Sweep]:
    """Of boards that set the same keys, the key with the most values is the axis."""
    by_axis: dict[tuple[str, str], list[Board]] = {}
    for board in (board for board in boards if board.settings):
        alike = [b for b in boards if (b.hardware, b.settings.keys()) == (board.hardware, board.settings.keys())]
        counts = {key: len({other.settings[key] for other in alike}) for key in board.settings}
        if alike[1:]:
            by_axis.setdefault((board.hardware, max(counts, key=counts.__getitem__)), []).append(board)
    return (_sweep(problem, axis, own, styles) for (_, axis), own in by_axis.items())


def _sweep(problem: Problem, axis: str, boards: list[Board], styles: plots.Styles) -> Sweep:
    values = sorted({board.settings[axis] for board in boards}, key=lambda value: (isinstance(value, str), value))
    points = list(map(str, values))
    rows = pandas.concat((_rows_of_point(problem, axis, board) for board in boards), ignore_index=True)
    rows["telling"] = rows.latency_us.notna() | ~rows.status.isin(["passed", "skipped"])
    if rows.telling.any():
        rows = rows[rows.groupby(["panel", "solution"]).telling.transform("any")]
    cells = rows.pivot(index=["panel", "solution"], columns="point", values="cell").reindex(columns=points).fillna("-")

    timed = rows[rows.latency_us.notna() & ~rows.stale]
    fastest = list(timed.groupby("solution").share_of_floor.mean().nlargest(plots.MOST_SHOWN).index)
    style_of = {entry.solution: styles[entry.source] for board in boards for entry in board.entries}
    x, places = _axis_of(axis, values)
    panels = []
    for panel, own in list(timed[timed.solution.isin(fastest)].groupby("panel", sort=False))[:MOST_PANELS]:
        times = own.pivot(index="point", columns="solution", values="latency_us").reindex(points).rename(index=places)
        series = [Series(n, style_of[n], times[n].dropna().to_dict(), joined="line") for n in fastest if n in times]
        kept = [time for _, row in times.iterrows() for time in plots.usual(row.dropna())]
        y = Axis(kind="log", limits=(min(kept) / 1.15, max(kept) * 1.15))
        panels.append(Curves(f"{panel}: latency in µs", series, x, y))
    headings = ["workload", "solution", *(f"{axis}={point}, µs" for point in points)]
    folder = markdown.folder_of(boards[0]).parent
    return Sweep(axis, boards[0].hardware, folder, headings, cells.reset_index().to_numpy().tolist(), panels)


def _axis_of(name: str, values: list[Any]) -> tuple[Axis, dict[str, Any]]:
    """With each value's place on it. Numbers stand to scale."""
    if any(isinstance(value, str | bool) for value in values):
        return Axis(name, "words"), {str(value): text.one_line(str(value))[:14] for value in values}
    is_wide = values[0] > 0 and values[-1] >= 16 * values[0]
    kind = "log" if is_wide else "count" if all(isinstance(value, int) for value in values) else "linear"
    return Axis(name, kind), {str(value): value for value in values}  # type: ignore[arg-type]


def _rows_of_point(problem: Problem, axis: str, board: Board) -> pandas.DataFrame:
    rows = table.frame([(problem, board)])[table.COLUMNS]
    others = text.with_settings("", {key: value for key, value in board.settings.items() if key != axis})
    cells = [text.cell(entry, workload) for entry in board.entries for workload in entry.results]
    return rows.assign(point=str(board.settings[axis]), panel=rows.workload + others, cell=cells)
