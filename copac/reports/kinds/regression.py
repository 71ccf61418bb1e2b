"""How a regression is shown."""

import math
from typing import Any, NamedTuple

from copac.common import pb
from copac.common.families import family_named
from copac.common.phrases import counted
from copac.common.protocol.convert import plain
from copac.reports.data import Report
from copac.reports.kinds import PRESENTATIONS, Presentation
from copac.reports.numbers import NOTHING, beside
from copac.reports.page.study_charts import Span
from copac.reports.predictions import spreadsheet
from copac.reports.terminal import print_table, say

LARGEST_LOG = 700  # whose exponential is still a double
RATIOS = {"estimate": "ratio", "low": "ratio_low", "high": "ratio_high"}
INTERCEPT = "(intercept)"
FIELDS = ("term", "estimate", "se", "low", "high", "p", *RATIOS.values(), "reference", "reason")


class Line(NamedTuple):
    term: str
    reference: str | None
    value: str
    interval: str
    p: str
    marks: tuple[float, float, float] | None  # the estimate and its interval, on the link's scale


class Regression(Presentation):
    template = "regression.html"

    def data(self, report: pb.Report) -> dict[str, Any]:
        family = family_named(report.settings.family)
        found = plain(report.regression)
        for line in found["coefficients"]:
            for key, ratio_key in RATIOS.items():
                line[ratio_key] = ratio(line[key]) if family.link.gives_ratios else None
        return {"family": family.name, "measure": family.measure, **found}

    def show(self, report: Report) -> None:
        say(f"{title(report)}. {rows_used(report)}")
        print()
        rows = (
            [f"{term} (vs {reference})" if reference else term, value, interval, p]
            for term, reference, value, interval, p, _ in table_lines(report)
        )
        print_table(["term", report["measure"], "95% interval", "p"], rows)
        print()
        say(meaning(report))

    def view(self, report: Report) -> dict[str, Any]:
        lines = table_lines(report)
        ends = [end for line in lines if line.marks for end in line.marks]
        span = Span.of_ratios(ends) if shows_ratios(report) else Span.of_differences(ends)
        return {
            "title": title(report),
            "meaning": meaning(report),
            "lines": lines,
            "span": span,
        }

    def files(self, report: Report) -> dict[str, str]:
        records = ([line[key] for key in FIELDS] for line in report["coefficients"])
        return {"coefficients.csv": spreadsheet([FIELDS, *records])}


PRESENTATIONS["regression"] = Regression()


def ratio(coefficient: float | None) -> float | None:
    """Returns a coefficient's exponential, if there is one and it is finite."""
    if coefficient is None or coefficient >= LARGEST_LOG:
        return None
    return math.exp(coefficient)


def shows_ratios(report: Report) -> bool:
    return family_named(report["family"]).link.gives_ratios


def title(report: Report) -> str:
    outcome = report["label"] + (f" = {report['positive']}" if report["positive"] else "")
    return f"{report['family'].capitalize()} regression of {outcome}"


def rows_used(report: Report) -> str:
    used = counted(report["rows_used"], "complete row")
    if report["events"] is not None:
        used += f" with {counted(round(report['events']), 'event')}"
    return f"It used {used}, and left out {counted(report['rows_left_out'], 'row')}."


def meaning(report: Report) -> str:
    """Says how to read the coefficients."""
    settings = report["settings"]
    family = family_named(report["family"])
    sentences = [
        f"Each {report['measure']} is adjusted for the other terms, and is for one more unit of a "
        "number, or for a category against its reference.",
        family.baseline_sentence(settings["site_intercepts"], settings["time"]),
    ]
    if settings["exposure"]:
        sentences.append(f"Rates are per unit of {settings['exposure']}.")
    return " ".join(sentences)


def table_lines(report: Report) -> list[Line]:
    ratios = shows_ratios(report)
    return [table_line(coefficient, ratios) for coefficient in report["coefficients"]]


def table_line(found: dict[str, Any], ratios: bool) -> Line:
    """Writes a coefficient or its ratio, with as many digits as its interval calls for."""
    term, reference = found["term"], found["reference"]
    if found["estimate"] is None:
        return Line(term, reference, NOTHING, "no estimate", NOTHING, None)
    keys = RATIOS.values() if ratios else RATIOS.keys()
    value, low, high = (found[key] for key in keys)
    spread = value - low if value else 1

    def written(number: float | None) -> str:
        return "∞" if number is None else beside(number, spread)

    p = "<0.001" if found["p"] < 0.001 else f"{found['p']:.3f}"
    marks = None if term == INTERCEPT else (found["estimate"], found["low"], found["high"])
    return Line(term, reference, written(value), f"{written(low)} to {written(high)}", p, marks)
