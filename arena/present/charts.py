"""Charts as plain data, and matplotlib's drawing of them. They fit a phone, and a page may enlarge them."""

import colorsys
import hashlib
import io
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from arena.outcomes.errors import UsageError
from arena.present.text import one_line
from arena.workspace import files

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette for colour-blind readers, and three more that show on white and on black.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#9467BD", "#8C8C1E", "#A0694B"
MARKERS = "osD^pPX"
LEFT, RIGHT, UP, DOWN = range(8, 12)  # matplotlib's arrowheads, which start at their point
INK, PAPER = "#1a1a1a", "#ffffff"  # a page puts its theme's colours in their place
WIDTH, LINE, MOST_LETTERS = 360, 16, 46  # in points, and what a line has room for
ROW_MARGIN, CURVE_MARGIN, CURVE_HEIGHT = 22, 48, 190

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "arena",
    "text.parse_math": False,  # users' text stays text
    "font.size": 12,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.unicode_minus": False,
    **dict.fromkeys(["text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"], INK),
    **{"figure.facecolor": PAPER, "axes.facecolor": "none", "grid.color": INK, "grid.alpha": 0.15},
    **{f"axes.spines.{side}": False for side in ("top", "right")},
}


class Series(NamedTuple):
    name: str
    style: int | None  # None is drawn in ink
    points: Mapping[Any, float]  # by row, or by x
    hollow: bool = False  # its times are not certified
    joined: Literal["", "line", "steps"] = ""


class Row(NamedTuple):
    name: str
    note: str = ""
    mark: float | None = None
    band: tuple[float, float] | None = None


class Axis(NamedTuple):
    label: str = ""
    kind: Literal["linear", "log", "date", "count", "words"] = "linear"
    unit: str = ""
    limits: tuple[float, float] | None = None  # a value beyond them is drawn as an arrow at the edge


@dataclass(frozen=True)
class Rows:
    """A dot for each series on each row."""

    title: str
    rows: Sequence[Row]
    series: Sequence[Series]
    x: Axis
    mark: str = ""  # the name of the rows' marks

    @property
    def keys(self) -> list[tuple[str, dict[str, Any]]]:
        found = [(each.name, _look(each)) for each in self.series]
        found += [(self.mark, {"marker": "|", "color": INK, "ms": 12, "mew": 2})] * bool(self.mark)
        found += [("allowed", {"marker": "s", "color": COLOURS[2], "alpha": 0.3, "ms": 11})] * any(
            r.band for r in self.rows
        )
        is_cut = any(_clamped(value, self.x) != value for each in self.series for value in each.points.values())
        return found + [("beyond the axis", {"marker": RIGHT, "color": INK, "ms": 7})] * is_cut

    @property
    def height(self) -> int:
        return sum(LINE * (1 + bool(row.note)) + 30 for row in self.rows) + 30

    def draw(self, figure: "Figure", top: float) -> None:
        axes, y, middles = _axes(figure, ROW_MARGIN, ROW_MARGIN, top, self.height - 30), 0, {}
        for row in self.rows:
            for words, look in (row.name, {"weight": "bold"}), (row.note, {"alpha": 0.75, "size": 11}):
                y += LINE * bool(words)
                _put_label(figure, 4, top + y - 3, words, **look)
            middles[row.name], y = y + 13, y + 30
        axes.set_ylim(y, 0)
        axes.barh([*middles.values()], 1, 24, transform=axes.get_yaxis_transform(), color=INK, alpha=0.06)
        if bands := {middles[row.name]: row.band for row in self.rows if row.band}:
            lows, widths = zip(*((low, high - low) for low, high in bands.values()), strict=True)
            axes.barh([*bands], widths, 24, lows, color=COLOURS[2], alpha=0.3)
        marks = {middles[row.name]: row.mark for row in self.rows if row.mark}
        axes.plot([*marks.values()], [*marks], ls="", marker="|", color=INK, ms=24, mew=2, clip_on=False)
        for number, each in enumerate(self.series):
            shift = 16 * ((number + 0.5) / len(self.series) - 0.5)
            _plot(axes, each, [(value, middles[name] + shift) for name, value in each.points.items()], self.x, Axis())
        _scale(axes, "x", self.x)
        axes.yaxis.set_visible(False)
        axes.spines.left.set_visible(False)
        for tick in (tick for tick in axes.get_xticks() if axes.get_xlim()[0] <= tick <= axes.get_xlim()[1]):
            strength = 0.6 if (tick, self.x.unit) == (1, "×") else 0.18
            axes.plot(
                [tick] * len(middles),
                [*middles.values()],
                ls="",
                marker="|",
                ms=24,
                color=INK,
                alpha=strength,
                zorder=1,
                scalex=False,
            )


