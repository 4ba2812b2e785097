"""What a board's plots show. They hold its best few solutions; the tables hold all."""

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest

from arena.boards.headline import Lead
from arena.boards.ranking import Board, Entry
from arena.present import charts, text
from arena.present.charts import Chart, Row, Series
from arena.present.history import Run
from arena.result import Result

NAMES = "speedup", "latency", "share", "history", "frequencies"
MOST_SHOWN, MOST_WORKLOADS, MOST_RUNS = len(charts.COLOURS), 48, 60


def of_board(
    board: Board, lead: Lead | None, baseline: Entry | None, runs: Mapping[str, list[Run]]
) -> dict[str, Chart]:
    """The one that leads the page comes first. Speed-ups are over the baseline, or else over the best outside entry."""
    floors = dict(list(board.floors_us.items())[:MOST_WORKLOADS])
    timed = [entry for entry in board.entries if any(map(entry.latency_us, floors))]
    rivals = lead.rivals if lead else {}
    wanted = {rival.name for rival in rivals.values()} | {entry.solution for entry in (*timed[:3], baseline) if entry}
    chosen = sorted(timed, key=lambda entry: entry.solution not in wanted)[:MOST_SHOWN]
    shown = dict(enumerate(entry for entry in timed if entry in chosen))
    base = {name: rival.latency_us for name, rival in rivals.items()}
    if baseline:
        base = {name: time for name in floors if (time := baseline.latency_us(name))}

    def chart(title: str, names: Sequence[str], value: Callable[[str, float], float], unit: str = "") -> Chart:
        rows = [Row(name, _fastest(timed, name), value(name, floors[name])) for name in names]
        series = [
            Series(_name(entry), style, {name: value(name, time) for name in names if (time := entry.latency_us(name))})
            for style, entry in shown.items()
        ]
        for label in dict.fromkeys(rival.label for rival in rivals.values() if not rival.on_board):
            times = {name: rivals[name].latency_us for name in names if name in rivals and rivals[name].label == label}
            series.append(Series(label, len(series), {name: value(name, time) for name, time in times.items()}))
        return charts.by_row(title, rows, series, unit, "the floor", log=unit != "%")

    found = {}
    if compared := [name for name in floors if name in base]:
        over = baseline.solution if baseline else "the best outside entry"
        found["speedup"] = chart(f"Speed-up over {over}", compared, lambda name, us: base[name] / us, "×")
    if shown:
        found["latency"] = chart("Latency in µs: lower is better", list(floors), lambda _, us: us)
        found["share"] = chart("Share of the floor", list(floors), lambda name, us: 100 * floors[name] / us, "%")
    if scores := of_history({style: (e.solution, runs[e.source]) for style, e in shown.items() if e.rank}):
        found["history"] = scores
    sampled = [result for entry in board.entries if (result := most_telling_draws(entry))]
    if sampled := sorted(sampled, key=lambda result: not result.failed)[:3]:
        found["frequencies"] = charts.stacked([of_draws(result) for result in sampled])
    return found


def of_history(runs_by_style: Mapping[int, tuple[str, list[Run]]]) -> Chart | None:
    series = [
        Series(name, style, {str(n): run.score for n, run in list(enumerate(runs, 1))[-MOST_RUNS:] if run.score})
        for style, (name, runs) in runs_by_style.items()
    ]
    labels = sorted({label for each in series for label in each.points}, key=int)
    return charts.curves("Score after each run", "run", labels, series, log=False) if labels else None


def most_telling_draws(entry: Entry) -> Result | None:
    """A failure, or else the workload with the most ranks that are drawn often."""

    def telling(result: Result) -> tuple[bool, int]:
        return result.failed, sum(each.expected >= 20 for each in result.draws.frequencies) if result.draws else 0

    return max((result for result in entry.results.values() if result.draws), key=telling, default=None)


def of_draws(result: Result) -> Chart:
    """Each range of ranks as a percentage of what was expected of it, so that a rare one can be read too."""
    assert result.draws
    rows, points = [], {}
    for frequency, band in zip_longest(result.draws.frequencies, result.draws.allowed[: len(result.draws.frequencies)]):
        name = f"rank {frequency.label}" if frequency.label != "impossible" else "tokens that cannot occur"
        note = f"{frequency.observed:,} drawn, {frequency.expected:,.1f} expected"
        whole = max(frequency.expected, (band[1] if band else 0) / 3, frequency.observed / 3, 1e-9) / 100
        rows.append(Row(name, note, frequency.expected / whole, band and (band[0] / whole, band[1] / whole)))
        points[name] = frequency.observed / whole
    series = Series(f"drawn by {result.solution}", int(result.failed), points)
    title = f"{result.draws.count:,} draws on {result.workload}: {result.status}"
    return charts.by_row(title, rows, [series], "%", "expected", log=False)


def _name(entry: Entry) -> str:
    return entry.solution + " (unranked)" * (not entry.rank)


def _fastest(entries: Sequence[Entry], workload: str) -> str:
    """An entry with a failure is not named, since its speed may come of that."""
    times = [(time, entry.solution) for entry in entries if not entry.failed and (time := entry.latency_us(workload))]
    return f"{min(times)[1]}, {text.microseconds(min(times)[0])} µs" if times else ""
