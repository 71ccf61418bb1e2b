"""An operator's commands."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from copac.cli.options import Center, Certs, Given, Json, options_of_any_job
from copac.common.phrases import joined

if TYPE_CHECKING:
    from copac.deploy.client import Operator

JobId = Annotated[str, Argument(metavar="JOB", help="The id that `run` and `status` print.")]
ReportOut = Annotated[Path | None, Option(metavar="DIR", help="A folder for the report.")]


@options_of_any_job
def run(
    center: Center,
    job: Given,
    sites: Annotated[
        int | None, Option(metavar="K", help="Wait for this many players, then take all there are.")
    ] = None,
    site: Annotated[
        list[str] | None, Option(metavar="NAME", help="Take only the sites named; repeatable.")
    ] = None,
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
    import asyncio

    from copac.api import checked_settings
    from copac.common import limits
    from copac.common.errors import InputError
    from copac.common.settings.options import within
    from copac.deploy.client import Operator
    from copac.result import check_writable

    by_count = sites is not None and not site and not more
    by_name = sites is None and bool(site)
    if not (by_count or by_name):
        raise InputError("give either --sites K or --site NAME...")
    names = [*(site or ()), *(more or ())]
    within("--sites", sites or len(names), 1, limits.SITES)
    if detach and out:
        raise InputError("--detach writes no report: get it later with `copac watch JOB --out DIR`")
    if out:
        check_writable(out)
    operator = Operator(center, certs)
    job_id = asyncio.run(operator.submit(checked_settings(job), sites or 0, names))
    if detach:
        print(job_id)
    else:
        follow(operator, job_id, out)


def watch(center: Center, job: JobId, out: ReportOut = None, certs: Certs = None) -> None:
    """Follow a job to its end, or fetch the report of one that has ended.

    \b
    Example:
      copac watch --center 127.0.0.1:7070 4f2a9c01b7d3 --out out
    """
    from copac.deploy.client import Operator

    follow(Operator(center, certs), job, out)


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


def follow(operator: "Operator", job: str, out: Path | None) -> None:
    """Shows a job's progress, prints its report, and exits with its status."""
    import asyncio

    from copac.common.errors import CopacError
    from copac.reports import terminal
    from copac.reports.data import exit_status
    from copac.result import finished

    try:
        with terminal.progress() as show:
            result = finished(asyncio.run(operator.follow(job, show)))
    except KeyboardInterrupt:
        raise CopacError(f"job {job} goes on: see `copac watch` and `copac cancel`") from None
    report = result.report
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
