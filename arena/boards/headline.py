"""A board's headline: its winner against the fastest rival on each workload."""

from collections.abc import Iterator
from typing import NamedTuple

from arena.boards import scoring
from arena.boards.ranking import Board, Entry
from arena.outcomes.result import Result

FAILS, OTHER_RUN, UNDER_FLOOR, DISTURBED = "fails", "other-run", "under-floor", "disturbed"


class Rival(NamedTuple):
    """On one workload."""

    name: str
    latency_us: float
    author: str
    on_board: bool
    doubts: list[str]  # what a reader should know before believing its time

    @property
    def label(self) -> str:
        return self.name if self.on_board else f"{self.name} (off the board)"


class Lead(NamedTuple):
    winner: Entry
    best_rivals: dict[str, Rival]  # on each workload that has one

    @property
    def gains(self) -> dict[str, float]:
        return {name: self.best_rivals[name].latency_us / latency for name, latency in self._latencies.items()}

    @property
    def speed_up(self) -> float | None:
        times = {name: rival.latency_us for name, rival in self.best_rivals.items()}
        return scoring.speed_up(times, self._latencies) if times else None

    @property
    def has_off_board(self) -> bool:
        return not all(rival.on_board for rival in self.best_rivals.values())

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(rival.label for rival in self.best_rivals.values()))

    def doubted(self, doubt: str) -> list[str]:
        return list(dict.fromkeys(rival.name for rival in self.best_rivals.values() if doubt in rival.doubts))

    @property
    def _latencies(self) -> dict[str, float]:
        return {name: latency for name in self.best_rivals if (latency := self.winner.latency_us(name))}


def of(board: Board) -> Lead | None:
    winner = next((entry for entry in board.entries if entry.rank), None)
    if winner is None or winner.self_timed:
        return None
    timed = [name for name in board.floors_us if winner.latency_us(name) and winner.results[name].kind == "timed"]
    fastest = {name: min(_rivals(board, winner, name), key=lambda r: r.latency_us, default=None) for name in timed}
    return Lead(winner, {name: rival for name, rival in fastest.items() if rival})


def _rivals(board: Board, winner: Entry, workload: str) -> Iterator[Rival]:
    """A rival is an entry by another author, or by none. It counts wherever it passes, ranked or not.

    Its time must be current, from the winner's method, not self-timed, and not far below the floor.
    """
    won, floor = winner.results[workload], board.floors_us[workload]
    for entry in board.entries + board.off_board:
        latency = entry.latency_us(workload)
        if entry is winner or not latency or (entry.author and entry.author == winner.author):
            continue
        result = entry.results[workload]
        if result.method == won.method and not result.is_self_timed and not scoring.is_far_below(floor, latency):
            yield Rival(entry.solution, latency, entry.author, not result.off_board, _doubts(entry, result, won, floor))


def _doubts(entry: Entry, result: Result, won: Result, floor_us: float) -> list[str]:
    found = {
        FAILS: entry.fails_anywhere,
        OTHER_RUN: result.run != won.run,
        UNDER_FLOOR: (result.latency_us or floor_us) < floor_us,
        DISTURBED: result.timing and result.timing.noisy,
    }
    return [doubt for doubt, holds in found.items() if holds]
