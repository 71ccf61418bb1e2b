"""An operator's commands."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

from typer import Argument, Exit, Option

from copac.cli.options import Center, Certs, Given, Json, options_of_any_job
from copac.common.errors import InputError
from copac.common.phrases import joined

if TYPE_CHECKING:
    from copac.deploy.remote import RemoteCenter
    from copac.result import Result

JobId = Annotated[str, Argument(metavar="JOB", help="The id that `run` and `status` print.")]
ReportOut = Annotated[Path | None, Option(metavar="DIR", help="A folder for the report.")]
SiteCount = Annotated[
    int | None, Option(metavar="K", help="Wait for this many players, then take all there are.")
]
SiteNames = Annotated[
    list[str] | None,
    Option("--site", metavar="NAME", help="Take only the sites named; repeatable."),
]


@options_of_any_job
def run(
    center: Center,
    job: Given,
    sites: SiteCount = None,
    site: SiteNames = None,
    more: Annotated[list[str] | None, Argument(metavar="NAME", help="More sites.")] = None,
    detach: Annotated[bool, Option("--detach", help="Print the job's id and return.")] = False,
    out: ReportOut = None,
    certs: Certs = None,
) -> None:
    """Submit a job to a center, and follow it.

    \b
    Example:
      copac run --center 127.0.0.1:7070 --sites 4 --epsilon 0.1 --out out
      copac run --center 127.0.0.1:7070 --site north south --out out
      copac run --center 127.0.0.1:7070 --sites 4 --kind describe --by sex --out out
    """
    from copac.deploy.remote import RemoteCenter, SiteChoice
    from copac.local.job import checked_settings
    from copac.result import check_writable

    choice = SiteChoice.of(chosen_sites(sites, site, more))
    if detach and out:
        raise InputError("--detach writes no report: get it later with `copac watch JOB --out DIR`")
    if out:
        check_writable(out)
    remote = RemoteCenter(center, certs)
    job_id = remote.submit(checked_settings(job), choice)
    if detach:
        print(job_id)
    else:
        follow(remote, job_id, out)


def chosen_sites(
    count: int | None, named: list[str] | None, more: list[str] | None
) -> int | list[str]:
    """Reads `--sites K`, or `--site NAME` with any names that follow it."""
    if count is not None and not named and not more:
        return count
    if count is None and named:
        return [*named, *(more or ())]
    raise InputError("give either --sites K or --site NAME...")


def watch(center: Center, job: JobId, out: ReportOut = None, certs: Certs = None) -> None:
    """Follow a job to its end, or fetch the report of one that has ended.

    \b
    Example:
      copac watch --center 127.0.0.1:7070 4f2a9c01b7d3 --out out
    """
    from copac.deploy.remote import RemoteCenter

    follow(RemoteCenter(center, certs), job, out)


def status(center: Center, job: JobId = "", as_json: Json = False, certs: Certs = None) -> None:
    """Show a center's players and jobs, with their traffic so far.

    \b
    Example:
      copac status --center 127.0.0.1:7070 --json
    """
    import asyncio

    from copac.common.protocol.convert import plain
    from copac.deploy.client import Operator
    from copac.reports import terminal

    reply = asyncio.run(Operator(center, certs).status(job))
    if as_json:
        print(json.dumps(plain(reply), indent=1))
    else:
        terminal.print_status(reply)


def cancel(center: Center, job: JobId, certs: Certs = None) -> None:
    """Stop a job that is waiting or running.

    \b
    Example:
      copac cancel --center 127.0.0.1:7070 4f2a9c01b7d3
    """
    import asyncio

    from copac.deploy.client import Operator

    print(f"Job {job} is {asyncio.run(Operator(center, certs).cancel(job)).state}.")


def follow(center: "RemoteCenter", job: str, out: Path | None) -> None:
    """Shows a job's progress, prints its report, and exits with its status."""
    from copac.reports import terminal
    from copac.reports.data import exit_status
    from copac.reports.near_analyses import near_warnings
    from copac.reports.progress import progress

    with progress() as show:
        result = center.follow(job, show)
    report = result.report
    if report["kind"] == "study":
        if out:
            result.save(out)
        for warning in near_warnings(report):
            terminal.say(warning)
        exit_with_study(result, out)
    terminal.print_report(report)
    terminal.say(f"Sites that took part: {joined(list(report['sites']), most=50)}.")
    if report["kind"] == "train":
        print(f"Each player keeps its model in its state folder, as models/{job}.json.")
    if report["kind"] in ("train", "evaluate"):
        print(f"Each player keeps its own exact report in its state folder, as reports/{job}.html.")
    if out:
        result.save(out)
        print(f"Open {out / 'report.html'} for the full report.")
    raise Exit(exit_status(report))


def exit_with_study(study: "Result", out: Path | None) -> NoReturn:
    """Prints each analysis's report and where the files are, and exits with the study's status."""
    from copac.reports import terminal
    from copac.reports.data import exit_status
    from copac.reports.word import can_write_word

    for name, result in study.analyses.items():
        report = result.report
        terminal.say(f"Analysis {name}, at {joined(list(report['sites']), most=50)}")
        print()
        terminal.print_report(report, result.site_reports)
        if result.site_reports and out:
            print(f"Each site's own report is in {out / name / 'sites'}. Do not publish it.")
        elif report["kind"] in ("train", "evaluate"):
            kept = "model and report" if report["kind"] == "train" else "report"
            print(
                f"Each player keeps its own {kept} in its state folder, as {report['job']}.{name}."
            )
        print()

    reports = study.report["analyses"]
    failures = {name: each for name, each in reports.items() if name not in study.analyses}
    terminal.say(f"Analyses that finished: {len(study.analyses)} of {len(reports)}.")
    for name, failure in failures.items():
        terminal.say(f"- {name} failed: {failure['reason']}.")
    if out and can_write_word():
        print(f"Open {out / 'study.html'} for the study, and {out / 'tables.docx'} for its tables.")
    elif out:
        print(f"Open {out / 'study.html'} for the study.")
        print("For its tables in Word, install the extra docx, and run this again.")
    if failures:
        raise Exit(2 if all(failure["bad_input"] for failure in failures.values()) else 1)
    done = study.analyses.values()
    raise Exit(max(exit_status(each.report, each.site_reports.values()) for each in done))
