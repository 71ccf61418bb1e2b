"""How a training job is shown."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from copac.common import pb
from copac.common.models.file import EVALUATION, ModelFile
from copac.common.phrases import counted
from copac.common.protocol.convert import plain
from copac.reports import equation, site_metrics, summary, survival
from copac.reports.data import Report, best_of_jobs_bound, event, matrix
from copac.reports.figures import TITLES, figures_data, overall_data
from copac.reports.kinds import PRESENTATIONS, Presentation
from copac.reports.numbers import (
    NOTHING,
    at_least,
    bound,
    decimals,
    figure,
    interval,
    percent,
    size,
)
from copac.reports.page import charts
from copac.reports.page.sites import by_class, read
from copac.reports.small_counts import ROWS_USED
from copac.reports.terminal import listed_once, print_table, say

Columns = dict[str, Callable[[dict[str, Any]], str]]

MOST_EQUATION_TERMS = 200  # on the page

TRAFFIC: Columns = {
    "rows sent": lambda s: counted(s["rows_sent"]),
    "up": lambda s: size(s["bytes_up"]),
    "down": lambda s: size(s["bytes_down"]),
}


def rmse_interval(site: dict[str, Any]) -> str:
    if not site["rmse_high"]:
        return NOTHING
    return f"{figure(site['rmse_low'])} to {figure(site['rmse_high'])}"


def auc(site: dict[str, Any]) -> str:
    estimate = site["metrics"]["auc"]
    return decimals(estimate["value"]) if estimate else NOTHING


def missed(site: dict[str, Any]) -> str:
    """Returns the share of the held-out events that the site's threshold does not flag."""
    found = site["at_threshold"]
    return percent(1 - found["sensitivity"]) if found else NOTHING


@dataclass(frozen=True)
class Wording:
    """How the terminal shows the errors of one kind of label."""

    columns: Columns  # of what a site found
    guess: str  # what a model without features would always answer
    subgroup_metrics: tuple[str, ...]  # where there is no event to rank
    caveats: tuple[str, ...] = ()


FOR_CLASSES = Wording(
    columns={
        "AUC": auc,
        "error": lambda s: percent(s["error"]),
        "bound": lambda s: bound(s["error_bound"]),
        "guessing": lambda s: percent(s["baseline_error"]),
        "clean bound": lambda s: bound(s["clean_error_bound"]),
        "certified": lambda s: {True: "yes", False: "no", None: NOTHING}[s["certified"]],
        "threshold": lambda s: figure(s["threshold"]),
        "missed": missed,
        "specificity": lambda s: at_least(s["specificity_bound"]),
        "alone": lambda s: percent(s["own_error"]),
        "true error": lambda s: percent(s.get("true_error")),
    },
    guess="commonest class",
    subgroup_metrics=("log_loss", "brier"),
)
FOR_A_QUANTITY = Wording(
    columns={
        "RMSE": lambda s: figure(s["rmse"]),
        "interval": rmse_interval,
        "guessing": lambda s: figure(s["baseline_error"]),
        "alone": lambda s: figure(s["own_rmse"]),
        "margin": lambda s: figure(s["margin"]),
        "true excess": lambda s: figure(s.get("true_error")),
    },
    guess="mean",
    subgroup_metrics=("rmse", "mae"),
    caveats=("RMSE and its interval are estimates, not a certificate.",),
)


FOR_A_TIME = Wording(
    columns={
        "events": lambda s: NOTHING if s["events"] is None else counted(s["events"]),
        "Harrell's C": lambda s: interval(s["metrics"]["c_index"]),
    },
    guess="baseline",
    subgroup_metrics=("c_index",),
    caveats=(survival.CAVEAT,),
)


def wording(report: Report) -> Wording:
    """Returns the wording for a report, which has its label's classes but not its family."""
    if "time" in report:
        return FOR_A_TIME
    return FOR_CLASSES if report["classes"] else FOR_A_QUANTITY