@dataclass(frozen=True)
class Curves:
    title: str
    series: Sequence[Series]
    x: Axis
    y: Axis
    height = CURVE_HEIGHT + 56

    @property
    def keys(self) -> list[tuple[str, dict[str, Any]]]:
        return [(each.name, _look(each)) for each in self.series]

    def draw(self, figure: "Figure", top: float) -> None:
        axes = _axes(figure, CURVE_MARGIN, 16, top + 10, CURVE_HEIGHT)
        for each in self.series:
            _plot(axes, each, list(each.points.items()), self.x, self.y)
        _scale(axes, "x", self.x)
        _scale(axes, "y", self.y)
        axes.grid()
        _put_label(figure, (WIDTH + CURVE_MARGIN - 16) / 2, top + self.height - 6, self.x.label, ha="center")


class Chart(NamedTuple):
    """Panels, one under the other."""

    panels: Sequence[Rows | Curves]

    @property
    def title(self) -> str:
        return self.panels[0].title

    def svg(self, earlier: Path | None = None) -> str:
        """Drawing is slow, so the earlier file is taken if it shows the same."""
        stamp = f"<!-- {hashlib.sha256(_own_source() + repr(self).encode()).hexdigest()[:16]} -->\n"
        if earlier and earlier.is_file() and (kept := earlier.read_text("utf-8", "replace")).endswith(stamp):
            return kept
        drawn = self._drawn("svg", metadata={"Date": None, "Creator": None, "Format": None, "Type": None}).decode()
        return re.sub(r"(?m)^ +", "", drawn[drawn.index("<svg") :]) + stamp

    def save(self, file: Path) -> None:
        kind = file.suffix.lower().removeprefix(".")
        if kind not in ("svg", "png", "pdf"):
            raise UsageError(f"{file}: a plot's name ends in .svg, .png or .pdf")
        files.replace(file, self.svg(file) if kind == "svg" else self._drawn(kind, dpi=200))

    def _drawn(self, kind: str, **options: Any) -> bytes:
        import matplotlib.style  # slow to import
        from matplotlib.figure import Figure
        from matplotlib.lines import Line2D

        heights = [LINE * (len(panel.keys) + 1) + 14 + panel.height for panel in self.panels]
        with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # a browser has its own fonts
            figure = Figure((WIDTH / 72, sum(heights) / 72))
            for number, panel in enumerate(self.panels):
                top = sum(heights[:number])
                _put_label(figure, 4, top + LINE - 2, panel.title, weight="bold")
                for line, (name, look) in enumerate(panel.keys, 2):
                    x, y = _place(figure, 10, top + LINE * line - 4)
                    figure.add_artist(Line2D([x], [y], **look))
                    _put_label(figure, 22, top + LINE * line, name)
                panel.draw(figure, top + heights[number] - panel.height)
            figure.savefig(output := io.BytesIO(), format=kind, **options)
        return output.getvalue()


def colour(style: int | None) -> str:
    """Past the palette, each step of the golden angle gives a hue that no other has."""
    if style is None or style < len(COLOURS):
        return INK if style is None else COLOURS[style]
    return "#" + "".join(f"{round(255 * part):02X}" for part in colorsys.hls_to_rgb(style * 0.381966 % 1, 0.5, 0.6))


