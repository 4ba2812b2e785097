"""`arena.leaderboard` and `arena.problems`, which only read."""

from pathlib import Path

from arena.boards import ranking
from arena.boards.ranking import Board
from arena.workspace.catalog import Workspace


def leaderboard(problem: str, *, workspace: str | Path = ".", results: str | Path | None = None) -> list[Board]:
    """The stored results, as one board for each hardware and set of settings."""
    space = Workspace(workspace)
    space.problem(problem)
    return ranking.read(space, problem, space.results(results))


def problems(*, workspace: str | Path = ".") -> dict[str, list[str]]:
    """Each problem's name, with the names of its solutions."""
    space = Workspace(workspace)
    return {name: [solution.name for solution in space.solutions_for(name)] for name in sorted(space.definitions)}
