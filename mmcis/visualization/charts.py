"""The geometry of a report's line charts. The template draws them as SVG, so that their text stays text."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

WIDTH, HEIGHT = 520, 250
LEFT, RIGHT, TOP, BOTTOM = 36, 504, 12, 212


class Series(NamedTuple):
    name: str
    color: tuple[int, int, int]
    values: Sequence[float | None]  # a fraction per step
    dashed: bool = False


def build_line_chart(title: str, steps: Sequence[int], series: Sequence[Series]) -> dict[str, Any]:
    """Return the coordinates of ticks and points. The y axis is in percent, from 0 to just above the data."""
    max_value = 100 * max((value for line in series for value in line.values if value), default=0)
    tick_size = next((size for size in (1, 2, 5, 10) if 5 * size >= max_value), 20)
    axis_max = tick_size * max(1, math.ceil(max_value / tick_size))
    xs = [round(LEFT + (RIGHT - LEFT) * (i + 0.5) / len(steps), 1) for i in range(len(steps))]

    def compute_y(percent: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * percent / axis_max, 1)

    def compute_points(line: Series) -> list[tuple[float, float, float]]:
        pairs = zip(xs, line.values, strict=True)
        return [(x, compute_y(100 * value), value) for x, value in pairs if value is not None]

    return {
        'title': title,
        'frame': {'width': WIDTH, 'height': HEIGHT, 'left': LEFT, 'right': RIGHT, 'bottom': BOTTOM},
        'x_ticks': list(zip(xs, steps, strict=True))[:: math.ceil(len(steps) / 21)],
        'y_ticks': [(compute_y(value), value) for value in range(0, axis_max + 1, tick_size)],
        'lines': [(line, points) for line in series if (points := compute_points(line))],
    }
