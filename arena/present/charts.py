"""Two kinds of SVG chart. Across they are laid out in percent, so that text keeps its size at any width."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from arena.present.text import one_line

# Okabe and Ito's palette for colour-blind readers, with grey for yellow. Black is the floor's.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#777777"
SHAPES = "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0", "M-4-4h9v9h-9z", "M0-6l6 6-6 6-6-6z", "M0-6l6 10h-12z", "M0 6l6-10h-12z"
LEFT, RIGHT, LINE = 6, 94, 19  # percent, percent and pixels
MOST_TICKS, MOST_LETTERS = 7, 46  # what a phone has room for
FILE_WIDTH = 720


class Series(NamedTuple):
    name: str
    style: int
    points: Mapping[str, float]  # by row, or by label of the x axis


class Row(NamedTuple):
    name: str
    note: str = ""
    mark: float | None = None
    band: tuple[float, float] | None = None


class Chart(NamedTuple):
    title: str
    height: int
    body: Markup

    def svg(self, as_file: bool = False) -> Markup:
        size = f'width="{FILE_WIDTH}" viewBox="0 0 {FILE_WIDTH} {self.height}"' if as_file else 'width="100%"'
        return Markup(
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="{{}}" {size} height="{self.height}"'
            ' font-family="system-ui, sans-serif" font-size="13" fill="#1a1a1a">'
            '<rect width="100%" height="100%" fill="#fff"/>{}</svg>'
        ).format(one_line(self.title), self.body)


class _Scale:
    """Its first and last ticks enclose every value."""

    def __init__(self, values: Iterable[float], log: bool) -> None:
        self.log, found = log, [value for value in values if value > 0 and math.isfinite(value)] or [1]
        low, high = min(found), max(found)
        self.ticks = _log_ticks(low, high) if log else _linear_ticks(high)

    def share(self, value: float) -> float:
        first, last = self.ticks[0], self.ticks[-1]
        return math.log(max(value, first) / first) / math.log(last / first) if self.log else value / last

    def across(self, value: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * self.share(value), 2)


def _log_ticks(low: float, high: float) -> list[float]:
    decades = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
    for steps in (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,):
        ticks = [step * 10.0**decade for decade in decades for step in steps]
        first, last = max(tick for tick in ticks if tick <= low), min(tick for tick in ticks if tick > high * 1.0001)
        if len(ticks := [tick for tick in ticks if first <= tick <= last]) <= MOST_TICKS:
            return ticks
    stride = math.ceil((len(ticks) - 1) / (MOST_TICKS - 1))
    return [first * 10.0 ** (stride * number) for number in range(math.ceil((len(ticks) - 1) / stride) + 1)]


def _linear_ticks(high: float) -> list[float]:
    unit = 10.0 ** math.floor(math.log10(high) - 1)
    step = next(unit * factor for factor in (2, 5, 10, 20) if high <= unit * factor * (MOST_TICKS - 1))
    return [step * number for number in range(math.ceil(high / step) + 1)]


def by_row(
    title: str, rows: Sequence[Row], series: Sequence[Series], unit: str = "", mark: str = "", log: bool = True
) -> Chart:
    """A dot for each series on each row. `mark` is the name of the rows' black marks."""
    values = [value for each in series for value in each.points.values()]
    scale = _Scale([*values, *(value for row in rows for value in (row.mark or 0, *(row.band or ())))], log)
    parts = _heading(title, series, mark, any(row.band for row in rows))
    y = LINE * (len(parts) + 1)
    ticks = [(scale.across(tick), _number(tick) + unit) for tick in scale.ticks]
    parts += [_text(x, y, label, "middle") for x, label in ticks]
    y += 6
    for row in rows:
        for words, look in (row.name, 'font-weight="600"'), (row.note, 'fill="#555"'):
            if words:
                parts.append(_text(1, y := y + LINE - 2, words, look=look))
        top, middle, y = y + 5, y + 18, y + 34
        parts.append(_box(LEFT, RIGHT, top, "#f4f4f4"))
        parts += [_box(scale.across(row.band[0]), scale.across(row.band[1]), top, "#bfe3d3")] if row.band else []
        parts += [_line(x, top, x, top + 26, "#888" if label == "1×" else "#d8d8d8") for x, label in ticks]
        parts += [_line(x := scale.across(row.mark), top, x, top + 26, "#000", 2)] if row.mark else []
        for number, each in reversed(list(enumerate(series))):
            if (value := each.points.get(row.name)) is not None:
                height = middle + round(14 * ((number + 0.5) / len(series) - 0.5))
                parts.append(_dot(scale.across(value), height, each, f"{value:.3g}{unit}"))
    parts += [_text(x, y + 14, label, "middle") for x, label in ticks]
    return Chart(title, y + 22, Markup().join(parts))


