"""A board's headline: its winner against the best outside entry on each workload."""

import csv
from collections.abc import Iterator
from statistics import geometric_mean
from typing import NamedTuple

from arena.describe.workspace import BUILTIN
from arena.ranking import Board, Entry

OFF_BOARD = BUILTIN / "benchmarks" / "rivals.csv"  # rivals that cannot be entries, and were timed by themselves


class Rival(NamedTuple):
    name: str
    latency_us: float
    author: str
    on_board: bool = True

    @property
    def label(self) -> str:
        return self.name if self.on_board else f"{self.name} (off the board)"


class Lead(NamedTuple):
    winner: Entry
    rivals: dict[str, Rival]  # the best on each workload that has one

    @property
    def gains(self) -> dict[str, float]:
        return {name: rival.latency_us / (self.winner.latency_us(name) or 1) for name, rival in self.rivals.items()}

    @property
    def speed_up(self) -> float | None:
        return geometric_mean(self.gains.values()) if self.rivals else None

    @property
    def has_off_board(self) -> bool:
        return not all(rival.on_board for rival in self.rivals.values())

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(rival.label for rival in self.rivals.values()))


def of(board: Board) -> Lead | None:
    """An outside entry is one by another author, or by none. It counts wherever it passes, ranked or not."""
    winner = next((entry for entry in board.entries if entry.rank), None)
    if winner is None:
        return None
    authors = [(entry, entry.author) for entry in board.entries if entry is not winner]
    outside = [(entry, author) for entry, author in authors if not author or author != winner.author]
    off_board, rivals = list(_off_board(board)), {}
    for name, result in winner.results.items():
        found = [Rival(entry.solution, time, author) for entry, author in outside if (time := entry.latency_us(name))]
        found += [rival for workload, rival in off_board if workload == name]
        if found and result.kind == "timed" and name in board.floors_us:
            rivals[name] = min(found, key=lambda rival: rival.latency_us)
    return Lead(winner, {name: rivals[name] for name in board.floors_us if name in rivals})


def _off_board(board: Board) -> Iterator[tuple[str, Rival]]:
    for row in [] if board.settings else csv.DictReader(OFF_BOARD.read_text().splitlines()):
        if (row["hardware"], row["problem"]) == (board.hardware, board.problem):
            yield row["workload"], Rival(row["rival"], float(row["rival_us"]), row["rival"], on_board=False)
