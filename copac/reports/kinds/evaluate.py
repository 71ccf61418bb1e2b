"""How an evaluation is shown: as a training job is, without the learning."""

from functools import partial
from typing import Any

from copac.common import pb
from copac.common.protocol.convert import plain
from copac.reports.data import Report, event
from copac.reports.figures import TITLES, pooled_data
from copac.reports.kinds import PRESENTATIONS
from copac.reports.kinds.train import Columns, Training, measured, print_columns, wording
from copac.reports.numbers import NOTHING, counted, interval, percent
from copac.reports.survival import survival_data


class EvaluationPresentation(Training):
    noised_heading = "The model, on each site's rows."
    own_heading = "The same model, as each site measured it for itself."
    traffic_columns = ("up", "down")

    def data(self, report: pb.Report) -> dict[str, Any]:
        classes = bool(report.classes)
        parts = [
            {"name": p.subgroup, **pooled_data(p, classes), **survival_data(p, report)}
            for p in report.subgroups
        ]
        return super().data(report) | {"subgroups": parts}

    def figures_by_site(self, report: pb.Report) -> dict[str, pb.Figures]:
        if report.settings.privacy != "exact":
            return super().figures_by_site(report)
        return {site.name: site.figures for site in report.sites if len(report.sites) > 1}

    def site_data(self, site: pb.SiteReport, report: pb.Report) -> dict[str, Any]:
        return super().site_data(site, report) | {"trained_on": plain(site.outcome)["trained_on"]}

    def columns(self, report: Report) -> Columns:
        answers = {True: "yes", False: "no", None: "unknown"}
        return {
            **measured(report),
            "trained it": lambda s: "lost" if s["lost"] else answers[s["trained_on"]],
        }

    def show(self, report: Report) -> None:
        super().show(report)
        if not report["subgroups"]:
            return
        names = wording(report).subgroup_metrics
        if report["positive"] and report["classes"]:
            names = ("auc", "observed_expected")
        columns: Columns = {
            "rows": lambda part: counted(part["held_out_rows"]),
            f"with {event(report)}": lambda part: counted(part["events"]),
            **{TITLES[name]: partial(metric, name) for name in names},
            "error": lambda part: percent(part["error"]),
            "": lambda part: "withheld" if part["metrics_reason"] else NOTHING,
        }
        print()
        print_columns(
            report["settings"]["by"], {p["name"]: p for p in report["subgroups"]}, columns
        )
        print()


def metric(name: str, part: dict[str, Any]) -> str:
    return interval(part["metrics"][name])


PRESENTATIONS["evaluate"] = EvaluationPresentation()
