"""Formats numbers for the report's page."""

import math
from collections.abc import Callable, Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Decimal
from typing import Any

from copac.common import phrases

NOTHING = "–"


def percent(share: float | None, rounding: str = ROUND_HALF_EVEN) -> str:
    """Formats a percentage with one decimal, or as many as two significant digits need."""
    if share is None:
        return NOTHING
    if share == 0:
        return "0%"
    value = Decimal(f"{100 * share:.12g}")
    last_digit = Decimal(10) ** min(-1, value.adjusted() - 1)
    return f"{value.quantize(last_digit, rounding):f}%"


def bound(share: float | None) -> str:
    """Formats a percentage rounded up, so the page never promises more than the certificate."""
    return percent(share, ROUND_CEILING)


def at_least(share: float | None) -> str:
    """Formats a lower bound, rounded down."""
    return percent(share, ROUND_FLOOR)


def exact(share: float) -> str:
    """Formats a setting or an axis tick as a percentage, without rounding."""
    return f"{Decimal(f'{100 * share:.12g}'):f}%"


def figure(value: float | None) -> str:
    if value is None:
        return NOTHING
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.3g}"


def decimals(value: float) -> str:
    """Formats a metric: with three decimals, if those show two digits of it."""
    return (
        f"{value:.3f}"
        if 0.01 <= abs(value) < 10
        else figure(float(f"{value:.2g}") if abs(value) < 1 else value)
    )


def span(estimate: Mapping[str, float | None]) -> str:
    low, high = estimate["low"], estimate["high"]
    return "no interval" if low is None or high is None else f"{decimals(low)} to {decimals(high)}"


def interval(estimate: Mapping[str, Any] | None) -> str:
    return f"{decimals(estimate['value'])} ({span(estimate)})" if estimate else NOTHING


def counted(count: int | None, thing: str = "") -> str:
    return NOTHING if count is None else phrases.counted(count, thing)


def beside(value: float, spread: float, round_up: bool = False) -> str:
    """Formats a value with as many decimals as two significant digits of its spread need."""
    places = 1 - math.floor(math.log10(abs(spread) or 1))
    if places > 7 or abs(value) >= 1e12:
        return f"{value:.{min(max(places + math.floor(math.log10(abs(value) or 1)), 1), 12)}e}"
    places = max(places, int(abs(spread) < 100))
    return f"{math.ceil(value * 10**places) / 10**places if round_up else value:z,.{places}f}"


def size(count: float) -> str:
    rounded = float(f"{count:.3g}")
    power = min(int(math.log10(max(rounded, 1))) // 3, 4)
    return f"{rounded / 1000**power:g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"


FILTERS: dict[str, Callable[..., str]] = {
    f.__name__: f for f in (percent, bound, at_least, exact, figure, decimals, span, interval)
}
FILTERS |= {"size": size, "duration": duration, "counted": counted}
