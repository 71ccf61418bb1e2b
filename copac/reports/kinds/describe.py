"""How a description is shown."""

from collections.abc import Iterable, Iterator
from typing import Any

from copac.common import pb
from copac.common.data.cells import find_name
from copac.common.phrases import category, counted
from copac.common.protocol.convert import plain
from copac.common.settings.survival import parse_horizons, written_time
from copac.reports.baseline import LINES, Cell, Line, Stratum, count, table_lines, value
from copac.reports.data import Report, event
from copac.reports.kinds import PRESENTATIONS, Presentation
from copac.reports.numbers import NOTHING, figure, p_value, percent, written
from copac.reports.page.study_charts import survival_chart
from copac.reports.predictions import spreadsheet
from copac.reports.standardised import largest_difference
from copac.reports.terminal import print_table, say

OF_NUMBERS = ("mean", "sd", "lower_quartile", "median", "upper_quartile")
STATISTIC = ("value", "margin", "at_most")
# With more sites than these, their figures are only in the files.
PRINTED_SITES = 6
DRAWN_SITES = 60
NO_RISK = f"A dash ({NOTHING}) means that too few rows were followed for so long, or had the event."


class Description(Presentation):
    template = "describe.html"

    def data(self, report: pb.Report) -> dict[str, Any]:
        found = report.description
        curves = {
            "overall": [*map(plain, found.overall.survival)],
            "groups": {group.name: [*map(plain, group.survival)] for group in found.groups},
            "log_rank": plain(found.log_rank) if found.HasField("log_rank") else None,
        }
        overall = stratum_data(found.overall)
        groups = {group.name: stratum_data(group) for group in found.groups}
        return {
            "label": found.event.column or None,
            "positive": found.event.positive or None,
            "min_group": found.min_group or None,
            "baseline": {
                "overall": overall,
                "groups": groups,
                "smd": differences(overall, [*groups.values()], report.settings.by),
                "sites": {site.name: stratum_data(site) for site in found.sites},
            },
            "survival": curves if found.HasField("event") else None,
            "horizons": [
                risks_by(time, curves) for time in parse_horizons(report.settings.horizon)
            ],
        }

    def show(self, report: Report) -> None:
        for names, lines in tables(report, PRINTED_SITES, titled(report, "baseline")).values():
            print_table(["", *names], (row for line in lines for row in printed(line)))
            print()
        if named := curves(report):
            say(f"Share without the event ({event(report)}), by Kaplan–Meier, with 95% intervals:")
            print_by_time(report, survival_lines(named))
            say("Rows still at risk after each time:")
            print_by_time(report, survival_lines(named, at_risk=True))
            if report["horizons"]:
                say(f"Risk of the event by each horizon, with 95% intervals. {NO_RISK}")
                print_by_time(report, horizon_lines(report))
            if test := log_rank(report):
                say(test)
                print()
        say(" ".join(legend(report)))
        if len(report["baseline"]["sites"]) > PRINTED_SITES:
            say("Each site's figures are in the full report.")

    def view(self, report: Report) -> dict[str, Any]:
        baseline, named = report["baseline"], curves(report)
        return {
            "tables": tables(report, DRAWN_SITES, [*baseline["groups"].items()]),
            "rows": int(value(baseline["overall"]["rows"]) or 0),
            "legend": legend(report),
            "event": named and event(report),
            "curves": named,
            "chart": named and survival_chart(named[1:] or named),
            "survival_lines": [*survival_lines(named)],
            "at_risk": [*survival_lines(named, at_risk=True)],
            "horizon_lines": [*horizon_lines(report)],
            "no_risk": NO_RISK,
            "log_rank": log_rank(report),
        }

    def files(self, report: Report) -> dict[str, str]:
        header = "scope", "name", "column", "statistic", "category", *STATISTIC
        files = {"baseline.csv": spreadsheet([header, *baseline_records(report)])}
        if report["survival"]:
            keys, counts = ("time", "survival", "low", "high", "margin"), ("at_risk", "events")
            records = (
                [*scope, *(p[key] for key in keys), *(value(p[key]) for key in counts)]
                for *scope, points in scoped(report["survival"])
                for p in points
            )
            files["survival.csv"] = spreadsheet([("scope", "name", *keys, *counts), *records])
        return files