def curves(title: str, axis: str, labels: Sequence[str], series: Sequence[Series], log: bool = True) -> Chart:
    """A line for each series, over evenly spaced labels."""
    scale = _Scale((value for each in series for value in each.points.values()), log)
    parts = _heading(title, series)
    top = LINE * (len(parts) + 1) + 6
    bottom, step = top + 200, (RIGHT - 16) / max(len(labels) - 1, 1)
    xs = {label: round(16 + step * number, 2) for number, label in enumerate(labels)}
    for tick in scale.ticks:
        y = round(bottom - 200 * scale.share(tick))
        parts += [_line(13, y, 98, y, "#ddd"), _text(12, y + 4, _number(tick), "end")]
    stride = math.ceil(len(labels) * (max(map(len, labels)) + 2) / 38)
    parts += [_text(xs[label], bottom + 20, label, "middle") for label in labels[::-stride]]
    for each in reversed(series):
        own = [label for label in labels if label in each.points]
        dots = [(xs[label], round(bottom - 200 * scale.share(each.points[label]))) for label in own]
        parts += [_line(*a, *b, colour(each.style), 2) for a, b in itertools.pairwise(dots)]
        parts += [_dot(*dot, each, f"{each.points[label]:.3g}") for dot, label in zip(dots, own, strict=True)]
    return Chart(title, bottom + 48, Markup().join([*parts, _text(55, bottom + 40, axis, "middle")]))


def stacked(charts: Sequence[Chart]) -> Chart:
    tops = list(itertools.accumulate((chart.height + 8 for chart in charts), initial=0))
    placed = zip(tops, (chart.body for chart in charts), strict=False)
    return Chart(charts[0].title, tops[-1], Markup().join(_GROUP.format(*pair) for pair in placed))


def colour(style: int) -> str:
    return COLOURS[style % len(COLOURS)]


_GROUP = Markup('<g transform="translate(0 {})">{}</g>')


def _heading(title: str, series: Sequence[Series], mark: str = "", band: bool = False) -> list[Markup]:
    """One item for each line."""
    lines = [_text(1, LINE - 3, title, look='font-weight="600"')]
    keys = [(_dot(3, 0, each, ""), each.name) for each in series]
    keys += [(_line(3, -7, 3, 7, "#000", 2), mark)] * bool(mark)
    keys += [(_line(3, -7, 3, 7, "#bfe3d3", 14), "allowed")] * band
    return lines + [_GROUP.format(LINE * n + 11, key + _text(6.5, 4, name)) for n, (key, name) in enumerate(keys, 1)]


def _text(x: float, y: float, words: str, anchor: str = "start", look: str = "") -> Markup:
    line = one_line(words)
    if len(line) > MOST_LETTERS:
        line = f"{line[: MOST_LETTERS // 2]}…{line[-MOST_LETTERS // 2 + 1 :]}"
    return Markup(f'<text x="{x}%" y="{y}" text-anchor="{anchor}" {look}>{{}}</text>').format(line)


def _line(x1: float, y1: float, x2: float, y2: float, stroke: str, width: int = 1) -> Markup:
    return Markup(f'<line x1="{x1}%" y1="{y1}" x2="{x2}%" y2="{y2}" stroke="{stroke}" stroke-width="{width}"/>')


def _box(left: float, right: float, top: float, fill: str) -> Markup:
    return Markup(f'<rect x="{left}%" y="{top}" width="{right - left:.2f}%" height="26" fill="{fill}"/>')


def _dot(x: float, y: float, series: Series, value: str) -> Markup:
    shape = f'<path d="{SHAPES[series.style % len(SHAPES)]}" fill="{colour(series.style)}"><title>{{}}</title></path>'
    return Markup(f'<svg x="{x}%" y="{y}" overflow="visible">{shape}</svg>').format(one_line(f"{series.name} {value}"))


def _number(value: float) -> str:
    for size, suffix in (1e6, "M"), (1e4, "k"):
        if value >= size:
            return f"{value / (size if suffix == 'M' else 1e3):g}{suffix}"
    return f"{value:g}"
