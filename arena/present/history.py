"""A solution's stored records, as the runs that made them."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from arena.boards import scoring
from arena.boards.freshness import same_source
from arena.boards.ranking import Board, Entry
from arena.outcomes.result import Result, parse_date
from arena.present import text


class Run(NamedTuple):
    when: datetime
    seed: int
    edited: bool  # one of its files differs from the run before
    tally: str
    score: float | None  # by today's floors. Only a ranked entry has any


def of(board: Board, entry: Entry, records: Sequence[Result]) -> list[Run]:
    runs: list[Run] = []
    latest: dict[str, Result] = {}
    scored = [name for name, result in entry.results.items() if result.kind == "timed" and name in board.floors_us]
    before = records[0]
    for own in _split(records):
        if edited := not same_source(before, own[0]):
            latest = {}
        latest |= {result.workload: result for result in own if result.status != "skipped"}  # others stay as they were
        times = {name: time for name in scored if name in latest and (time := latest[name].latency_us)}
        whole = entry.rank and len(times) == len(scored) and not any(r.failed and r.kind != "extra" for r in own)
        score = scoring.score(board.floors_us, times) if whole else None
        runs.append(Run(parse_date(own[-1].created), own[0].seed, edited, text.tally(own), score))
        before = own[-1]
    return runs


def _split(records: Sequence[Result]) -> Iterator[list[Result]]:
    run: dict[str, Result] = {}
    last = records[0]
    for record in records:
        if record.workload in run or record.seed != last.seed or not same_source(record, last):
            yield list(run.values())
            run = {}
        run[record.workload] = last = record
    yield list(run.values())
