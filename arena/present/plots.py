"""What the plots show. Those of a board hold its best few solutions; the tables hold all."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate, zip_longest
from statistics import median_low
from typing import TYPE_CHECKING, Any

from arena.boards.headline import Lead
from arena.boards.ranking import Board, Entry
from arena.outcomes.result import Result
from arena.present import text
from arena.present.charts import Axis, Chart, Curves, Row, Rows, Series
from arena.present.history import Run

if TYPE_CHECKING:
    import pandas

Styles = Mapping[str, int]  # by a solution's source

MOST_SHOWN, MOST_WORKLOADS, MOST_RUNS = 7, 48, 60
OUTLYING = 4  # times as slow as the middle entry


def styles_of(records: Iterable[Result]) -> Styles:
    """In the order of their first results, so that a new entry changes no other's colour."""
    return {source: number for number, source in enumerate(dict.fromkeys(record.source for record in records))}


def of_board(
    board: Board, lead: Lead | None, baseline: Entry | None, runs: Mapping[str, list[Run]], styles: Styles
) -> dict[str, Chart]:
    """Speed-ups are over the baseline, or else over the fastest rival."""
    floors = dict(list(board.floors_us.items())[:MOST_WORKLOADS])
    timed = [entry for entry in board.entries if any(map(entry.latency_us, floors))]
    rivals = lead.best_rivals if lead else {}
    wanted = {rival.name for rival in rivals.values()} | {entry.solution for entry in (*timed[:3], baseline) if entry}
    chosen = sorted(timed, key=lambda entry: entry.solution not in wanted)[:MOST_SHOWN]
    shown = [entry for entry in timed if entry in chosen]
    shown += [
        entry for entry in board.off_board if entry.solution in {r.name for r in rivals.values() if not r.on_board}
    ]
    base = {name: rival.latency_us for name, rival in rivals.items()}
    if baseline:
        base = {name: time for name in floors if (time := baseline.latency_us(name))}

    def chart(title: str, names: Sequence[str], value: Callable[[str, float], float], unit: str = "") -> Chart:
        times = [{name: time for name in names if (time := entry.latency_us(name))} for entry in shown]
        series = [
            series_of(entry, styles, {name: value(name, time) for name, time in own.items()})
            for entry, own in zip(shown, times, strict=True)
        ]
        rows = [Row(name, _fastest(timed, name), value(name, floors[name])) for name in names]
        kept = [value(name, us) for name in names for us in [floors[name], *usual(t[name] for t in times if name in t)]]
        axis = Axis(kind="log", unit=unit, limits=(min(kept) / 1.15, max(kept) * 1.15))
        return Chart(
            [
                Rows(
                    title,
                    rows,
                    series,
                    Axis(unit=unit, limits=(0, 1.05 * max(kept))) if unit == "%" else axis,
                    "the floor",
                )
            ]
        )

    found = {}
    if compared := [name for name in floors if name in base]:
        over = baseline.solution if baseline else "the fastest rival"
        found["speedup"] = chart(f"Speed-up over {over}", compared, lambda name, us: base[name] / us, "×")
    if shown:
        found["latency"] = chart("Latency in µs: lower is better", list(floors), lambda _, us: us)
        found["share"] = chart("Share of the floor", list(floors), lambda name, us: 100 * floors[name] / us, "%")
    found |= _present(roofline=_roofline(shown, floors, styles), history=of_history(board.entries, runs, styles))
    sampled = [(result, styles[entry.source]) for entry in board.entries if (result := most_telling_draws(entry))]
    if sampled := sorted(sampled, key=lambda pair: not pair[0].failed)[:3]:
        found["frequencies"] = Chart([_draws(*pair) for pair in sampled])
    return found


def _present(**charts: Chart | None) -> dict[str, Chart]:
    return {name: chart for name, chart in charts.items() if chart}


def series_of(entry: Entry, styles: Styles, points: Mapping[Any, float]) -> Series:
    is_off_board = entry.newest.off_board
    notes = (
        ["off the board"] if is_off_board else ["unranked"] * (not entry.rank) + ["self-timed"] * bool(entry.self_timed)
    )
    name = entry.solution + f" ({', '.join(notes)})" * bool(notes)
    return Series(name, styles[entry.source], points, hollow=text.clock(entry) not in ("certified", "stopwatch"))


def usual(times: Iterable[float]) -> list[float]:
    """Without slow outliers, which would flatten the rest. Of two, neither is one."""
    listed = list(times)
    return [time for time in listed if len(listed) < 3 or time <= OUTLYING * median_low(listed)]


def _roofline(entries: Sequence[Entry], floors: Mapping[str, float], styles: Styles) -> Chart | None:
    """Where there is no arithmetic to count, the roof is the bandwidth that each size of data allows."""
    works = {n: work for e in entries for n in floors if e.latency_us(n) and (work := e.results[n].work) and work.bytes}
    if not works:
        return None
    has_flops = all(work.flops for work in works.values())
    xs = {name: work.flops / work.bytes if has_flops else work.bytes / 1e6 for name, work in works.items()}
    amounts = {name: work.flops / 1e6 if has_flops else work.bytes / 1e3 for name, work in works.items()}

    def best_rates(times: Mapping[str, float | None]) -> dict[float, float]:
        return dict(sorted((xs[name], amounts[name] / time) for name in works if (time := times[name])))

    roof = best_rates(floors)
    if has_flops:
        peak, bandwidth = max(roof.values()), max(work.bytes / floors[name] for name, work in works.items()) / 1e6
        corners = sorted([min(roof) / 2, peak / bandwidth, 2 * max(roof)])
        is_bound_by_arithmetic = any(rate < 0.8 * x * bandwidth and rate == peak for x, rate in roof.items())
        roof = {x: min(x * bandwidth, peak) if is_bound_by_arithmetic else x * bandwidth for x in corners}
    elif len(roof) == 1:
        roof = {x * factor: rate for x, rate in roof.items() for factor in (0.5, 2)}
    series = [series_of(e, styles, best_rates({name: e.latency_us(name) for name in works})) for e in entries]
    kept = [amounts[n] / time for n in works for time in usual(filter(None, (e.latency_us(n) for e in entries)))]
    y = Axis(kind="log", limits=(min(*kept, *roof.values()) / 1.3, max(*kept, *roof.values()) * 1.3))
    title, label = ("TFLOP/s", "FLOP for each byte") if has_flops else ("GB/s", "MB that a call must move")
    drawn = [*(each for each in series if each.points), Series("the roof, from the floors", None, roof, joined="line")]
    return Chart([Curves(f"Roofline, in {title}", drawn, Axis(label, "log"), y)])


