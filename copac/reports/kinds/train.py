"""How a training job is shown."""

from typing import Any

from copac.common import pb
from copac.common.protocol.convert import plain
from copac.reports import terminal
from copac.reports.data import Report, best_of_jobs_bound, matrix
from copac.reports.kinds import PRESENTATIONS, Presentation
from copac.reports.page import charts
from copac.reports.page.sites import by_class, gain, read


class Training(Presentation):
    template = "report.html"

    def data(self, report: pb.Report) -> dict[str, Any]:
        return {
            "progress": [plain(point) for point in report.progress],
            "classes": list(report.classes),
            "distances": matrix(report.distances),
        }

    def site_data(self, site: pb.SiteReport) -> dict[str, Any]:
        return {
            **plain(site.outcome),
            "best_of_jobs_bound": best_of_jobs_bound(site.outcome),
            "noise": site.noise,
            "neighbours": list(site.neighbours),
        }

    def show(self, report: Report) -> None:
        terminal.print_training(report)

    def view(self, report: Report) -> dict[str, Any]:
        return {
            "sites": (sites := read(report)),
            "gain": gain(sites),
            "by_class": by_class(sites),
            "curve": charts.curve(report["progress"]),
            "similarity": charts.similarity(report["distances"]),
        }


PRESENTATIONS["train"] = Training()
