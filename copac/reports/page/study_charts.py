"""The geometry of a forest plot and of survival curves. Places are percentages."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from copac.reports.numbers import figure
from copac.reports.page.charts import Axis

FACTORS = (1.01, 1.02, 1.05, 1.1, 1.25, 2, 4, 10, 100)  # from one tick to the next
MOST_STEPS = 6


@dataclass(frozen=True)
class Span:
    """An axis with evenly spaced ticks. One of ratios holds their logarithms."""

    ticks: tuple[float, ...]
    ratios: bool

    @classmethod
    def of_ratios(cls, logs: Sequence[float]) -> "Span":
        """Covers the ratios, or as far as a millionfold either way."""
        limit = 3 * math.log(FACTORS[-1])
        logs = [min(max(value, -limit), limit) for value in logs]
        spans = [cls(multiples([0, *logs], math.log(factor)), True) for factor in FACTORS]
        for span in spans:
            if len(span.ticks) <= MOST_STEPS + 1:
                return span
        return spans[-1]

    @classmethod
    def of_differences(cls, values: Sequence[float]) -> "Span":
        return cls.of_values([0, *values])

    @classmethod
    def of_values(cls, values: Sequence[float]) -> "Span":
        step = Axis.covering([max(values) - min(values)]).ticks[1]
        return cls(multiples(values, step), False)

    def at(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(100 * min(max(share, 0), 1), 2)

    def label(self, tick: float) -> str:
        return figure(math.exp(tick) if self.ratios else tick)


def multiples(values: Sequence[float], step: float) -> tuple[float, ...]:
    """Returns the multiples of a step that cover the values."""
    first = math.floor(min(values) / step)
    last = math.ceil(max(values) / step)
    return tuple(step * i for i in range(first, max(last, first + 1) + 1))


@dataclass(frozen=True)
class SurvivalChart:
    x: Axis
    y: Axis  # of the share with an event, from the top down
    lines: list[tuple[str, str, str]]  # each curve's name, its points, and its interval's outline


def survival_chart(curves: Sequence[tuple[str, list[dict[str, Any]]]]) -> SurvivalChart:
    every = [point for _, points in curves for point in points]
    x = Axis.covering(point["time"] for point in every)
    y = Axis.covering(1 - point["low"] for point in every)

    def path(points: list[dict[str, Any]], key: str) -> str:
        return " ".join(f"{x.at(p['time'])},{y.at(1 - p[key])}" for p in points)

    lines = [
        (name, path(points, "survival"), f"{path(points, 'low')} {path(points[::-1], 'high')}")
        for name, points in curves
    ]
    return SurvivalChart(x, y, lines)
