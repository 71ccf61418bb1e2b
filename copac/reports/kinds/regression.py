"""How a regression is shown."""

import math
from typing import Any, NamedTuple

from copac.common import pb
from copac.common.families import family_named
from copac.common.phrases import category, counted
from copac.common.protocol.convert import plain
from copac.reports.data import Report, event
from copac.reports.kinds import PRESENTATIONS, Presentation
from copac.reports.numbers import NOTHING, coefficient, written
from copac.reports.page.study_charts import Span
from copac.reports.predictions import spreadsheet
from copac.reports.terminal import print_table, say

LARGEST_LOG = 700  # whose exponential is still a double
RATIOS = {"estimate": "ratio", "low": "ratio_low", "high": "ratio_high"}
INTERCEPT = "(intercept)"
FIELDS = ("term", "estimate", "se", "low", "high", "p", *RATIOS.values(), "reference", "reason")


class TermLine(NamedTuple):
    term: str
    reference: str | None
    value: str
    interval: str
    p: str
    marks: tuple[float, float, float] | None  # the estimate and its interval, on the link's scale


class RegressionPresentation(Presentation):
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
            "events_are": events_are(report),
            "lines": lines,
            "span": span,
        }

    def files(self, report: Report) -> dict[str, str]:
        records = ([line[key] for key in FIELDS] for line in report["coefficients"])
        return {"coefficients.csv": spreadsheet([FIELDS, *records])}


PRESENTATIONS["regression"] = RegressionPresentation()


def ratio(log: float | None) -> float | None:
    """Returns a coefficient's exponential, if there is one and it is finite."""
    if log is None or log >= LARGEST_LOG:
        return None
    return math.exp(log)


def shows_ratios(report: Report) -> bool:
    return family_named(report["family"]).link.gives_ratios


def title(report: Report) -> str:
    outcome = event(report) or report["label"]
    return f"{report['family'].capitalize()} regression of {outcome}"


def events_are(report: Report) -> str:
    """Says what the number of events counts: the rows of one class, or a label's counts."""
    return event(report) or f"the sum of {report['label']}"


def rows_used(report: Report) -> str:
    used = counted(report["rows_used"], "complete row")
    if report["events"] is not None:
        used += f" with {counted(round(report['events']), 'event')} ({events_are(report)})"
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


def table_lines(report: Report) -> list[TermLine]:
    return [table_line(found, report) for found in report["coefficients"]]


def term_title(term: str, columns: list[str]) -> str:
    """Writes a category's term, which the report has as COLUMN=WORD, to be read."""
    if term in columns:
        return term
    # A column's name may hold the sign too, so the longest that fits is the one.
    for column in sorted(columns, key=len, reverse=True):
        if term.startswith(f"{column}="):
            return category(column, term.removeprefix(f"{column}="))
    return term


def table_line(found: dict[str, Any], report: Report) -> TermLine:
    """Writes a coefficient or its ratio, with as many digits as its interval calls for."""
    term = term_title(found["term"], report["columns"])
    reference = found["reference"]
    if found["estimate"] is None:
        return TermLine(term, reference, NOTHING, "no estimate", NOTHING, None)
    keys = RATIOS.values() if shows_ratios(report) else RATIOS.keys()
    value, low, high = (math.inf if found[key] is None else found[key] for key in keys)
    value_text, low_text, high_text = coefficient(value, low, high)
    p = "<0.001" if found["p"] < 0.001 else written(found["p"], -3)
    marks = None if term == INTERCEPT else (found["estimate"], found["low"], found["high"])
    return TermLine(term, reference, value_text, f"{low_text} to {high_text}", p, marks)