def of_history(entries: Sequence[Entry], runs: Mapping[str, list[Run]], styles: Styles) -> Chart | None:
    scored = [(entry, {run.when: run.score for run in runs[entry.source] if run.score}) for entry in entries]
    series = [series_of(e, styles, dict(list(own.items())[-MOST_RUNS:])) for e, own in scored if own][:MOST_SHOWN]
    certain = [own for entry, own in scored if not entry.self_timed]
    best = _best_so_far(pair for own in certain for pair in own.items())
    return (
        Chart([Curves("Score over time", [*series, *best], Axis("UTC", "date"), _from_zero(series))])
        if series
        else None
    )


def of_attempts(problem: str, scores: Mapping[int, Any], failed: Sequence[int]) -> Chart:
    series = [Series("passed", 0, scores), Series("failed", None, dict.fromkeys(failed, 0))]
    drawn = [*(each for each in series if each.points), *_best_so_far(scores.items())]
    return Chart([Curves(f"Score on {problem}", drawn, Axis("attempt", "count"), _from_zero(series))])


def _best_so_far(scores: Iterable[tuple[Any, float]]) -> list[Series]:
    ordered = sorted(scores)
    best = dict(zip((when for when, _ in ordered), accumulate((score for _, score in ordered), max), strict=True))
    return [Series("the best so far", None, best, joined="steps")] * (len(best) > 1)


def _from_zero(series: Sequence[Series]) -> Axis:
    return Axis(limits=(0, 1.1 * max((value for each in series for value in each.points.values()), default=0) or 1))


def of_engine(table: "pandas.DataFrame") -> Chart:
    """From benchmarks/serving.py, for requests with top-k and top-p."""
    ways = {"stock": "stock vLLM", "ours": "with our kernels", "free": "stock, with a sampler that costs nothing"}
    panels = []
    for (model, speculative), own in table[table.requests == "top-k, top-p"].groupby(["model", "speculative"]):
        cases = {f"batch {case.batch}, context {case.context:,}": case for case in own.itertuples()}
        rows = [
            Row(name, f"{c.ours:,.0f} against {c.stock:,.0f}: {c.ours / c.stock - 1:+.1%}") for name, c in cases.items()
        ]
        series = [
            Series(label, style, {name: getattr(case, way) for name, case in cases.items()})
            for style, (way, label) in enumerate(ways.items())
            if way in own and own[way].notna().all()
        ]
        panels.append(Rows(f"Tokens a second: {model}{', speculative' * speculative}", rows, series, Axis(kind="log")))
    return Chart(panels)


def most_telling_draws(entry: Entry) -> Result | None:
    """A failure, or else the workload with the most ranks that are drawn often."""

    def telling(result: Result) -> tuple[bool, int]:
        return result.failed, sum(each.expected >= 20 for each in result.draws.frequencies) if result.draws else 0

    return max((result for result in entry.results.values() if result.draws), key=telling, default=None)


def of_entry(entry: Entry, runs: Mapping[str, list[Run]], styles: Styles) -> dict[str, Chart]:
    sampled, has_past = most_telling_draws(entry), sum(bool(run.score) for run in runs[entry.source]) > 1
    draws = Chart([_draws(sampled, styles[entry.source])]) if sampled else None
    return _present(draws=draws, history=of_history([entry], runs, styles) if has_past else None)


def _draws(result: Result, style: int) -> Rows:
    """Each range of ranks as a percentage of what was expected of it, so that a rare one can be read too."""
    assert result.draws
    rows, points = [], {}
    for frequency, band in zip_longest(result.draws.frequencies, result.draws.allowed[: len(result.draws.frequencies)]):
        name = f"rank {frequency.label}" if frequency.label != "impossible" else "tokens that cannot occur"
        note = f"{frequency.observed:,} drawn, {frequency.expected:,.1f} expected"
        whole = max(frequency.expected, (band[1] if band else 0) / 3, frequency.observed / 3, 1e-9) / 100
        rows.append(Row(name, note, frequency.expected / whole, band and (band[0] / whole, band[1] / whole)))
        points[name] = frequency.observed / whole
    title = f"{result.draws.count:,} draws on {result.workload}: {result.status}"
    most = max([100, *points.values(), *(row.band[1] for row in rows if row.band)])
    series = Series(f"drawn by {result.solution}", style, points)
    return Rows(title, rows or [Row("none")], [series], Axis(unit="%", limits=(0, 1.05 * most)), "expected")


def _fastest(entries: Sequence[Entry], workload: str) -> str:
    """An entry with a failure is not named, since its speed may come of that."""
    times = [(time, entry.solution) for entry in entries if not entry.failed and (time := entry.latency_us(workload))]
    return f"{min(times)[1]}, {text.microseconds(min(times)[0])} µs" if times else ""
