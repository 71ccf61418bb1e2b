"""How a study is shown."""

from collections.abc import Mapping
from typing import Any

from copac.common import pb
from copac.common.protocol.guarantee import guarantee_in_words
from copac.common.settings.jobs import SETTINGS
from copac.common.settings.options import changed_options, flag
from copac.reports.data import Report, report_data
from copac.reports.disclosure import privacy_terms
from copac.reports.kinds import PRESENTATIONS, Presentation
from copac.reports.manuscript import (
    ManuscriptTable,
    finished_analyses,
    manuscript_tables,
    privacy_statements,
)
from copac.reports.near_analyses import Differences, near_analyses, near_warnings
from copac.reports.page.render import templates
from copac.reports.page.wide_tables import Block, column_blocks
from copac.reports.small_counts import without_near_steps

KINDS_IN_WORDS = {
    "describe": "A description",
    "regression": "A regression",
    "train": "The training of a model",
    "evaluate": "The evaluation of a model",
}


class StudyPresentation(Presentation):
    template = "study.html"

    def data(self, report: pb.Report) -> dict[str, Any]:
        analyses = {
            stage.name: report_data(stage.report)
            if stage.HasField("report")
            else failure_data(stage.kind, stage.failure, stage.bad_input)
            for stage in report.stages
        }
        return study_data(report.settings.study.title, analyses)

    def view(self, report: Report) -> dict[str, Any]:
        finished = finished_analyses(report)
        return {
            "finished": finished,
            "kinds": KINDS_IN_WORDS,
            "date": max((each["date"] or "" for each in finished.values()), default=""),
            "together": joint_guarantee(finished),
            "options": {name: written_options(each) for name, each in finished.items()},
            "site_names": sorted({site for each in finished.values() for site in each["sites"]}),
            "near_warnings": near_warnings(report),
            "tables": manuscript_tables(report),
            "statements": privacy_statements(report),
            "blocks_of": blocks_of,
        }


PRESENTATIONS["study"] = StudyPresentation()


def study_page(study: Report) -> str:
    """Returns `study.html`, whose links lead to the analyses' folders beside it."""
    kind = PRESENTATIONS["study"]
    return templates().get_template(kind.template).render(study | kind.view(study), files_at="")


def blocks_of(table: ManuscriptTable) -> list[Block]:
    """Deals a table's columns into blocks that fit a sheet. A heading may wrap between words."""
    headings = [heading.split() for heading in table.headings[1:]]
    return column_blocks(headings, [row.cells for row in table.rows])


def written_options(report: Report) -> list[str]:
    """Returns the options of an analysis that differ from the defaults, as a command takes them."""
    changed = changed_options(report["settings"], SETTINGS[report["kind"]])
    return [
        flag(name) if value is True or name == "distances" else f"{flag(name)} {value}"
        for name, value in changed
    ]


def joint_guarantee(reports: Mapping[str, Report]) -> str:
    """States the guarantee of several analyses together, if each of them has one."""
    levels = [report["privacy"] for report in reports.values()]
    if len(levels) < 2 or not all(privacy["differential"] for privacy in levels):
        return ""
    return " ".join(guarantee_in_words([privacy_terms(report) for report in reports.values()]))


def study_data(
    title: str, analyses: Mapping[str, Report], differences: Differences | None = None
) -> Report:
    """Returns a study's report, which has each analysis's own report or else its failure."""
    is_whole = all(analysis["state"] == "done" for analysis in analyses.values())
    return {
        "kind": "study",
        "state": "done" if is_whole else "failed",
        "title": title,
        "analyses": without_near_steps(analyses),
        "near_analyses": near_analyses(analyses, differences),
    }


def failure_data(kind: str, reason: str, bad_input: bool) -> Report:
    """Returns what stands in a study's report for an analysis that did not finish."""
    return {"kind": kind, "state": "failed", "reason": reason, "bad_input": bad_input}
