"""How a regression is shown."""

import math
import re
from typing import Any, NamedTuple

from copac.common import pb
from copac.common.families import family_named
from copac.common.formula import parse_formula
from copac.common.phrases import category, counted
from copac.common.protocol.convert import plain
from copac.reports import across_sites
from copac.reports.across_sites import LARGEST_LOG, written_ends
from copac.reports.data import Report, event
from copac.reports.kinds import PRESENTATIONS, Presentation
from copac.reports.numbers import NOTHING, p_value, written
from copac.reports.page.study_charts import Span
from copac.reports.predictions import spreadsheet
from copac.reports.terminal import print_table, say

RATIOS = {"estimate": "ratio", "low": "ratio_low", "high": "ratio_high"}
INTERCEPT = "(intercept)"
FIELDS = ("term", "estimate", "se", "low", "high", "p", *RATIOS.values(), "reference", "reason")
HAZARDS = "A small p suggests that the hazard ratio changes with time, and so is only an average."
BY_SITE = (
    "Each site fitted the model alone, and the mean is a random-effects one. I² is the share of "
    "the sites' spread that chance does not explain. A site has no estimate where it has too few "
    "rows or events, or where one would give a small group away."
)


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
        found["covariance"] = covariance_matrix(report.regression)
        found["splines"] = {spline["column"]: spline["knots"] for spline in found["splines"]}
        found["across_sites"] = across_sites.across_sites_data(report)
        if found.pop("few_left_out"):
            found["rows_left_out"] = None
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
        if tests := joint_test_lines(report):
            print_table(["joint test", "chi-squared", "df", "p"], tests)
            print()
        if tests := hazard_test_lines(report):
            print_table(["proportional hazards", "chi-squared", "df", "p"], tests)
            say(HAZARDS)
            print()
        if plots := by_site_plots(report):
            summaries = [[plot.title, *plot.cells] for plot in plots]
            print_table(["term", *across_sites.SUMMARY_HEADINGS], summaries)
            say(BY_SITE)
            print()
        say(f"{meaning(report)} {likelihood(report)}")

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
            "test_lines": joint_test_lines(report),
            "hazard_lines": hazard_test_lines(report),
            "hazards_meaning": HAZARDS,
            "by_site_plots": by_site_plots(report),
            "by_site_meaning": BY_SITE,
            "likelihood": likelihood(report),
        }

    def files(self, report: Report) -> dict[str, str]:
        records = ([line[key] for key in FIELDS] for line in report["coefficients"])
        return {"coefficients.csv": spreadsheet([FIELDS, *records])}


PRESENTATIONS["regression"] = RegressionPresentation()


def covariance_matrix(found: pb.Regression) -> list[list[float | None]] | None:
    """Returns a row and a column for each coefficient. Those with no estimate are null."""
    if not found.covariance:
        return None
    values = iter(found.covariance)
    estimated = [line.HasField("estimate") for line in found.coefficients]
    return [[next(values) if row and column else None for column in estimated] for row in estimated]


def ratio(log: float | None) -> float | None:
    """Returns a coefficient's exponential, if there is one and a double holds it."""
    if log is None or abs(log) >= LARGEST_LOG:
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
    left_out = report["rows_left_out"]
    rows = "the rows of a few subjects" if left_out is None else counted(left_out, "row")
    if report["rows_margin"] is not None:
        margin = f"{report['rows_margin']:,.0f}"
        return f"It used about {used}, and left out about {rows}; noise moves these by ±{margin}."
    return f"It used {used}, and left out {rows}."


def meaning(report: Report) -> str:
    """Says how to read the coefficients."""
    settings = report["settings"]
    family = family_named(report["family"])
    sentences = [
        f"Each {report['measure']} is adjusted for the other terms, and is for one more unit of a "
        "number, or for a category against its reference.",
        family.baseline_sentence(settings["site_intercepts"], settings["time"]),
    ]
    if settings["time"] and not report["proportional_hazards"]:
        sentences.append("Proportional hazards are assumed, not tested.")
    if settings["exposure"]:
        sentences.append(f"Rates are per unit of {settings['exposure']}.")
    if report["noise_share"] is not None:
        sentences.append(
            "The intervals allow for the privacy noise, which makes up at most "
            f"{report['noise_share']:.0%} of an estimate's variance."
        )
    if report["splines"]:
        sentences.append("A spline's terms compare its value at each knot with that at the first.")
    if has_interaction(report):
        sentences.append(
            "An interaction's term is the change in one variable's term with the other variable. "
            "Their own terms hold where the other is zero, or at its reference."
        )
    return " ".join(sentences)


def has_interaction(report: Report) -> bool:
    formula = report["settings"]["formula"]
    return bool(formula) and any(len(effect) > 1 for effect in parse_formula(formula).effects)


def likelihood(report: Report) -> str:
    """Gives the log-likelihood in a sentence, if the fit has one."""
    if report["log_likelihood"] is None:
        return ""
    return f"The log-likelihood is {written(report['log_likelihood'], -2)}."


def joint_test_lines(report: Report) -> list[tuple[str, str, str, str]]:
    """Writes the joint tests, unless each is of one term and so only repeats that term's p."""
    tests = report["tests"]
    if all(test["df"] == 1 for test in tests):
        return []
    return [(test["term"], *written_test(test)) for test in tests]


def hazard_test_lines(report: Report) -> list[tuple[str, str, str, str]]:
    tests = report["proportional_hazards"]
    return [(term_title(test["term"], report["columns"]), *written_test(test)) for test in tests]


def written_test(test: dict[str, Any]) -> tuple[str, str, str]:
    return written(test["chi2"], -2), str(test["df"]), p_value(test["p"])


def by_site_plots(report: Report) -> list[across_sites.ForestPlot]:
    data, as_ratios = report["across_sites"], shows_ratios(report)
    terms = next(iter(data["sites"].values())) if data else ()
    return [
        across_sites.term_plot(data, term, term_title(term, report["columns"]), as_ratios)
        for term in terms
    ]


def table_lines(report: Report) -> list[TermLine]:
    return [table_line(found, report) for found in report["coefficients"]]


def term_title(term: str, columns: list[str]) -> str:
    """Writes a term to be read. The report has COLUMN=WORD, and a colon in an interaction."""
    if term in columns:
        return term
    # A column's name may hold either sign too, so the longest that fits is the one.
    names = sorted([*columns, *(f"spline({column})" for column in columns)], key=len, reverse=True)
    any_name = "|".join(map(re.escape, names))
    titles = []
    for part in re.split(f":(?=(?:{any_name})(?:[=:]|$))", term):
        found = None if part in columns else re.fullmatch(f"({any_name})=(.*)", part, re.DOTALL)
        titles.append(category(*found.groups()) if found else part)
    return " × ".join(titles)


def table_line(found: dict[str, Any], report: Report) -> TermLine:
    """Writes a coefficient or its ratio, with as many digits as its interval calls for."""
    term = term_title(found["term"], report["columns"])
    reference = found["reference"]
    if found["estimate"] is None:
        return TermLine(term, reference, NOTHING, "no estimate", NOTHING, None)
    ends = found["estimate"], found["low"], found["high"]
    value_text, low_text, high_text = written_ends(ends, shows_ratios(report))
    p = p_value(found["p"])
    marks = None if term == INTERCEPT else ends
    return TermLine(term, reference, value_text, f"{low_text} to {high_text}", p, marks)
