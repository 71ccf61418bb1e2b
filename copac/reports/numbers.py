"""Formats numbers for the terminal and the page.

Each function only chooses the last digit to show. `written` rounds to it, and sets the notation.
"""

import math
from collections.abc import Callable, Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Decimal
from typing import Any

from copac.common import phrases

NOTHING = "–"
MOST_DIGITS = 12  # significant ones; a double's later digits are often rounding error
PLAIN_POWERS = range(-5, 12)  # of ten; a number of another size is written as 1.2e-7


def written(value: float, last: int, rounding: str = ROUND_HALF_EVEN) -> str:
    """Writes a number, rounded to the digit that counts 10 to the power `last`."""
    if not math.isfinite(value):
        return NOTHING if math.isnan(value) else str(value).replace("inf", "∞")
    if value:
        last = max(last, _power(value, digit=MOST_DIGITS))
    rounded = _decimal(value).quantize(Decimal(1).scaleb(last), rounding)
    if rounded == 0:
        return f"{abs(rounded):f}" if last in PLAIN_POWERS else "0"
    return f"{rounded:,f}" if rounded.adjusted() in PLAIN_POWERS else f"{rounded:e}"


def _decimal(value: float) -> Decimal:
    return Decimal(f"{value:.{MOST_DIGITS}g}")


def _power(value: float, digit: int = 1) -> int:
    """Returns the power of ten that a number's first, or a later, significant digit counts."""
    return _decimal(value).adjusted() - digit + 1


def _without_trailing_zeros(value: float) -> str:
    exponent = _decimal(value).normalize().as_tuple().exponent
    return written(value, exponent if isinstance(exponent, int) else 0)


def percent(share: float | None, rounding: str = ROUND_HALF_EVEN) -> str:
    """Formats a percentage with one decimal, or as many as two significant digits need."""
    if share is None:
        return NOTHING
    if share == 0:
        return "0%"
    value = 100 * share
    return f"{written(value, min(-1, _power(value, digit=2)), rounding)}%"


def bound(share: float | None) -> str:
    """Formats a percentage rounded up, so the page never promises more than the certificate."""
    return percent(share, ROUND_CEILING)


def at_least(share: float | None) -> str:
    """Formats a lower bound, rounded down."""
    return percent(share, ROUND_FLOOR)


def exact(share: float) -> str:
    """Formats a setting or an axis tick as a percentage, without rounding."""
    return f"{_without_trailing_zeros(100 * share)}%"


def figure(value: float | None) -> str:
    """Formats a quantity to three significant digits, or to the unit if it is in the thousands."""
    if value is None:
        return NOTHING
    if _power(value) >= 3 and _power(value) in PLAIN_POWERS:
        return written(value, 0)
    return _without_trailing_zeros(float(f"{value:.3g}"))


def decimals(value: float) -> str:
    """Formats a metric: with three decimals, if those show two digits of it."""
    if abs(value) >= 10:
        return figure(value)
    if abs(value) >= 0.01:
        return written(value, -3)
    return figure(float(f"{value:.2g}"))


def span(estimate: Mapping[str, float | None]) -> str:
    low, high = estimate["low"], estimate["high"]
    return "no interval" if low is None or high is None else f"{decimals(low)} to {decimals(high)}"


def interval(estimate: Mapping[str, Any] | None) -> str:
    return f"{decimals(estimate['value'])} ({span(estimate)})" if estimate else NOTHING


def counted(count: int | None, thing: str = "") -> str:
    return NOTHING if count is None else phrases.counted(count, thing)


def beside(value: float, spread: float, round_up: bool = False) -> str:
    """Formats a column's statistic, to the second significant digit of the column's spread."""
    last = _power(spread, digit=2)
    if _power(value) > PLAIN_POWERS[-1]:
        last = min(last, _power(value, digit=2))
    else:
        last = min(last, -1 if abs(spread) < 100 else 0)
    return written(value, last, ROUND_CEILING if round_up else ROUND_HALF_EVEN)


def coefficient(value: float, low: float, high: float) -> tuple[str, str, str]:
    """Formats an estimate and the ends of its interval, which may differ by many powers of ten.

    All three stop at the second significant digit of the distance from `low` to the estimate.
    But each has at least two digits, and one that is far from the estimate has at most three.
    """
    distance = value - low

    def write(number: float) -> str:
        last = _power(distance, digit=2)
        if abs(number - value) > 2 * distance:
            last = max(last, _power(number, digit=3))
        return written(number, min(last, _power(number, digit=2)))

    return write(value), write(low), write(high)


def size(count: float) -> str:
    rounded = float(f"{count:.3g}")
    power = min(int(math.log10(max(rounded, 1))) // 3, 4)
    return f"{figure(rounded / 1000**power)} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def duration(seconds: float) -> str:
    return f"{written(seconds, -1)} s" if seconds < 120 else f"{written(seconds / 60, 0)} min"


FORMATS = (
    percent,
    bound,
    at_least,
    exact,
    figure,
    decimals,
    span,
    interval,
    size,
    duration,
    counted,
)
FILTERS: dict[str, Callable[..., str]] = {each.__name__: each for each in FORMATS}


def rows_left(step: Mapping[str, Any]) -> str:
    """Writes the count of a step of the cohort, with its margin if it is noised."""
    if step["rows"] is None:
        return "withheld"
    return f"{step['rows']:,} ± {step['margin']:,}" if "margin" in step else f"{step['rows']:,}"


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else written(p, -3)