PRESENTATIONS["describe"] = Description()


def stratum_data(stratum: pb.Description.Stratum) -> Stratum:
    columns = {}
    for figures in map(plain, stratum.columns):
        own = {key: figures[key] for key in (*OF_NUMBERS, "reason")}
        own["caps"] = figures["caps"] or None
        if figures["categories"]:
            own = {"categories": {each["name"]: each["count"] for each in figures["categories"]}}
        columns[figures["name"]] = {"type": figures["type"], "empty": figures["empty"], **own}
    return {"rows": plain(stratum.rows), "columns": columns}


def risks_by(time: float, curves: dict[str, Any]) -> dict[str, Any]:
    """Returns the share with the event by a horizon, in all rows and in each group."""

    def risk(points: list[dict[str, Any]]) -> dict[str, float] | None:
        for p in points:
            if p["time"] == time:
                return {"value": 1 - p["survival"], "low": 1 - p["high"], "high": 1 - p["low"]}
        return None

    groups = {name: risk(points) for name, points in curves["groups"].items()}
    return {"time": time, "observed": risk(curves["overall"]), "groups": groups}


def differences(overall: Stratum, groups: list[Stratum], by: str) -> dict[str, float | None]:
    """Returns each column's standardised difference between the groups, if there are several."""
    if len(groups) < 2:
        return {}
    columns = [name for name in overall["columns"] if not find_name(by, [name])]
    return {name: largest_difference(groups, name) for name in columns}


