"""Words a description's figures as the lines of a table, for the terminal and the page."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from copac.common.data.cells import find_name
from copac.reports.numbers import NOTHING, beside, counted, percent

Statistic: TypeAlias = dict[str, float | None] | None
Stratum: TypeAlias = dict[str, Any]
Figures: TypeAlias = dict[str, Any]  # of one column in one stratum

# The figures of a column of numbers that share a line, and how they are set.
LINES = {
    "mean (SD)": (("mean", "sd"), "{} ({})"),
    "median [quartiles]": (("median", "lower_quartile", "upper_quartile"), "{} [{}, {}]"),
}


class Cell(NamedTuple):
    text: str
    margin: str = ""


@dataclass(frozen=True)
class Line:
    column: str  # empty after the column's first line
    what: str
    cells: list[Cell]


def table_lines(strata: Sequence[Stratum], overall: Stratum, by: str = "") -> Iterator[Line]:
    """Yields the lines that have a figure. `overall` decides their digits and which are needed."""
    rows = [stratum["rows"] for stratum in strata]
    yield Line("Rows", "", [count(own) for own in rows])
    for name, pooled in overall["columns"].items():
        if by and find_name(by, [name]):
            continue
        figures = [stratum["columns"][name] for stratum in strata]
        if pooled["type"] == "text":
            lines = category_lines(pooled, figures, rows)
        else:
            lines = number_lines(pooled, figures)
        if may_have_rows(pooled["empty"]):
            lines["(empty)"] = counts([own["empty"] for own in figures], rows)
        for i, (what, cells) in enumerate(lines.items()):
            yield Line("" if i else name, what, cells)


def category_lines(
    pooled: Figures, figures: list[Figures], rows: list[Statistic]
) -> dict[str, list[Cell]]:
    return {
        word: counts([own["categories"][word] for own in figures], rows)
        for word, total in pooled["categories"].items()
        if word != "(other)" or may_have_rows(total)
    }


def number_lines(pooled: Figures, figures: list[Figures]) -> dict[str, list[Cell]]:
    """Returns the line of means, and that of quartiles if any stratum has a median."""
    write = partial(written, spread=spread_of(pooled), dates=pooled["type"] == "date")
    lines: dict[str, list[Cell]] = {}
    for what, (keys, form) in LINES.items():
        if not lines or any(own[keys[0]] for own in figures):
            lines[what] = [numbers(own, keys, form, write) for own in figures]
    return lines


def spread_of(pooled: Figures) -> float:
    """Returns the size that a column's digits go by: its SD, or else the next best."""
    lower = value(pooled["lower_quartile"])
    upper = value(pooled["upper_quartile"])
    interquartile = None if lower is None or upper is None else upper - lower
    return value(pooled["sd"]) or interquartile or value(pooled["mean"]) or 1


def value(statistic: Statistic) -> float | None:
    return statistic["value"] if statistic else None


def may_have_rows(total: Statistic) -> bool:
    """Returns whether a count is withheld, or is given as a number above zero."""
    return total is None or bool(total["value"])


def counts(statistics: list[Statistic], rows: list[Statistic]) -> list[Cell]:
    return [count(statistic, total) for statistic, total in zip(statistics, rows, strict=True)]


def count(statistic: Statistic, rows: Statistic = None) -> Cell:
    """Writes a count, with its share of the rows if those are given."""
    if statistic is None:
        return Cell(NOTHING)
    number = statistic["value"]
    if number is None:
        return Cell(f"≤ {statistic['at_most']:,.0f}")
    text = f"{number:,.0f}"
    total = value(rows)
    if number and total:
        text += f" ({percent(min(number / total, 1))})"
    margin = statistic["margin"]
    return Cell(text, f"±{margin:,.0f}" if margin else "")


def numbers(
    figures: Figures, keys: Sequence[str], form: str, write: Callable[[float, str], str]
) -> Cell:
    """Writes the figures that share a line. One that is missing is a dash, or says why."""
    missing = figures["reason"] or NOTHING
    if not figures[keys[0]]:
        return Cell(missing)
    texts = [write(figures[key]["value"], key) if figures[key] else missing for key in keys]
    if figures[keys[0]]["margin"] is None:
        return Cell(form.format(*texts))
    margins = [
        f"±{write(figures[key]['margin'], 'margin')}" if figures[key] else NOTHING for key in keys
    ]
    return Cell(form.format(*texts), form.format(*margins))


def written(number: float, what: str, spread: float, dates: bool) -> str:
    """Writes a statistic of a column, or a margin, which is rounded up."""
    if not dates:
        return beside(number, spread, round_up=what == "margin")
    if what in ("sd", "margin"):
        return counted(math.ceil(number) if what == "margin" else round(number), "day")
    return str(date(1970, 1, 1) + timedelta(min(max(number, -719_000), 2_900_000)))
