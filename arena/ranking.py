"""Stored records become boards: which record stands, what is stale, scores and shared ranks."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from statistics import fmean, geometric_mean, median
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from arena.describe.problem import Problem
from arena.describe.solution import labels
from arena.describe.workspace import Workspace
from arena.errors import UsageError
from arena.freshness import Freshness, same_files
from arena.result import Result, Setting, Settings

# How far a time moves from one process to the next, which the spread within one cannot show.
CARD_NOISE, CPU_NOISE = 0.01, 0.15
FAR_BELOW_FLOOR = 0.5

Key = TypeVar("Key", bound=Hashable)


class Entry(Struct, kw_only=True):
    solution: str
    rank: int | None = None
    score: float | None = None  # geometric mean of floor / latency
    noise: float = 0.0  # of the score, as a share of it
    unranked: str = ""  # why not
    stale: list[str] = []  # workloads whose result no longer describes the files
    changes: list[str] = []  # what has made them stale
    below_floor: list[str] = []  # workloads whose time is too good to take on trust
    results: dict[str, Result]

    @property
    def source(self) -> str:
        return next(iter(self.results.values())).source

    @property
    def author(self) -> str:
        return max(self.results.values(), key=lambda result: result.created).author

    def latency_us(self, workload: str) -> float | None:
        """If it is current."""
        result = self.results.get(workload)
        return result.latency_us if result and workload not in self.stale else None

    @property
    def reuses_output(self) -> bool:
        return any(result.reuses_output for name, result in self.results.items() if name not in self.stale)

    @property
    def failed(self) -> bool:
        return any(result.failed for result in self.results.values())


class Board(Struct, kw_only=True):
    problem: str
    hardware: str
    settings: Settings
    floors_us: dict[str, float]
    entries: list[Entry]


def boards(workspace: Workspace, name: str, records: list[Result]) -> list[Board]:
    """One for each hardware and set of `--set` values. `records` come oldest first."""
    found = []
    for (hardware, settings), group in sorted(grouped(records, board_key).items(), key=lambda pair: _order(*pair[0])):
        try:
            problem = workspace.problem(name, dict(settings))
        except UsageError:  # the axis has left the definition, so these results are stale
            problem = replace(workspace.problem(name), workloads={}, settings=dict(settings))
        found.append(_board(workspace, problem, hardware, group))
    return found


def board_key(item: Result | Board) -> tuple[str, tuple[tuple[str, Setting], ...]]:
    return item.hardware, tuple(sorted(item.settings.items()))


def _order(hardware: str, settings: Iterable[tuple[str, Setting]]) -> tuple[str, list[tuple[str, bool, Setting]]]:
    return hardware, [(key, isinstance(value, str), value) for key, value in settings]


def grouped(records: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


def _board(workspace: Workspace, problem: Problem, hardware: str, records: list[Result]) -> Board:
    freshness = Freshness(workspace, problem, records)
    by_source = grouped(records, lambda record: record.source)
    entries = [_entry(label, by_source[source], freshness) for source, label in labels(by_source).items()]
    floors = {}
    for name in problem.workloads:
        timed = [(name in e.stale, r.floor_us) for e in entries if (r := e.results.get(name)) and r.floor_us]
        if timed:
            floors[name] = median([floor for stale, floor in timed if not stale] or [floor for _, floor in timed])
    for entry in entries:
        _score(entry, problem, hardware, floors)
    _rank(entries)
    return Board(problem=problem.name, hardware=hardware, settings=problem.settings, floors_us=floors, entries=entries)


def _entry(label: str, records: list[Result], freshness: Freshness) -> Entry:
    entry, all_changes = Entry(solution=label, results={}), []
    for workload, history in grouped(records, lambda record: record.workload).items():
        current = [record for record in history if not freshness.changes(record)]
        shown = standing([record for record in current if record.status != "skipped"] or history)
        if shown.status == "skipped" and current:
            shown = current[-1]
        if changes := freshness.changes(shown):
            entry.stale.append(workload)
            all_changes += changes
        entry.results[workload] = replace(shown, solution=label)
    entry.changes = list(dict.fromkeys(all_changes))
    return entry


def standing(history: list[Result]) -> Result:
    """The newest that is no skip; but a race must not be rerun into a pass, so a wrong answer stays."""
    judged = [record for record in history if record.status != "skipped"] or history
    wrong = [r for r in judged if r.status in ("incorrect", "violation") and same_files(r, judged[-1])]
    return (wrong or judged)[-1]


def _score(entry: Entry, problem: Problem, hardware: str, floors: dict[str, float]) -> None:
    required = [workload for workload in problem.select([], extra=False) if problem.runs_on(hardware, workload)]
    obstacles: dict[str, list[str]] = defaultdict(list)
    shares, noises = [], []
    for workload in required:
        result = entry.results.get(workload.name)
        if result is None:
            obstacles["not run"].append(workload.name)
        elif workload.name in entry.stale:
            obstacles["stale"].append(workload.name)
        elif result.status != "passed":
            obstacles[result.status].append(workload.name)
        elif workload.kind == "timed" and result.latency_us and result.floor_us:
            shares.append(floors[workload.name] / result.latency_us)
            noises.append(noise(result))
            entry.below_floor += [workload.name] * (shares[-1] > 1 / FAR_BELOW_FLOOR)
        elif workload.kind == "timed":
            obstacles["not timed"].append(workload.name)
    if obstacles or not shares:
        listed = [
            f"{what} on {f'{len(names)} workloads' if names[1:] else names[0]}" for what, names in obstacles.items()
        ]
        entry.unranked = ", ".join(listed) or ("stale" if entry.stale else "nothing to time")
    else:
        entry.score, entry.noise = geometric_mean(shares), fmean(noises)


def least_noise(hardware: str) -> float:
    return CPU_NOISE if hardware == "cpu" else CARD_NOISE


def noise(result: Result) -> float:
    """A 95% interval of the latency, as in a notched box plot, or the noise between processes."""
    least = least_noise(result.hardware)
    if not (result.timing and result.latency_us):
        return least
    _, lower, _, upper, _ = result.timing.quantiles_us
    return max(least, 1.57 * (upper - lower) / math.sqrt(result.timing.calls) / result.latency_us)


def _rank(entries: list[Entry]) -> None:
    """An entry shares the rank of the best one of its group while their intervals overlap."""
    entries.sort(key=lambda entry: (-(entry.score or 0), entry.solution))
    rank, reach = 0, math.inf
    for position, entry in enumerate(entries, 1):
        if entry.score is None:
            break
        if entry.score * (1 + entry.noise) < reach:
            rank, reach = position, entry.score / (1 + entry.noise)
        entry.rank = rank