def scoped(parts: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    yield "overall", "", parts["overall"]
    for scope in ("group", "site"):
        yield from ((scope, name, part) for name, part in parts.get(f"{scope}s", {}).items())


def baseline_records(report: Report) -> Iterator[list[Any]]:
    for *scope, stratum in scoped(report["baseline"]):
        found = [("", "rows", "", stratum["rows"])]
        for name, figures in stratum["columns"].items():
            found += [
                (name, key, "", figures[key]) for key in (*OF_NUMBERS, "empty") if key in figures
            ]
            found += [(name, "count", w, n) for w, n in figures.get("categories", {}).items()]
        for *keys, statistic in found:
            yield [*scope, *keys, *(statistic and statistic[key] for key in STATISTIC)]
    for name, smd in report["baseline"]["smd"].items():
        yield ["overall", "", name, "smd", "", smd, None, None]


def titled(report: Report, part: str) -> list[tuple[str, Any]]:
    """Returns the groups of the baseline or of the curves, each named with its column."""
    by = report["settings"]["by"]
    return [(category(by, name), found) for name, found in report[part]["groups"].items()]


def tables(
    report: Report, most_sites: int, groups: list[tuple[str, Stratum]]
) -> dict[str, tuple[list[str], list[Line]]]:
    """Returns the headings and the lines of the baseline table, and of the one by site."""
    overall, sites = report["baseline"]["overall"], report["baseline"]["sites"]
    found = {"baseline": baseline_table(report, groups)}
    if 1 < len(sites) <= most_sites:
        found["by_site"] = [*sites], [*table_lines([*sites.values()], overall)]
    return found


def baseline_table(
    report: Report, groups: list[tuple[str, Stratum]]
) -> tuple[list[str], list[Line]]:
    """Returns its headings and lines. Each column's first line ends with its SMD, if it has one."""
    overall, smd = report["baseline"]["overall"], report["baseline"]["smd"]
    names, strata = zip(("All", overall), *groups, strict=True)
    lines = [*table_lines(strata, overall, report["settings"]["by"])]
    if not smd:
        return [*names], lines
    for line in lines:
        text = ""
        if line.column and line.what:
            text = NOTHING if smd[line.column] is None else written(smd[line.column], -3)
        line.cells.append(Cell(text))
    return [*names, "SMD"], lines


def printed(line: Line) -> Iterator[list[str]]:
    """Yields a line's rows: its column's name, its figures, and any margins too long to join."""
    if line.column and line.what:
        yield [line.column, *[""] * len(line.cells)]
    title = f"  {line.what}" if line.what else line.column
    if line.what in LINES and any(cell.margin for cell in line.cells):
        yield [title, *(cell.text for cell in line.cells)]
        yield ["", *(cell.margin for cell in line.cells)]
    else:
        yield [title, *(f"{cell.text} {cell.margin}".strip() for cell in line.cells)]


def curves(report: Report) -> list[tuple[str, list[dict[str, Any]]]]:
    """Returns the curves that have any point, that of all rows first."""
    if not (report["survival"] and report["survival"]["overall"]):
        return []
    named = [("All", report["survival"]["overall"]), *titled(report, "survival")]
    return [(name, points) for name, points in named if points]


def survival_lines(
    named: list[tuple[str, list[dict[str, Any]]]], at_risk: bool = False
) -> Iterator[tuple[str, list[Cell]]]:
    """Yields each time that some curve has a point at, with a cell for every curve."""

    def cell(point: dict[str, Any] | None) -> Cell:
        if point is None:
            return Cell(NOTHING)
        if at_risk:
            return count(point["at_risk"])
        if point["time"] == 0 and point["survival"] == 1:
            return Cell(percent(1))
        return share_cell(point["survival"], point["low"], point["high"])

    by_time = [{point["time"]: point for point in points} for _, points in named]
    for time in sorted(set().union(*by_time)):
        yield figure(time), [cell(points.get(time)) for points in by_time]


def share_cell(value: float, low: float, high: float) -> Cell:
    return Cell(percent(value), f"({percent(low)} to {percent(high)})")


def horizon_lines(report: Report) -> Iterator[tuple[str, list[Cell]]]:
    """Yields each horizon, with a cell for every one of `curves`."""
    for horizon in report.get("horizons", ()):
        groups = [
            risk for name, risk in horizon["groups"].items() if report["survival"]["groups"][name]
        ]
        cells = [share_cell(**r) if r else Cell(NOTHING) for r in (horizon["observed"], *groups)]
        yield written_time(horizon["time"]), cells


def print_by_time(report: Report, lines: Iterable[tuple[str, list[Cell]]]) -> None:
    rows = ([time, *(f"{c.text} {c.margin}".strip() for c in cells)] for time, cells in lines)
    print_table([report["settings"]["time"], *(name for name, _ in curves(report))], rows)
    print()


def log_rank(report: Report) -> str:
    """Gives the test in a sentence, if there is one."""
    test = (report["survival"] or {}).get("log_rank")
    if not test:
        return ""
    p = f"p = {p_value(test['p'])}".replace("= <", "< ")
    text = (
        f"The log-rank test of the named groups gives χ² = {written(test['chi2'], -2)} on "
        f"{counted(test['df'], 'degree')} of freedom, and {p}."
    )
    if report["privacy"]["level"] != "exact":
        text += " It allows for the noise, and so finds a difference less often than an exact one."
    return text


def legend(report: Report) -> list[str]:
    level = report["privacy"]["level"]
    shares = "Percentages are of all rows, empty cells included."
    if report["baseline"]["smd"]:
        which = "the" if len(report["baseline"]["groups"]) == 2 else "the largest"
        shares += (
            f" SMD is {which} standardised mean difference between two groups, from the figures "
            "shown; that of categories is for all of them together."
        )
    if level == "exact":
        least = f"{report['min_group']} subjects (--min-group)"
        if not report["min_group"]:
            least = "--min-group subjects"
        return [
            "The figures are exact. A column with no line for empty cells has none.",
            f"A dash ({NOTHING}) is a figure that is withheld: it would describe fewer than "
            f"{least}, or give such a figure away.",
            shares,
        ]
    return [
        f"The figures carry random noise, as --privacy is {level}; --privacy exact adds none.",
        "The exact figure is within the margin (±) at least 19 times in 20, and ≤ marks a count "
        "that is too small to tell.",
        "The margins of means and SDs allow for a tail that goes on as it was seen to begin, but "
        "not for a few outliers far beyond.",
        "A column with no line for empty cells has too few to tell from the noise.",
        shares,
    ]