class Training(Presentation):
    template = "report.html"
    noised_heading = "The shared model, on each site's held-out rows."
    own_heading = "Each site's own model, on its own held-out rows."
    traffic_columns: tuple[str, ...] = ("rows sent", "up", "down")

    def data(self, report: pb.Report) -> dict[str, Any]:
        return {
            **overall_data(report),
            **survival.survival_data(report.overall, report),
            "noised": any(site.outcome.noised for site in report.sites),
            "cut_short": report.cut_short,
            "progress": [plain(point) for point in report.progress],
            "distances": matrix(report.distances),
            "equation": shared_equation(report),
            "across_sites": site_metrics.across_sites_data(report, self.figures_by_site(report)),
        }

    def figures_by_site(self, report: pb.Report) -> dict[str, pb.Figures]:
        """Returns the figures on all of each site's rows, which the summary across sites is of."""
        return {site.name: site.all_rows for site in report.sites if site.HasField("all_rows")}

    def site_data(self, site: pb.SiteReport, report: pb.Report) -> dict[str, Any]:
        outcome = plain(site.outcome)
        unknown = [*ROWS_USED, "earlier_jobs"] if site.lost else []
        if outcome["min_group"] is None:
            unknown += ["held_out_rows", "grouped", "independent_rows"]
        for name in ("few_events", *EVALUATION):
            del outcome[name]
        return {
            **outcome,
            **dict.fromkeys(unknown),
            **figures_data(site.figures, bool(report.classes)),
            **survival.survival_data(site.figures, report),
            "class_errors": [plain(entry) for entry in site.figures.class_errors],
            "best_of_jobs_bound": best_of_jobs_bound(site.outcome),
            "noise": site.noise,
            "share_rows": site.share_rows or None,
            "neighbours": list(site.neighbours),
        }

    def show(self, report: Report) -> None:
        for line in (f"{summary.headline(report)}.", *summary.lead(report)):
            say(line)
        print()
        if report["noised"] and is_measured(report):
            say(f"{self.noised_heading} These figures carry noise:")
        traffic = {heading: TRAFFIC[heading] for heading in self.traffic_columns}
        print_columns("site", report["sites"], self.columns(report) | traffic)
        print()
        lines = [[TITLES[name], interval(each)] for name, each in report["metrics"].items() if each]
        if lines:
            print_table(["over all sites", "value (95% interval)"], lines)
            print()
        if any(horizon["observed"] for horizon in report.get("horizons", ())):
            print_table(*survival.horizon_table(report))
            print()
        if "time" in report:
            say(" ".join(survival.horizon_remarks(report)))
        say(meaning(report))
        if answer := summary.helped(report):
            say(f"Did working together help? {answer}")
        site_metrics.show(report)

    def show_own(self, report: Report, site_reports: Mapping[str, Report]) -> None:
        side_by_side = report | {"sites": site_reports, "noised": False}
        print()
        say(f"{self.own_heading} These figures are exact, and stay at the site:")
        print_columns("site", site_reports, self.columns(side_by_side))
        for line in summary.own_findings(side_by_side):
            say(line)
        new_reasons = {
            name: reasons(own) - reasons(report["sites"][name])
            for name, own in site_reports.items()
        }
        for line in listed_once({name: sorted(new) for name, new in new_reasons.items()}):
            say(line)
        print()

    def columns(self, report: Report) -> Columns:
        """Returns the terminal's columns for a site, but for its traffic."""
        return {
            **measured(report),
            "model": lambda s: "lost" if s["lost"] else s["chosen"] or NOTHING,
        }

    def view(self, report: Report) -> dict[str, Any]:
        sites = read(report)
        return {
            **(survival.view(report) if "time" in report else {}),
            **site_metrics.view(report),
            "sites": sites,
            "headline": summary.headline(report),
            "lead": summary.lead(report),
            "helped": summary.helped(report),
            "alone": summary.learned_alone(report),
            "titles": {name: TITLES[name] for name in report["metrics"]},
            "by_class": by_class(sites, report["classes"]),
            "curve": charts.curve(report["progress"]),
            "similarity": charts.similarity(report["distances"]),
            "equation_meaning": report.get("equation") and equation.meaning(report["equation"]),
            "most_equation_terms": MOST_EQUATION_TERMS,
        }

    def files(self, report: Report) -> dict[str, str]:
        if not report.get("equation"):
            return {}
        return {"equation.csv": equation.equation_file(report["equation"])}


PRESENTATIONS["train"] = Training()


def shared_equation(report: pb.Report) -> equation.Equation | None:
    """Returns the equation of the shared model of `--model linear`, unless that is a vote."""
    if report.settings.model != "linear" or not report.shared_model:
        return None
    return equation.equation_of(ModelFile.loads(report.shared_model))


def measured(report: Report) -> Columns:
    """Returns the terminal's columns for what a site found."""
    rows: Columns = {"rows": lambda s: counted(s["rows"]) if s["rows"] else NOTHING}
    return rows | wording(report).columns


def is_measured(report: Report) -> bool:
    """Whether some site has an error or an RMSE."""
    sites = report["sites"].values()
    return any(site["error"] is not None or site["rmse"] is not None for site in sites)


def reasons(site: dict[str, Any]) -> set[str]:
    """Returns why a site lacks some of its figures."""
    return {site[key] for key in ("reason", "metrics_reason") if site[key]}


def print_columns(title: str, lines: Mapping[str, dict[str, Any]], columns: Columns) -> None:
    """Prints a table, without the columns that would be empty."""
    shown = {
        heading: cell
        for heading, cell in columns.items()
        if any(cell(line) != NOTHING for line in lines.values())
    }
    rows = [[name, *(cell(line) for cell in shown.values())] for name, line in lines.items()]
    print_table([title, *shown], rows)


def meaning(report: Report) -> str:
    """Says what the table's columns mean."""
    sites = report["sites"].values()
    sentences = list(wording(report).caveats)
    if report["noised"] and report["skill"] != "in doubt" and is_measured(report):
        sentences.append("Bounds and intervals allow for the noise.")
    if report["positive"] and report["classes"]:
        sentences.append(f"Risks, AUC and thresholds are for the event {event(report)}.")
    if any(site["baseline_error"] is not None for site in sites):
        guess = wording(report).guess
        sentences.append(f"Guessing is the error of always answering with the site's {guess}.")
    if any(site["own_error"] is not None or site["own_rmse"] is not None for site in sites):
        sentences.append("Alone is the error of a model trained on the site's own rows only.")
    return " ".join(sentences)
