"""A study's results as the tables of a manuscript, in words that its page and Word file share."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from copac.common.phrases import joined
from copac.reports import disclosure, site_metrics, summary
from copac.reports.across_sites import SUMMARY_HEADINGS
from copac.reports.baseline import Cell
from copac.reports.data import Report, event
from copac.reports.figures import TITLES
from copac.reports.kinds import describe, regression
from copac.reports.numbers import NOTHING, counted, decimals, percent, span
from copac.reports.terminal import listed_once

Reports: TypeAlias = Mapping[str, Report]  # by the name of each analysis
Step: TypeAlias = dict[str, Any]  # of a report's `cohort`


@dataclass(frozen=True)
class TableRow:
    title: str
    cells: list[Cell]  # all empty in a row that only heads those below it
    is_indented: bool = False


@dataclass(frozen=True)
class ManuscriptTable:
    title: str
    headings: list[str]  # the first is that of the rows' titles
    rows: list[TableRow]
    analyses: list[str]  # whose figures it has
    notes: list[str] = field(default_factory=list)


def finished_analyses(study: Report) -> dict[str, Report]:
    return {name: each for name, each in study["analyses"].items() if each["state"] == "done"}


def manuscript_tables(study: Report) -> list[ManuscriptTable]:
    """Returns the patient flow, and then the baseline tables, coefficients and performance."""
    reports = finished_analyses(study)
    tables = list(flow_tables(reports))
    for name, report in _of_kind(reports, "describe").items():
        tables += description_tables(name, report)
    for name, report in _of_kind(reports, "regression").items():
        tables += regression_tables(name, report)
    if models := _of_kind(reports, "train", "evaluate"):
        tables += performance_tables(models)
    return tables


def _of_kind(reports: Reports, *kinds: str) -> dict[str, Report]:
    return {name: report for name, report in reports.items() if report["kind"] in kinds}


def flow_tables(reports: Reports) -> Iterator[ManuscriptTable]:
    """Yields a table for each list of steps, with a column for each analysis that has them."""
    by_steps: dict[tuple[str, ...], dict[str, list[Step]]] = {}
    for name, report in reports.items():
        flow = report["cohort"] or [_all_rows(report)]
        by_steps.setdefault(tuple(step["step"] for step in flow), {})[name] = flow
    for titles, flows in by_steps.items():
        rows = [TableRow("Sites", [_count(len(reports[name]["sites"])) for name in flows])]
        for place, title in enumerate(titles):
            cells = [_rows_left(flow[place]) for flow in flows.values()]
            rows.append(TableRow(" ".join(title.split()) if place else title.capitalize(), cells))
        steps = [step for flow in flows.values() for step in flow]
        notes = ["Each step's line gives the rows that were left after it."]
        if any("margin" in step for step in steps):
            notes.append("A count with ± carries random noise, and that is its 95% margin.")
        if any(step["rows"] is None for step in steps):
            notes.append(f"A dash ({NOTHING}) is a count that would give a small group away.")
        yield ManuscriptTable("Patient flow", ["Step", *flows], rows, list(flows), notes)


def _rows_left(step: Step) -> Cell:
    return Cell(_count(step["rows"]).text, f"±{step['margin']:,}" if "margin" in step else "")


def _all_rows(report: Report) -> Step:
    rows = sum(site["rows"] + site["unlabelled_rows"] for site in report["sites"].values())
    return {"step": "all rows", "rows": rows}


def _count(rows: float | None) -> Cell:
    return Cell(NOTHING if rows is None else counted(round(rows)))


def description_tables(name: str, report: Report) -> Iterator[ManuscriptTable]:
    by = report["settings"]["by"]
    headings, lines = describe.baseline_table(report, [*report["baseline"]["groups"].items()])
    rows = []
    for line in lines:
        if line.column and line.what:
            rows.append(TableRow(line.column, [Cell("")] * len(headings)))
        rows.append(TableRow(line.what or line.column, line.cells, is_indented=bool(line.what)))
    title = f"Baseline characteristics, by {by}" if by else "Baseline characteristics"
    notes = [*describe.legend(report), *report["notes"]]
    yield ManuscriptTable(title, ["Characteristic", *headings], rows, [name], notes)

    if curves := describe.curves(report):
        yield ManuscriptTable(
            f"Share without the event ({event(report)})",
            [report["settings"]["time"], *(group for group, _ in curves)],
            [TableRow(time, cells) for time, cells in describe.survival_lines(curves)],
            [name],
            [
                "These are Kaplan–Meier estimates, with 95% intervals.",
                *filter(None, [describe.log_rank(report)]),
            ],
        )
        yield ManuscriptTable(
            "Rows still at risk after each time",
            [report["settings"]["time"], *(group for group, _ in curves)],
            [TableRow(*line) for line in describe.survival_lines(curves, at_risk=True)],
            [name],
            [],
        )


def regression_tables(name: str, report: Report) -> Iterator[ManuscriptTable]:
    rows = [
        TableRow(
            f"{line.term} (vs {line.reference})" if line.reference else line.term,
            [Cell(line.value), Cell(line.interval), Cell(line.p)],
        )
        for line in regression.table_lines(report)
    ]
    headings = ["Term", report["measure"].capitalize(), "95% interval", "p"]
    notes = [regression.rows_used(report), regression.meaning(report), *report["notes"]]
    yield ManuscriptTable(regression.title(report), headings, rows, [name], notes)

    if tests := regression.joint_test_lines(report):
        yield ManuscriptTable(
            "Joint tests",
            ["Term", "χ²", "df", "p"],
            [TableRow(term, [*map(Cell, figures)]) for term, *figures in tests],
            [name],
            ["Each is Wald's test that all coefficients of a term are zero."],
        )


def performance_tables(reports: Reports) -> Iterator[ManuscriptTable]:
    """Yields one table of all models, and for each its summary across sites and its subgroups."""
    notes = [
        "Intervals are 95%. A training analysis is measured on its sites' held-out rows, and an "
        "evaluation on all rows of its sites."
    ]
    for name, report in reports.items():
        notes += _performance_notes(name, report)
    outcomes = [Cell(event(report) or report["label"] or NOTHING) for report in reports.values()]
    rows = [TableRow("Outcome", outcomes), *_metric_rows(list(reports.values()))]
    yield ManuscriptTable("Performance", ["Measure", *reports], rows, list(reports), notes)

    for name, report in reports.items():
        if plots := site_metrics.plots(report):
            yield ManuscriptTable(
                site_metrics.heading(report),
                ["Measure", *(text[0].upper() + text[1:] for text in SUMMARY_HEADINGS)],
                [TableRow(plot.title, [*map(Cell, plot.cells)]) for plot in plots],
                [name],
                [site_metrics.meaning(report)],
            )
        if parts := report.get("subgroups"):
            yield ManuscriptTable(
                f"Performance, by {report['settings']['by']}",
                ["Measure", *(part["name"] for part in parts)],
                list(_metric_rows(parts)),
                [name],
                ["Intervals are 95%."],
            )


def _metric_rows(parts: list[Report]) -> Iterator[TableRow]:
    """Yields the rows that have a figure for some model or subgroup."""
    columns = {
        "Rows tested": [_count(part["held_out_rows"]) for part in parts],
        "Events": [_count(part["events"]) for part in parts],
    }
    for metric in dict.fromkeys(metric for part in parts for metric in part["metrics"]):
        estimates = [part["metrics"].get(metric) for part in parts]
        columns[TITLES[metric]] = [
            Cell(decimals(each["value"]), f"({span(each)})") if each else Cell(NOTHING)
            for each in estimates
        ]
    columns["Error"] = [Cell(percent(part["error"])) for part in parts]
    for title, cells in columns.items():
        if any(cell.text != NOTHING for cell in cells):
            yield TableRow(title, cells)


def _performance_notes(name: str, report: Report) -> Iterator[str]:
    noise = ", with random noise" if report["noised"] else ""
    yield f"Analysis {name} ran at {joined(list(report['sites']))}{noise}."
    yield f"{summary.headline(report)}."
    reasons = {site: [own["reason"]] for site, own in report["sites"].items() if own["reason"]}
    yield from (line.removeprefix("- ") for line in listed_once(reasons))


def privacy_statements(study: Report) -> dict[str, list[str]]:
    """Returns each statement of what left the sites, with the analyses that it is true of."""
    analyses: dict[str, list[str]] = {}
    for name, report in finished_analyses(study).items():
        analyses.setdefault(" ".join(disclosure.statement(report)), []).append(name)
    return analyses
