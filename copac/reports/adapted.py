"""The report of `copac adapt`: a site's own report, with the given model's figures beside it."""

from copac.common import pb
from copac.reports import summary
from copac.reports.data import Report, as_only_site
from copac.reports.figures import TITLES, figures_data
from copac.reports.numbers import interval
from copac.reports.site_report import site_report_data
from copac.reports.survival import HORIZON_TITLES, survival_data
from copac.reports.terminal import listed_once, print_table, say, site_remarks

UNUSED_OPTIONS = ("learner", "model", "fit_at", "constants")  # of training


def adapted_data(report: pb.Report, before: pb.Figures) -> Report:
    """Returns what `report.json` holds. `before` is the given model on the same held-out rows."""
    given = figures_data(before, bool(report.classes)) | survival_data(before, report)
    own = site_report_data(report)
    own["settings"] |= dict.fromkeys(UNUSED_OPTIONS)
    return own | {"before": {key: given[key] for key in ("metrics", "horizons") if key in given}}


def print_adapted(own: Report) -> None:
    report = as_only_site(own)
    for line in (f"{summary.headline(report)}.", *summary.lead(report)):
        say(line)
    lines = [
        [TITLES[name], interval(own["before"]["metrics"][name]), interval(estimate)]
        for name, estimate in own["metrics"].items()
        if estimate
    ]
    for given, adapted in zip(
        own["before"].get("horizons", ()), own.get("horizons", ()), strict=True
    ):
        lines += [
            [f"{title} by {adapted['time']}", interval(given[name]), interval(adapted[name])]
            for name, title in HORIZON_TITLES.items()
            if adapted[name]
        ]
    if lines:
        print()
        print_table(["on held-out rows", "as given (95% interval)", "adapted"], lines)
        print()
    if own["chosen"] == "shared":
        say("The rows gave no reason to change the model, so it is as it was given.")
    for line in listed_once({own["site"]: list(site_remarks(own))}):
        say(line)
