"""Lays out line charts. `parts.html` draws them as SVG, so the page needs no script."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Point = tuple[float, float]
LEFT, RIGHT, TOP, BOTTOM = 48, 344, 10, 170
_MOST_TICKS = 6


@dataclass(frozen=True)
class Chart:
    """Positions are in the picture's own units."""

    title: str
    x_title: str
    lines: dict[str, list[Point]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    diagonal: bool = False


def chart(
    title: str,
    x_title: str,
    series: Mapping[str, Sequence[tuple[float, float | None]]],
    *,
    names: Mapping[float, str] | None = None,
    diagonal: bool = False,
    zero: bool = False,
) -> Chart | None:
    """None if there is nothing to draw. `names` labels the x values; `diagonal` adds y = x."""
    drawn = {
        name: known
        for name, points in series.items()
        if (known := [(x, y) for x, y in points if y is not None and math.isfinite(y)])
    }
    if not drawn:
        return None
    xs, ys = zip(*(point for points in drawn.values() for point in points), strict=True)
    x_ticks = _ticks(xs + ys if diagonal else xs)
    y_ticks = x_ticks if diagonal else _ticks((*ys, 0) if zero else ys)
    x_span, x_labels = (x_ticks[0], x_ticks[-1]), {tick: _short(tick) for tick in x_ticks}
    if names:
        x_span = min(names) - 0.5, max(names) + 0.5
        x_labels = dict(list(names.items())[:: math.ceil(len(names) / _MOST_TICKS)])

    def across(x: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (x - x_span[0]) / (x_span[1] - x_span[0]), 1)

    def up(y: float) -> float:
        return round(BOTTOM + (TOP - BOTTOM) * (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]), 1)

    return Chart(
        title,
        x_title,
        {name: [(across(x), up(y)) for x, y in points] for name, points in drawn.items()},
        [(across(x), label) for x, label in x_labels.items()],
        [(up(y), _short(y)) for y in y_ticks],
        diagonal,
    )


def _ticks(values: Sequence[float]) -> list[float]:
    """Round numbers, evenly spaced, that enclose the values."""
    low, high = min(values), max(values)
    if high - low <= 1e-4 * abs(high):
        margin = abs(high) / 50 or 1
        low, high = low - margin, high + margin
    rough = (high - low) / (_MOST_TICKS - 1)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * size for size in (1, 2, 5, 10, 20) if power * size >= rough)
    return [step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _short(value: float) -> str:
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{letter}"
    return f"{value:.5g}"
