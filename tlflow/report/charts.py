"""Line charts as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.report.markup import Markup, tag

Curve = Sequence[tuple[int, float]]

_WIDTH, _HEIGHT = 480, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 18, 10, 26
_MOST_POINTS = 1000
_MOST_DOTS = 40
_LOGARITHMIC_RATIO = 100
_SPLIT_COLOURS = {"train": "#2a78d6", "validation": "#e0661b", "out of fold": "#e0661b"}


def chart(title: str, curves: Mapping[str, Curve], marked_step: int | None, may_be_logarithmic: bool = False) -> Markup:
    """Curves by step, each in a colour of its own, with a dashed line at one step."""
    points = {name: _thinned(np.array(curve, np.float64)) for name, curve in curves.items() if curve}
    steps, values = np.concatenate(list(points.values())).T
    is_logarithmic = may_be_logarithmic and 0 < values.min() < values.max() / _LOGARITHMIC_RATIO
    scale = np.log10 if is_logarithmic else np.asarray
    y_ticks = _ticks(float(scale(values.min())), float(scale(values.max())), whole=is_logarithmic)
    last_step = max(float(steps.max()), 1.0)

    def x(step: float) -> float:
        return _LEFT + step / last_step * (_WIDTH - _LEFT - _RIGHT)

    def y(height: float) -> float:
        return _TOP + (y_ticks[-1] - height) / (y_ticks[-1] - y_ticks[0]) * (_HEIGHT - _TOP - _BOTTOM)

    shapes = []
    for tick in y_ticks:
        shapes.append(tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y(tick), y2=y(tick), class_="grid"))
        label = f"{10**tick if is_logarithmic else tick:.6g}"
        shapes.append(tag("text", label, x=_LEFT - 6, y=y(tick) + 4, text_anchor="end"))
    for tick in _ticks(0, last_step, whole=True):
        if tick <= last_step:
            shapes.append(tag("text", f"{tick:,.0f}", x=x(tick), y=_HEIGHT - 8, text_anchor="middle"))
    if marked_step is not None:
        at = x(marked_step)
        shapes.append(tag("line", x1=at, x2=at, y1=_TOP, y2=_HEIGHT - _BOTTOM, class_="best"))
    styles = _styles(list(points))
    for name, curve in points.items():
        places = [
            (x(step), y(float(scale(value))), f"{value:.5g} at step {step:,.0f}") for step, value in curve.tolist()
        ]
        line = " ".join(f"{a:.1f},{b:.1f}" for a, b, _ in places)
        marks = [tag("polyline", tag("title", name), points=line)]
        if len(places) <= _MOST_DOTS:
            marks += [tag("circle", tag("title", text), cx=a, cy=b, r=2.5) for a, b, text in places]
        shapes.append(tag("g", *marks, style=styles[name]))
    legend = tag("div", *(tag("span", name, style=styles[name]) for name in points), class_="legend")
    drawing = tag("svg", *shapes, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=f"{title} by step")
    caption = f"{title} (log scale)" if is_logarithmic else title
    return tag("figure", tag("figcaption", caption), drawing, legend)


def _styles(names: Sequence[str]) -> dict[str, str]:
    """Other curves than the splits run from blue to red, so that a layer's depth shows."""
    hues = np.linspace(250, 0, len(names))
    return {name: f"color: {_SPLIT_COLOURS.get(name, f'hsl({hue:.0f} 70% 45%)')}" for name, hue in zip(names, hues)}


def _thinned(points: Array) -> Array:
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
