"""Boards as one pandas DataFrame. The report's tables and its CSV are views of it."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas

from arena.boards import headline, ranking
from arena.boards.ranking import Board, Entry
from arena.outcomes.result import Result
from arena.workspace.catalog import Workspace
from arena.workspace.problem import Problem

COLUMNS = [
    *("problem", "hardware", "settings", "solution", "rank", "score", "workload", "kind", "status", "stale"),
    *("latency_us", "floor_us", "p25_us", "p75_us", "wall_us", "synchronises", "graph_safe", "noisy"),
    *("reason", "author", "description", "seed", "created"),
    *("plan_us", "repeated_inputs", "tolerance_used", "reuses_output", "drawn_workloads"),
    *("share_of_floor", "gb_per_s", "tflop_per_s", "earlier_method", "clock", "stall_us"),
    *("off_board", "best_rival", "best_rival_us", "speed_up", "headline_speed_up"),
]
_FLOATS = [name for name in COLUMNS if name.endswith(("_us", "_s", "score", "_used", "_floor", "_up"))]


def results(
    problem: str | None = None, *, workspace: str | Path = ".", results: str | Path | None = None
) -> pandas.DataFrame:
    """A row for each solution and workload of each board, with a column for each axis and each `--set` key."""
    space = Workspace(workspace)
    folder = space.results(results)

    def boards_of(name: str) -> list[tuple[Problem, Board]]:
        described = space.problem(name)
        return [(described, board) for board in ranking.read(space, name, folder)]

    return frame(pair for pairs in space.each(problem, boards_of) for pair in pairs)


def frame(boards: Iterable[tuple[Problem, Board]], with_off_board: bool = False) -> pandas.DataFrame:
    rows: list[dict[str, Any]] = []
    for problem, board in boards:
        lead = headline.of(board)
        for entry in board.entries + board.off_board * with_off_board:
            rows += (row | _against_rivals(lead, entry, row["workload"]) for row in _entry_rows(problem, board, entry))
    axes = list(dict.fromkeys(key for row in rows for key in row if key not in COLUMNS))
    found = pandas.DataFrame(rows, columns=COLUMNS + axes)
    whole = [axis for axis in axes if all(type(row.get(axis, 0)) is int for row in rows)]
    return found.astype(dict.fromkeys(_FLOATS, "float64") | dict.fromkeys(["rank", "drawn_workloads", *whole], "Int64"))


def column_of(axis: str) -> str:
    return f"axis_{axis}" if axis in COLUMNS else axis


def label(board: Board | Result) -> str:
    return " ".join(f"{key}={value}" for key, value in board.settings.items())


def _against_rivals(lead: headline.Lead | None, entry: Entry, workload: str) -> dict[str, Any]:
    """Against the winner's best rival. The headline is the geometric mean of the winner's speed-ups."""
    if not (lead and workload in lead.best_rivals and (latency := entry.latency_us(workload))):
        return {}
    rival = lead.best_rivals[workload]
    found = {"best_rival": rival.name, "best_rival_us": rival.latency_us, "speed_up": rival.latency_us / latency}
    return found | {"headline_speed_up": lead.speed_up if entry is lead.winner else None}


def _entry_rows(problem: Problem, board: Board, entry: Entry) -> Iterator[dict[str, Any]]:
    for name, result in entry.results.items():
        row = {key: getattr(result, key, getattr(result.timing, key, None)) for key in COLUMNS}
        row |= {"settings": label(board), "stale": name in entry.stale, "rank": entry.rank, "score": entry.score}
        row["earlier_method"] = name in entry.earlier_method
        if result.timing and result.latency_us and result.floor_us:
            floor = board.floors_us.get(name, result.floor_us)
            row |= {"p25_us": result.timing.quantiles_us[1], "p75_us": result.timing.quantiles_us[3]}
            row |= {"floor_us": floor, "share_of_floor": floor / result.latency_us}
        if result.work and result.latency_us:
            row["gb_per_s"] = result.work.bytes / result.latency_us / 1e3
            row["tflop_per_s"] = result.work.flops / result.latency_us / 1e6 or None
        values = problem.workloads[name].values if name in problem.workloads else {}
        axes = {axis: values[axis] for axis in problem.axes if axis in values}
        sizes = {**axes, **(result.work.axes if result.work else {}), **board.settings}
        yield row | {column_of(axis): size for axis, size in sizes.items()}
