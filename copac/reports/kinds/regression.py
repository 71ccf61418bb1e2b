"""How a regression is shown."""

import math
from typing import Any, NamedTuple

from copac.common import pb
from copac.common.phrases import counted
from copac.common.protocol.convert import plain
from copac.reports.data import Report
from copac.reports.kinds import PRESENTATIONS, Presentation
from copac.reports.numbers import NOTHING, beside
from copac.reports.page.study_charts import Span
from copac.reports.predictions import spreadsheet
from copac.reports.terminal import print_table, say

MEASURES = {"logistic": "odds ratio", "poisson": "rate ratio", "cox": "hazard ratio"}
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
        found, measure = plain(report.regression), MEASURES.get(report.settings.family)
        for line in found["coefficients"]:
            for key, name in RATIOS.items():
                known = measure and line[key] is not None and line[key] < 700
                line[name] = math.exp(line[key]) if known else None
        return {"family": report.settings.family, "measure": measure or "difference", **found}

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
        return {
            "title": title(report),
            "meaning": meaning(report),
            "lines": lines,
            "span": (Span.of_ratios if report["family"] in MEASURES else Span.of_differences)(ends),
        }

    def files(self, report: Report) -> dict[str, str]:
        records = ([line[key] for key in FIELDS] for line in report["coefficients"])
        return {"coefficients.csv": spreadsheet([FIELDS, *records])}


PRESENTATIONS["regression"] = Regression()


def title(report: Report) -> str:
    outcome = report["label"] + (f" = {report['positive']}" if report["positive"] else "")
    return f"{report['family'].capitalize()} regression of {outcome}"


def rows_used(report: Report) -> str:
    events = (
        "" if report["events"] is None else f" with {counted(round(report['events']), 'event')}"
    )
    used, left = (
        counted(report["rows_used"], "complete row"),
        counted(report["rows_left_out"], "row"),
    )
    return f"It used {used}{events}, and left out {left}."


def meaning(report: Report) -> str:
    settings, sentences = report["settings"], []
    sentences.append(
        f"Each {report['measure']} is adjusted for the other terms, and is for one more unit of a "
        "number, or for a category against its reference."
    )
    if report["family"] == "cox":
        sentences.append(
            f"Each site has its own baseline hazard over {settings['time']}, and ties are by "
            "Efron's method. Proportional hazards are assumed, not tested."
        )
    elif settings["site_intercepts"]:
        sentences.append("Each site has its own intercept, which stays at the site.")
    else:
        sentences.append(
            "All sites share the intercept, which is no comparison but the value where every "
            "term is zero; --site-intercepts adjusts for the site."
        )
    if settings["exposure"]:
        sentences.append(f"Rates are per unit of {settings['exposure']}.")
    return " ".join(sentences)


def table_lines(report: Report) -> list[Line]:
    lines = []
    for line in report["coefficients"]:
        term, reference, p = line["term"], line["reference"], line["p"]
        keys = RATIOS.values() if report["family"] in MEASURES else RATIOS
        value, low, high = (line[key] for key in keys)
        if line["estimate"] is None:
            lines.append(Line(term, reference, NOTHING, "no estimate", NOTHING, None))
            continue
        spread = (
            min(value - low, value if report["family"] in MEASURES else math.inf) if value else 1
        )
        value, low, high = ("∞" if x is None else beside(x, spread) for x in (value, low, high))
        marks = None if term == INTERCEPT else (line["estimate"], line["low"], line["high"])
        chance = "<0.001" if p < 0.001 else f"{p:.3f}"
        lines.append(Line(term, reference, value, f"{low} to {high}", chance, marks))
    return lines
