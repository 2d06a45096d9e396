"""Charts as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.report.markup import Markup, tag

Curve = Sequence[tuple[int, float]]

BLUE, ORANGE, GREY = "#2a78d6", "#e0661b", "#888"
CHART_STYLE = """
.chart { margin: 0; flex: 0 1 500px; max-width: 500px; }
.chart figcaption { font-weight: 600; }
.chart .legend { display: flex; flex-wrap: wrap; gap: 0 1rem; font-size: 0.85rem; max-height: 6rem; overflow-y: auto; }
.chart text { font-size: 11px; fill: currentColor; opacity: 0.75; }
.chart polyline { fill: none; stroke: currentColor; stroke-width: 1.5; stroke-linejoin: round; }
.chart circle { fill: currentColor; }
.chart .dots circle { opacity: 0.45; }
.chart polygon { fill: currentColor; opacity: 0.2; }
.chart .grid { stroke: #8884; }
.chart .best, .chart .guide polyline { stroke: #888; stroke-width: 1; stroke-dasharray: 4 3; }
"""

_WIDTH, _HEIGHT = 480, 264
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 24, 10, 40
_MOST_POINTS = 1000
_MOST_MARKED = 40  # points of a line, for each to get a dot
_LOGARITHMIC_RATIO = 100
_SPLIT_COLOURS = {
    "train": BLUE,
    "validation": ORANGE,
    "out of fold": ORANGE,
    "a linear model": "#3a9a5c",
    "a constant": GREY,
}


class Trace(NamedTuple):
    name: str  # in the legend, unless it is empty
    x: Array
    y: Array  # of a band, its lower and its upper edge as two rows
    kind: Literal["line", "dots", "band", "guide"] = "line"
    colour: str = ""  # by default one of its own


@dataclass(frozen=True)
class Axis:
    label: str = ""
    may_be_logarithmic: bool = False
    is_whole: bool = False  # then it has ticks only at whole numbers
    fits_tightly: bool = False  # rather than reach round numbers
    spell: Callable[[float], str] = "{:,.6g}".format


class _Scale:
    """From an axis' values to a place in the drawing."""

    def __init__(self, axis: Axis, values: Array, start: float, end: float) -> None:
        low, high = float(values.min()), float(values.max())
        self.is_logarithmic = axis.may_be_logarithmic and 0 < low <= high / _LOGARITHMIC_RATIO
        low, high = self._height(low), self._height(high)
        ticks = _ticks(low, high, axis.is_whole or self.is_logarithmic)
        self._low, self._high = (low, high) if axis.fits_tightly and low < high else (ticks[0], ticks[-1])
        self.ticks = [10**x if self.is_logarithmic else x for x in ticks if self._low <= x <= self._high]
        self._start, self._end = start, end

    def _height(self, value: float) -> float:
        return math.log10(value) if self.is_logarithmic else value

    def __call__(self, value: float) -> float:
        return self._start + (self._height(value) - self._low) / (self._high - self._low) * (self._end - self._start)


def by_step(
    title: str, curves: Mapping[str, Curve], marked_step: int | None, may_be_logarithmic: bool = False
) -> Markup:
    """Curves, with a dashed line at one step."""
    points = {name: _averaged(np.array(curve, np.float64)) for name, curve in curves.items() if curve}
    traces = [Trace(name, each[:, 0], each[:, 1], colour=_SPLIT_COLOURS.get(name, "")) for name, each in points.items()]
    steps = Axis("step", is_whole=True, fits_tightly=True, spell="{:,.0f}".format)
    return chart(title, traces, steps, Axis(may_be_logarithmic=may_be_logarithmic), marked_step, from_zero=True)


def chart(
    title: str, traces: Sequence[Trace], across: Axis, up: Axis, marked: float | None = None, from_zero: bool = False
) -> Markup:
    """`marked` is a place across for a dashed line. Points that are not finite are left out."""
    traces = [trace for trace in map(_drawable, traces) if len(trace.x)]
    if not traces:
        return Markup("")
    xs = np.concatenate([[0.0] if from_zero else [], *(trace.x for trace in traces)])
    x = _Scale(across, xs, _LEFT, _WIDTH - _RIGHT)
    y = _Scale(up, np.concatenate([trace.y.ravel() for trace in traces]), _HEIGHT - _BOTTOM, _TOP)
    shapes = [*_frame(x, y, across, up)]
    if marked is not None:
        shapes.append(tag("line", x1=x(marked), x2=x(marked), y1=_TOP, y2=_HEIGHT - _BOTTOM, class_="best"))
    styles = [f"color: {colour}" for colour in _colours(traces)]
    for trace, style in zip(traces, styles):
        shapes.append(tag("g", *_marks(trace, x, y, across), style=style, class_=trace.kind))
    legend = [tag("span", trace.name, style=style) for trace, style in zip(traces, styles) if trace.name]
    drawing = tag(
        "svg", *shapes, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=f"{title} by {across.label}"
    )
    caption = f"{title} (log scale)" if y.is_logarithmic else title
    return tag("figure", tag("figcaption", caption), drawing, tag("div", *legend, class_="legend"), class_="chart")


def _frame(x: _Scale, y: _Scale, across: Axis, up: Axis) -> Iterator[Markup]:
    for tick in y.ticks:
        yield tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y(tick), y2=y(tick), class_="grid")
        yield tag("text", up.spell(tick), x=_LEFT - 6, y=y(tick) + 4, text_anchor="end")
    for tick in x.ticks:
        yield tag("text", across.spell(tick), x=x(tick), y=_HEIGHT - _BOTTOM + 17, text_anchor="middle")
    yield tag("text", across.label, x=(_LEFT + _WIDTH - _RIGHT) / 2, y=_HEIGHT - 6, text_anchor="middle")
    middle = (_TOP + _HEIGHT - _BOTTOM) / 2
    yield tag("text", up.label, transform=f"translate(10 {middle}) rotate(-90)", text_anchor="middle")


def _marks(trace: Trace, x: _Scale, y: _Scale, across: Axis) -> Iterator[Markup]:
    xs, ys = trace.x, trace.y
    if trace.kind == "band":
        xs, ys = np.append(xs, xs[::-1]), np.append(ys[0], ys[1][::-1])
    points = list(zip(xs.tolist(), ys.tolist()))
    if trace.kind != "dots":
        outline = " ".join(f"{x(a):.1f},{y(b):.1f}" for a, b in points)
        yield tag("polygon" if trace.kind == "band" else "polyline", tag("title", trace.name), points=outline)
    if trace.kind == "dots" or (trace.kind == "line" and len(points) <= _MOST_MARKED):
        for a, b in points:
            about = tag("title", f"{b:.5g} at {across.label} {across.spell(a)}")
            yield tag(
                "circle", about, cx=x(a), cy=y(b), r=4 if trace.kind == "dots" and len(points) <= _MOST_MARKED else 2.5
            )


def _colours(traces: Sequence[Trace]) -> list[str]:
    """Those that state none run from blue to red, so that a layer's depth or a run's rank shows."""
    hues = iter(np.linspace(215, 0, sum(not trace.colour for trace in traces)))
    return [trace.colour or f"hsl({next(hues):.0f} 70% 45%)" for trace in traces]


def _drawable(trace: Trace) -> Trace:
    x, y = np.asarray(trace.x, np.float64), np.asarray(trace.y, np.float64)
    kept = np.flatnonzero(np.isfinite(x) & np.isfinite(np.atleast_2d(y)).all(0))
    kept = kept[np.linspace(0, len(kept) - 1, min(len(kept), _MOST_POINTS)).astype(int)]
    return trace._replace(x=x[kept], y=y[..., kept])


def _averaged(points: Array) -> Array:
    if len(points) <= _MOST_POINTS:
        return points
    return np.array([run.mean(axis=0) for run in np.array_split(points, _MOST_POINTS)])


def _ticks(low: float, high: float, whole: bool) -> list[float]:
    """About five round numbers, from at most `low` to at least `high`."""
    if high - low <= 1e-9 * abs(high) or high - low < 1e-30:
        margin = abs(high) / 2 if abs(high) > 1e-30 else 1.0
        low, high = low - margin, high + margin
    unit = 10.0 ** math.floor(math.log10((high - low) / 5))
    gap = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= (high - low) / 5)
    gap = max(gap, 1.0) if whole else gap
    return [gap * index for index in range(math.floor(low / gap), math.ceil(high / gap) + 1)]
