"""Stored records become boards: which record stands, what is stale, scores and shared ranks."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from statistics import fmean, median
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from arena.boards import scoring, store
from arena.boards.freshness import Freshness, same_files
from arena.outcomes.errors import UsageError
from arena.outcomes.result import METHOD, UPLOADS, Result, Setting, Settings, parse_date
from arena.workspace.catalog import Workspace
from arena.workspace.problem import Problem
from arena.workspace.solution import labels

Key = TypeVar("Key", bound=Hashable)


class Entry(Struct, kw_only=True):
    solution: str
    rank: int | None = None
    score: float | None = None  # geometric mean of floor / latency
    noise: float = 0.0  # of the score, as a share of it
    unranked: str = ""  # why not
    stale: list[str] = []  # workloads whose result no longer describes the files
    changes: list[str] = []  # what has made them stale
    other_source: list[str] = []  # those of the stale workloads on which other code ran than is there now
    earlier_method: list[str] = []  # workloads whose current result came from another method of judging
    sandbox_only: bool = False  # its present files have never passed with the user's own rights
    fails_anywhere: bool = False  # it has a current failure, on this board or on another of its problem
    self_timed: list[str] = []  # workloads whose time rests on trust in its own process
    below_floor: list[str] = []  # workloads whose time is too good to take on trust
    results: dict[str, Result]

    @property
    def source(self) -> str:
        return next(iter(self.results.values())).source

    @property
    def is_upload(self) -> bool:
        return self.source.startswith(UPLOADS)

    @property
    def newest(self) -> Result:
        return max(self.results.values(), key=lambda result: parse_date(result.created))

    @property
    def author(self) -> str:
        return self.newest.author

    @property
    def current(self) -> list[Result]:
        return [result for name, result in self.results.items() if name not in self.stale]

    def latency_us(self, workload: str) -> float | None:
        """If it is current."""
        result = self.results.get(workload)
        return result.latency_us if result and workload not in self.stale else None

    @property
    def reuses_output(self) -> bool:
        return any(result.reuses_output for result in self.current)

    @property
    def lacks_own_kernel(self) -> bool:
        stated = [result.kernels for result in self.current if result.kernels]
        return bool(stated) and not any(kernels.own for kernels in stated)

    @property
    def tier(self) -> int:
        """A time that an entry could have set never outranks one that it could not."""
        by_old_clock = any(r.timing and not r.timing.clock for r in self.current if r.kind == "timed")
        return 2 if self.self_timed else int(by_old_clock)

    @property
    def failed(self) -> bool:
        return any(result.failed for result in self.results.values())


class Board(Struct, kw_only=True):
    problem: str
    hardware: str
    settings: Settings
    floors_us: dict[str, float]
    entries: list[Entry]
    off_board: list[Entry] = []  # rivals that cannot be entries. They count in the headline, and have no rank


def read(workspace: Workspace, name: str, *folders: Path) -> list[Board]:
    return boards(workspace, name, store.read(workspace, name, *folders))


def boards(workspace: Workspace, name: str, records: list[Result]) -> list[Board]:
    """One for each hardware and set of `--set` values. `records` come oldest first."""
    found = []
    groups = grouped(records, board_key)
    for (hardware, settings), group in sorted(groups.items(), key=lambda pair: _board_order(*pair[0])):
        try:
            problem = workspace.problem(name, dict(settings))
        except UsageError:  # the axis has left the definition, so these results are stale
            problem = replace(workspace.problem(name), workloads={}, settings=dict(settings))
        found.append(_board(workspace, problem, hardware, group))
    entries = [entry for board in found for entry in board.entries]
    failing = {entry.source for entry in entries if any(result.failed for result in entry.current)}
    for entry in entries:
        entry.fails_anywhere = entry.source in failing
    return found


def board_key(item: Result | Board) -> tuple[str, tuple[tuple[str, Setting], ...]]:
    return item.hardware, tuple(sorted(item.settings.items()))


def _board_order(hardware: str, settings: Iterable[tuple[str, Setting]]) -> tuple[str, list[tuple[str, bool, Setting]]]:
    return hardware, [(key, isinstance(value, str), value) for key, value in settings]


def grouped(records: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


def _board(workspace: Workspace, problem: Problem, hardware: str, records: list[Result]) -> Board:
    freshness = Freshness(workspace, problem, records)
    entries = _entries([record for record in records if not record.off_board], freshness)
    board = Board(problem=problem.name, hardware=hardware, settings=problem.settings, floors_us={}, entries=entries)
    board.off_board = _entries([record for record in records if record.off_board], freshness)
    for name in problem.workloads:
        timed = [(name in e.stale, r.floor_us) for e in entries if (r := e.results.get(name)) and r.floor_us]
        if timed:
            board.floors_us[name] = median([floor for stale, floor in timed if not stale] or [f for _, f in timed])
    for entry in entries:
        _score(entry, problem, hardware, board.floors_us)
    _rank(entries)
    return board


def _entries(records: list[Result], freshness: Freshness) -> list[Entry]:
    by_source = grouped(records, lambda record: record.source)
    return [_entry_from_records(label, by_source[source], freshness) for source, label in labels(by_source).items()]


def _entry_from_records(label: str, records: list[Result], freshness: Freshness) -> Entry:
    entry, passes = Entry(solution=label, results={}), []
    for workload, history in grouped(records, lambda record: record.workload).items():
        current = [record for record in history if not freshness.changes(record)]
        by_this_method = [record for record in current if record.method == METHOD and record.status != "skipped"]
        shown = standing(by_this_method or current or history)
        entry.results[workload] = replace(shown, solution=label)
        passes += [record for record in current if record.status == "passed"]
        if not current:
            entry.stale.append(workload)
            entry.changes += [change for change in freshness.changes(shown) if change not in entry.changes]
            entry.other_source += [workload] * freshness.is_of_other_source(shown)
        elif shown.method != METHOD:
            entry.earlier_method.append(workload)
    entry.sandbox_only = bool(passes) and all(record.sandboxed for record in passes)
    return entry


def standing(history: list[Result]) -> Result:
    """The newest that is no skip; but a race must not be rerun into a pass, so a wrong answer stays."""
    judged = [record for record in history if record.status != "skipped"] or history
    wrong = [r for r in judged if r.status in ("incorrect", "violation") and same_files(r, judged[-1])]
    return (wrong or judged)[-1]


def _score(entry: Entry, problem: Problem, hardware: str, floors: dict[str, float]) -> None:
    required = [workload for workload in problem.select([], extra=False) if problem.runs_on(hardware, workload)]
    obstacles: dict[str, list[str]] = defaultdict(list)
    latencies, noises = {}, []
    for workload in required:
        result = entry.results.get(workload.name)
        if result is None:
            obstacles["not run"].append(workload.name)
        elif workload.name in entry.stale:
            obstacles["stale"].append(workload.name)
        elif result.status != "passed":
            obstacles[result.status].append(workload.name)
        elif workload.kind == "timed" and result.latency_us and result.floor_us:
            latencies[workload.name] = result.latency_us
            noises.append(scoring.noise(result))
            entry.self_timed += [workload.name] * result.is_self_timed
            entry.below_floor += [workload.name] * scoring.is_far_below(floors[workload.name], result.latency_us)
        elif workload.kind == "timed":
            obstacles["not timed"].append(workload.name)
    if obstacles or not latencies:
        listed = [
            f"{what} on {f'{len(names)} workloads' if names[1:] else names[0]}" for what, names in obstacles.items()
        ]
        entry.unranked = ", ".join(listed) or ("stale" if entry.stale else "nothing to time")
    else:
        entry.score, entry.noise = scoring.score(floors, latencies), fmean(noises)


def _rank(entries: list[Entry]) -> None:
    """An entry shares the rank of the best one of its group while their intervals overlap."""
    entries.sort(
        key=lambda entry: (not entry.score, entry.tier if entry.score else 0, -(entry.score or 0), entry.solution)
    )
    rank, reach, tier = 0, math.inf, 0
    for position, entry in enumerate(entries, 1):
        if entry.score is None:
            break
        if entry.score * (1 + entry.noise) < reach or entry.tier > tier:
            rank, reach, tier = position, entry.score / (1 + entry.noise), entry.tier
        entry.rank = rank
