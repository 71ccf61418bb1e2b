"""Corrects the statement of a job's privacy where the job lost all of its sites but one."""

from copac.reports import disclosure
from copac.reports.data import Report


def privacy_statement(report: Report) -> list[str]:
    """Returns the sentences on privacy. Masks need two sites, so a sole survivor had none."""
    survivors = {name: site for name, site in report["sites"].items() if not site["lost"]}
    if len(survivors) != 1 or len(report["sites"]) == 1:
        return disclosure.level(report)
    (survivor,) = survivors
    level, *limits = disclosure.level(report | {"sites": survivors})
    return [level, f"Every site but {survivor} was lost, so it finished the job alone.", *limits]
