"""The command that runs a study file, on one machine or at a center."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from copac.cli.jobs import SiteCount, SiteNames, chosen_sites, exit_with_study
from copac.cli.local import Dictionaries, InProcess, files_by_site, queries_by_site
from copac.cli.options import Certs, Given, Out, site_options
from copac.common.errors import InputError
from copac.common.settings.options import flag


@site_options
def study(
    file: Annotated[Path, Argument(metavar="STUDY", help="A TOML file of analyses.")],
    out: Out,
    site: Given,
    more: Annotated[
        list[str] | None,
        Argument(metavar="FILE", help="One table for each site; or after --site, more sites."),
    ] = None,
    center: Annotated[
        str | None, Option(metavar="ADDR", help="A center's address, in place of tables.")
    ] = None,
    sites: SiteCount = None,
    named: SiteNames = None,
    certs: Certs = None,
    dictionary: Dictionaries = None,
    in_process: InProcess = False,
) -> None:
    """Run a file of analyses, which each site approves once, and write a manuscript's tables.

    Run the same command again to pick up a study that was interrupted, or in which some analysis
    failed. It repeats none that finished.

    \b
    Example:
      copac study study.toml north.csv south.csv --out out
      copac study study.toml --center 127.0.0.1:7070 --sites 4 --out out
    """
    from copac.deploy.remote import RemoteCenter
    from copac.local.naming import name_files
    from copac.reports.progress import progress
    from copac.studies.local import study as study_here

    if center is None:
        if not more or sites is not None or named:
            raise InputError("give either the sites' tables, or --center with --sites or --site")
        tables = name_files(more)
        site["query"] = queries_by_site(site.get("query", []), tables)
        site["dictionary"] = files_by_site(dictionary or [], list(tables))
        with progress() as show:
            result = study_here(
                file, tables, out=out, in_process=in_process, on_status=show, **site
            )
    else:
        given = [*site, *(["dictionary"] if dictionary else [])]
        # A secret's file is often named in the environment, for all commands at once.
        if local_only := [name for name in given if name != "secret"]:
            raise InputError(f"with --center, {flag(local_only[0])} is each player's own to set")
        if more and not named:
            raise InputError("give either the sites' tables or --center, not both")
        chosen = chosen_sites(sites, named, more)
        with progress() as show:
            result = RemoteCenter(center, certs).study(file, chosen, out=out, on_status=show)
    exit_with_study(result, out)
