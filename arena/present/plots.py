"""A board's plots, as SVG."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from statistics import geometric_mean
from typing import Any, NamedTuple

import matplotlib.dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from arena.present import text
from arena.ranking import Board, grouped
from arena.result import Result

# Okabe and Ito's palette for colour-blind readers, with grey for yellow. Black is the floor's.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#777777")
MARKERS = "osD^vPX<>*p"  # their number shares no factor with the colours', so that pairs seldom repeat
MOST_SHOWN, MOST_WORKLOADS = len(COLOURS), 48

_SETTINGS: Any = {
    "text.parse_math": False,  # a name may hold $
    "svg.fonttype": "none",
    "svg.hashsalt": "arena",  # the same board gives the same file
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


class Style(NamedTuple):
    color: str
    marker: str


def styles(boards: Sequence[Board]) -> dict[str, Style]:
    """For each solution of one problem, by its source. The best of every board come first, so that they differ."""
    ranked = sorted(((n, e.source) for board in boards for n, e in enumerate(board.entries)), key=lambda pair: pair[0])
    sources = dict.fromkeys(name for _, name in ranked)
    return {name: Style(COLOURS[n % len(COLOURS)], MARKERS[n % len(MARKERS)]) for n, name in enumerate(sources)}


class Plots:
    """The best few solutions and the baseline. More would be unreadable, and the tables hold them all."""

    def __init__(
        self, board: Board, history: Sequence[Result], style: Mapping[str, Style], baseline: str | None
    ) -> None:
        self.board, self.history, self.style = board, history, style
        timed = [entry for entry in board.entries if any(result.latency_us for result in entry.results.values())]
        ranked = [entry for entry in timed if entry.rank] or timed
        named = [entry for entry in timed if baseline in (entry.solution, entry.source)]
        self.baseline = next(iter(named + ranked[1:2] + ranked), None)
        self.shown = timed[:MOST_SHOWN]
        if self.baseline and self.baseline not in self.shown:
            self.shown[-1] = self.baseline
        self.note = f" ({len(self.shown)} of {len(timed)} solutions)" * (len(self.shown) < len(timed))
        self.workloads = list(board.floors_us)[:MOST_WORKLOADS]

    def all(self) -> dict[str, bytes]:
        drawn = {}
        with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the reader's own fonts draw the text
            for name, figure in self._figures():
                figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
                drawn[name] = buffer.getvalue()
        return drawn

    def _figures(self) -> Iterator[tuple[str, Figure]]:
        floors = self.board.floors_us
        if self.baseline and self.workloads:
            base = {name: result.latency_us for name, result in self.baseline.results.items()}
            yield "latency", self._by_workload("latency in µs; lower is better", lambda _, us: us)
            yield "share", self._by_workload("floor / latency", lambda name, us: floors[name] / us, share=True)
            label = f"speed-up over {_short(self.baseline.solution)}"
            yield "speedup", self._by_workload(label, lambda name, us: (base.get(name) or float("nan")) / us)
            yield "history", self._history()
        if figure := self._frequencies():
            yield "frequencies", figure

    def _by_workload(self, label: str, value: Callable[[str, float], float], share: bool = False) -> Figure:
        figure = Figure((7.5, 2.2 + 0.42 * len(self.workloads)))
        axes = figure.subplots()
        for number, entry in enumerate(self.shown):
            offset = 0.5 * ((number + 0.5) / len(self.shown) - 0.5)
            points = [
                (value(name, result.latency_us), row + offset)
                for row, name in enumerate(self.workloads)
                if (result := entry.results.get(name)) and result.latency_us
            ]
            fill: Any = "full" if entry.rank else "none"
            xs, ys = [x for x, _ in points], [y for _, y in points]
            axes.plot(xs, ys, linestyle="", fillstyle=fill, **self.style[entry.source]._asdict())
        floors = [value(name, self.board.floors_us[name]) for name in self.workloads]
        axes.plot(floors, range(len(floors)), "k|", markersize=20, markeredgewidth=2)
        for row in range(0, len(floors), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="#f3f3f3", zorder=0)
        axes.set_yticks(range(len(floors)), map(_short, self.workloads))
        axes.set(xlabel=label, ylim=(len(floors) - 0.5, -0.5))
        if share:
            axes.set_xlim(left=0)
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        else:
            axes.set_xscale("log")
            _plain_numbers(axes.xaxis)
        axes.grid(axis="x", color="#dddddd")
        return self._finish(figure, axes, ["floor"])

    def _history(self) -> Figure:
        figure = Figure((7.5, 4))
        axes, by_source = figure.subplots(), grouped((r for r in self.history if r.latency_us), lambda r: r.source)
        for entry in self.shown:
            dates, scores = [], []
            latest: dict[str, float] = {}
            for run in grouped(by_source[entry.source], _run_of).values():
                # A run of some workloads leaves the others as they were.
                latest |= {r.workload: r.floor_us / r.latency_us for r in run if r.floor_us and r.latency_us}
                dates.append(datetime.fromisoformat(run[-1].created))
                scores.append(geometric_mean(latest.values() or [1]))
            axes.plot(matplotlib.dates.date2num(dates), scores, **self.style[entry.source]._asdict())
        axes.xaxis_date()
        axes.xaxis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(axes.xaxis.get_major_locator()))
        axes.set(ylabel="score after each run", xlabel="UTC", ylim=(0, None))
        return self._finish(figure, axes, [])

    def _finish(self, figure: Figure, axes: Axes, more: list[str]) -> Figure:
        names = [_short(entry.solution) + " (unranked)" * (not entry.rank) for entry in self.shown]
        figure.legend(axes.lines, names + more, loc="outside lower center", ncols=2, fontsize="small")
        figure.suptitle(_short(text.title(self.board), 70) + self.note, fontsize="medium")
        return figure

    def _frequencies(self) -> Figure | None:
        """A panel for each solution, failures first: its failed workload, or else the one that says most."""
        panels = []
        for entry in self.board.entries:
            tested = [(result, result.draws) for result in entry.results.values() if result.draws]
            if tested:
                panels.append((entry, *max(tested, key=lambda t: (t[0].failed, len(t[1].frequencies), t[1].count))))
        panels = sorted(panels, key=lambda panel: not panel[1].failed)[:6]
        if not panels:
            return None
        figure = Figure((7.5, 0.6 + 1.9 * len(panels)))
        for (entry, result, draws), (axes,) in zip(panels, figure.subplots(len(panels), squeeze=False), strict=True):
            cells = range(len(draws.frequencies))
            bars = axes.bar(cells, [f.observed for f in draws.frequencies], color=self.style[entry.source].color)
            expected = [f.expected for f in draws.frequencies]
            marks = axes.errorbar(
                cells, expected, [3 * abs(count) ** 0.5 for count in expected], fmt="k_", markersize=14
            )
            axes.set_xticks(cells, [_short(f.label) for f in draws.frequencies], fontsize="x-small", rotation=30)
            axes.set_title(f"{_short(entry.solution)}, {_short(result.workload)}: {result.status}", fontsize="small")
            axes.set(ylabel="draws", ylim=(0, None))
        axes.set_xlabel("rank of the token in its row")
        figure.legend([bars, marks], ["observed", "expected ± 3 deviations"], loc="outside lower center", ncols=2)
        return figure


def _plain_numbers(axis: Any) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 1e4 * low else (1, 2, 5) if high > 5 * low else "all"))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def _short(words: str, most: int = 40) -> str:
    line = text.one_line(words)
    return line if len(line) <= most else f"{line[: most // 2]}…{line[-most // 2 + 1 :]}"


def _run_of(result: Result) -> tuple[int, str, str]:
    return result.seed, result.files.get("solution:run.py", result.solution_digest), result.created[:13]
