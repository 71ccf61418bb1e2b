"""Words a description's figures as the lines of a table, for the terminal and the page."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from copac.common.data.table import find_name
from copac.reports.numbers import NOTHING, beside, counted, percent

Statistic: TypeAlias = dict[str, float | None] | None
Stratum: TypeAlias = dict[str, Any]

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
    yield Line("Rows", "", [count(stratum["rows"]) for stratum in strata])
    for name, pooled in overall["columns"].items():
        if by and find_name(by, [name]):
            continue
        found = [stratum["columns"][name] for stratum in strata]
        rows, lines = [stratum["rows"] for stratum in strata], dict[str, list[Cell]]()
        if pooled["type"] != "text":
            spread = value(pooled["sd"]) or value(pooled["mean"]) or 1
            write = partial(written, spread=spread, dates=pooled["type"] == "date")
            for what, (keys, form) in LINES.items():
                if any(figures[keys[0]] for figures in found) or not lines:
                    lines[what] = [numbers(figures, keys, form, write) for figures in found]
        categories = [
            (word, [*map(count, (figures["categories"][word] for figures in found), rows)])
            for word, total in pooled.get("categories", {}).items()
            if word != "(other)" or is_there(total)
        ]
        empty = [("(empty)", [*map(count, (figures["empty"] for figures in found), rows)])]
        parts = [*lines.items(), *categories, *empty * is_there(pooled["empty"])]
        yield from (Line("" if i else name, *part) for i, part in enumerate(parts))


def value(statistic: Statistic) -> float | None:
    return statistic["value"] if statistic else None


def is_there(total: Statistic) -> bool:
    """Whether a count may be above zero: it is withheld, or well clear of its noise."""
    return total is None or (total["value"] or 0) > 1.5 * (total["margin"] or 0)


def count(statistic: Statistic, rows: Statistic = None) -> Cell:
    if statistic is None:
        return Cell(NOTHING)
    if (found := statistic["value"]) is None:
        return Cell(f"≤ {statistic['at_most']:,.0f}")
    share = f" ({percent(min(found / total, 1))})" if found and (total := value(rows)) else ""
    return Cell(f"{found:,.0f}{share}", f"±{m:,.0f}" if (m := statistic["margin"]) else "")


def numbers(
    figures: dict[str, Any], keys: Sequence[str], form: str, write: Callable[[float, str], str]
) -> Cell:
    found = [figures[key] for key in keys]
    if not found[0]:
        return Cell(NOTHING)
    texts = [write(figures[k]["value"], k) if figures[k] else NOTHING for k in keys]
    if found[0]["margin"] is None:
        return Cell(form.format(*texts))
    margins = [f"±{write(s['margin'], 'margin')}" if s else NOTHING for s in found]
    return Cell(form.format(*texts), form.format(*margins))


def written(number: float, what: str, spread: float, dates: bool) -> str:
    """Writes a statistic of a column, or a margin, which is rounded up."""
    if not dates:
        return beside(number, spread, round_up=what == "margin")
    if what in ("sd", "margin"):
        return counted(math.ceil(number) if what == "margin" else round(number), "day")
    return str(date(1970, 1, 1) + timedelta(min(max(number, -719_000), 2_900_000)))
