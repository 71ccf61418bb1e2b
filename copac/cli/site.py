"""The commands of the people who answer for a site. Its player may be running."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from copac.common.settings.options import within

State = Annotated[Path, Option(metavar="DIR", help="The player's state folder.")]
JobId = Annotated[str, Argument(metavar="JOB", help="The id that `pending` and `ledger` print.")]


def pending(state: State) -> None:
    """At a site: read the jobs that wait for approval, and what each would learn.

    \b
    Example:
      copac pending --state state"""
    from copac.deploy.site import print_pending
    from copac.deploy.upkeep import visiting_site

    with visiting_site(state) as opened:
        print_pending(opened)


def approve(
    job: JobId,
    state: State,
    share_rows: Annotated[
        str | None,
        Option(metavar="N|all", help="In place of the player's, for this job: earlier rows count."),
    ] = None,
) -> None:
    """At a site: let a job run, with whatever `pending` showed that it needs beyond the policy.

    \b
    Example:
      copac approve 4f2a9c01b7d3 --state state"""
    from copac.deploy.site import site_name
    from copac.deploy.terms import print_terms
    from copac.deploy.upkeep import visiting_site
    from copac.player.runtime.approvals import Approvals

    with visiting_site(state) as opened:
        request = Approvals(opened).approve(job, share_rows)
        site = site_name(opened)
    print(f"Approved job {job}, on these terms and no others.")
    print_terms(request, site)
    if request.share_rows:
        print(f"\nIn this job the site has --share-rows {request.share_rows}.")


def reject(
    job: JobId,
    state: State,
    reason: Annotated[str, Option(metavar="TEXT", help="What to tell the operator.")] = "",
) -> None:
    """At a site: refuse a job, or leave one that was approved and is running.

    \b
    Example:
      copac reject 4f2a9c01b7d3 --state state --reason 'not in our study protocol'"""
    from copac.deploy.upkeep import visiting_site
    from copac.player.runtime.approvals import Approvals

    with visiting_site(state) as opened:
        Approvals(opened).reject(job, reason)
    print(f"Rejected job {job}.")


def ledger(state: State, job: JobId = "") -> None:
    """At a site: see what each job sent and what the ledgers have left; or one job in full.

    \b
    Example:
      copac ledger --state state"""
    from copac.deploy.site import print_job, print_jobs
    from copac.deploy.upkeep import visiting_site

    with visiting_site(state) as opened:
        if job:
            print_job(opened, state, job)
        else:
            print_jobs(opened, state)


def recover(
    state: State,
    rows_released: Annotated[
        int | None, Option(metavar="N", help="The rows that have left, if the logs show fewer.")
    ] = None,
    privacy_spent: Annotated[
        float | None, Option(metavar="N", help="The standard jobs spent, if the logs show fewer.")
    ] = None,
) -> None:
    """At a site: let a player go on whose ledgers or secret were lost, damaged or put back.

    It raises the ledgers to what the audit logs show, and never lowers them. Stop the player first.

    \b
    Example:
      copac recover --state state"""
    from copac.player.privacy.policy import LARGEST_LIMIT
    from copac.player.runtime import recovery
    from copac.player.runtime.state import LARGEST_COUNT

    within("--rows-released", rows_released, 0, LARGEST_COUNT)
    within("--privacy-spent", privacy_spent, 0, LARGEST_LIMIT)
    done = recovery.recover(state, rows_released, privacy_spent)
    print(f"The ledgers held {done.before}." if done.before else "The ledgers could not be read.")
    print(f"They now hold {done.after}.")
    print("The site has left its unfinished jobs, and keeps the secret that it next starts with.")
    print("If that is a new one, or the ledgers were behind, the guard on nearly equal tables may")
    print("have forgotten earlier exact jobs. Start the player again.")
