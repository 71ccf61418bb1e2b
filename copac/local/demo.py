"""`copac demo`: runs every method on the same simulated clinics."""

from pathlib import Path
from typing import Any

from copac.api import train
from copac.common.phrases import counted
from copac.local.clinics import write_clinics
from copac.reports import terminal
from copac.reports.numbers import bound, duration, percent, size
from copac.reports.progress import progress
from copac.result import Result, writing_to

METHODS: dict[str, dict[str, Any]] = {
    "local": {"strategy": "local"},
    "relay": {},
    "pooled": {"learner": "pooled", "share_rows": "all"},
    "adaboost": {"learner": "adaboost", "share_rows": "all"},
    "smoothboost": {"learner": "smoothboost", "share_rows": "all", "steps": 30},
    "hard-rows": {"learner": "hard-rows", "share_rows": "all", "steps": 20},
    "centralized": {"strategy": "centralized", "steps": 60},
    "all-for-all": {"strategy": "all-for-all"},
    "all-for-one": {"strategy": "all-for-one"},
}


def run_demo(out: Path) -> None:
    with writing_to(out):
        clinics = write_clinics(out / "data")
    print(
        f"Wrote {len(clinics)} simulated clinics to {out / 'data'}. No patient in them is real.\n"
    )
    lines = []
    for method, options in METHODS.items():
        with progress(f"{method}: ") as show:
            result = train(clinics, "disease", out=out / method, on_status=show, **options)
        lines.append([method, *figures(result)])
    header = ["method", "mean error", "worst bound", "rows sent", "bytes", "time"]
    terminal.print_table(header, lines)
    print()
    terminal.say(
        "local is each clinic alone; relay is the default. The all-for methods fit linear models. "
        "smoothboost, hard-rows and centralized have their --steps capped, to be quick. "
        "With probability 95%, no clinic's true error is above the worst bound."
    )
    print(f"Open {out / 'relay' / 'report.html'} for the default job's report.")


def figures(result: Result) -> list[str]:
    """Returns a method's cells in the demo's table. The errors are of each clinic's own model."""
    sites = result.site_reports.values()
    totals = result.report["totals"]
    return [
        percent(sum(site["error"] for site in sites) / len(sites)),
        bound(max(site["error_bound"] for site in sites)),
        counted(totals["rows_sent"]),
        size(totals["bytes_up"] + totals["bytes_down"]),
        duration(totals["seconds"]),
    ]