def _look(series: Series) -> dict[str, Any]:
    if series.style is None:
        return {"color": INK, "marker": "_" if series.joined else "x", "ms": 9, "mew": 1.5}
    face = "none" if series.hollow else colour(series.style)
    return {
        "color": colour(series.style),
        "marker": MARKERS[series.style % len(MARKERS)],
        "ms": 7,
        "mfc": face,
        "mew": 1.5,
    }


def _plot(axes: "Axes", series: Series, points: list[tuple[Any, float]], x: Axis, y: Axis) -> None:
    look: dict[str, Any] = _look(series) | {"ls": "", "clip_on": False, "zorder": 3}
    placed = [(_clamped(across, x), _clamped(up, y)) for across, up in points]
    if series.joined:
        steps = "steps-post" if series.joined == "steps" else "default"
        axes.plot(*zip(*placed, strict=True), color=look["color"], lw=1.5, drawstyle=steps)
    by_marker: dict[str | int, list[tuple[Any, float]]] = {}
    for point, shown in zip(points, placed, strict=True):
        arrow = DOWN if point[1] < shown[1] else UP if point[1] > shown[1] else LEFT if point[0] < shown[0] else RIGHT
        by_marker.setdefault(look["marker"] if point == shown else arrow, []).append(shown)
    for marker, own in () if series.joined and series.style is None else by_marker.items():
        look.update(marker=marker, ms=7)
        axes.plot(*zip(*own, strict=True), **look)


def _clamped(value: Any, axis: Axis) -> Any:
    return min(max(value, axis.limits[0]), axis.limits[1]) if axis.limits else value


def _scale(axes: "Axes", which: Literal["x", "y"], axis: Axis) -> None:
    from matplotlib import dates, ticker

    own = getattr(axes, f"{which}axis")
    if axis.kind == "words":
        return
    if axis.kind == "date":
        first, last = own.get_data_interval()
        margin = max((last - first) / 20, 1 / 288)  # in days; a single run would get an axis of years
        axes.set_xlim(first - margin, last + margin)
        own.set_major_locator(locator := dates.AutoDateLocator(minticks=2, maxticks=5))
        own.set_major_formatter(dates.ConciseDateFormatter(locator))
        return
    axes.set(**{f"{which}scale": "log"} if axis.kind == "log" else {})
    if axis.limits:
        axes.set(**{f"{which}lim": axis.limits})
    axes.autoscale_view()
    low, high = own.get_view_interval()
    if axis.kind == "log" and high > 4 * low:
        own.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 150 * low else (1,), numticks=7))
    else:
        own.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10], integer=axis.kind == "count"))
    own.set_minor_locator(ticker.NullLocator())
    short = ticker.EngFormatter(sep="")
    own.set_major_formatter(lambda value, _: (short(value) if value >= 1e4 else f"{value:.4g}") + axis.unit)


def _axes(figure: "Figure", left: float, right: float, top: float, height: float) -> "Axes":
    (x0, y0), (x1, y1) = _place(figure, left, top + height), _place(figure, WIDTH - right, top)
    return figure.add_axes((x0, y0, x1 - x0, y1 - y0))


def _place(figure: "Figure", x: float, y: float) -> tuple[float, float]:
    """From points, counted from the top left."""
    return x / WIDTH, 1 - y / (72 * figure.get_figheight())


def _put_label(figure: "Figure", x: float, y: float, words: str, **look: Any) -> None:
    line = one_line(words)
    if len(line) > MOST_LETTERS:
        line = f"{line[: MOST_LETTERS // 2]}…{line[-MOST_LETTERS // 2 + 1 :]}"
    if line:
        figure.text(*_place(figure, x, y), line, **look)


@cache
def _own_source() -> bytes:
    return Path(__file__).read_bytes()
