"""A solution's stored records, as the runs that made them."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from arena import store
from arena.present import text
from arena.ranking import Board, Entry
from arena.result import Result


class Run(NamedTuple):
    when: str
    seed: int
    edited: bool  # its run.py differs from that of the run before
    tally: str
    score: float | None  # by today's floors. Only a ranked entry has any


def of(board: Board, entry: Entry, records: Sequence[Result]) -> list[Run]:
    runs: list[Run] = []
    latest: dict[str, Result] = {}
    scored = [name for name, result in entry.results.items() if result.kind == "timed" and name in board.floors_us]
    code = _code(records[0])
    for own in _split(records):
        latest |= {result.workload: result for result in own if result.status != "skipped"}  # others stay as they were
        times = {name: time for name in scored if name in latest and (time := latest[name].latency_us)}
        whole = entry.rank and len(times) == len(scored) and not any(r.failed and r.kind != "extra" for r in own)
        score = geometric_mean(board.floors_us[name] / time for name, time in times.items()) if whole else None
        tally = text.tally(own)
        runs.append(Run(f"{store.moment(own[-1]):%Y-%m-%d %H:%M}", own[0].seed, _code(own[0]) != code, tally, score))
        code = _code(own[0])
    return runs


def _code(result: Result) -> str:
    return result.files.get("solution:run.py", result.solution_digest)


def _split(records: Sequence[Result]) -> Iterator[list[Result]]:
    run: dict[str, Result] = {}
    last = records[0]
    for record in records:
        if record.workload in run or (record.seed, _code(record)) != (last.seed, _code(last)):
            yield list(run.values())
            run = {}
        run[record.workload] = last = record
    yield list(run.values())
