"""Made-up reports, for the corners of the page that no small job reaches."""

import numpy as np

from copac.center import launch
from copac.common import pb
from copac.common.protocol.convert import settings_to_wire
from copac.common.protocol.plan import plan_in_words
from copac.common.settings.jobs import job_settings
from copac.reports.data import report_data, site_data

TRAFFIC = {
    "rows_sent": 0,
    "rows_down": 0,
    "messages": 240,
    "bytes_up": 41_000,
    "bytes_down": 63_000,
    "bytes_repeated": 0,
    "rows_repeated": 0,
}
CLASSES = ["ill", "well"]
USED = {"rows_trained": 700, "rows_steered": 100, "rows_tested": 200}


def blank_site(**fields):
    training = pb.Report(settings=pb.Settings(kind="train"), classes=CLASSES)
    return site_data(pb.SiteReport(rows=1000), training) | TRAFFIC | USED | fields


def site(error=0.05, **fields):
    classes = [
        {"label": "ill", "rows": 50, "error": 2 * error},
        {"label": "well", "rows": 150, "error": 2 * error / 3},
    ]
    scores = {"error": error, "error_bound": error + 0.04, "own_error": 1.5 * error}
    return blank_site(
        **scores | {"chosen": "shared", "bound_rows": 200, "class_errors": classes} | fields
    )


def report(sites, *, distances=None, notes=(), **settings):
    totals = {key: sum(each[key] for each in sites.values()) for key in TRAFFIC | USED}
    steps = range(1, 101)
    terms, plan = launch.check(job_settings(**settings))
    classes = CLASSES if terms.task == "classify" else []
    queries = plan_in_words(plan, terms.privacy)
    blank = pb.Report(
        job="0123456789ab", settings=settings_to_wire(terms), queries=queries, classes=classes
    )
    return report_data(blank) | {
        "sites": sites,
        "rounds": [
            {"round": n, "steps": 100 * n, "seconds": 0.4, "passed": [], **TRAFFIC} for n in (0, 1)
        ],
        "totals": totals | {"seconds": 0.8},
        "progress": [
            {"round": 1, "step": n, "bytes": 4000 * n, "error": 0.05 + 1 / (n + 3)} for n in steps
        ],
        "columns": ["age", "pulse"],
        "notes": list(notes),
        "distances": distances,
    }


def crowd(count, groups=4):
    """Many sites, dealt in turn into groups that lie far apart."""
    random = np.random.default_rng(0)
    names = [f"site{i}" for i in range(count)]
    places = np.arange(count) % groups + random.uniform(0, 0.2, count)
    sites = {
        name: site(random.integers(4, 30) / 200, neighbours=names[i % groups :: groups])
        for i, name in enumerate(names)
    }
    matrix = np.abs(places[:, None] - places).tolist()
    return report(sites, distances={"sites": names, "matrix": matrix}, strategy="all-for-all")


def troubled():
    sites = {
        "east": site(0.03, certified=True, rows_sent=120, earlier_jobs=2),
        "north": site(0.12, certified=False, reason="its bound is above the target"),
        "noisy": site(0.14, certified=True, noise=0.1, clean_error_bound=0.0999, own_error=0.13),
        "south": blank_site(
            certified=False,
            reason="column 'patient' repeats: give --group patient or --independent-rows",
            withheld={"patient": "looks like an identifier"},
        ),
        "west": blank_site(
            lost=True, certified=False, reason="dropped from the job, as it was away"
        ),
    }
    return report(sites, epsilon=0.1, learner="adaboost", notes=["The byte budget ended the job."])
