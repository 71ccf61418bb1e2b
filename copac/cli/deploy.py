"""The commands of a deployment."""

import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from copac.cli.options import Center, Certs, Given, Out, one_site_options
from copac.common.errors import InputError
from copac.common.phrases import counted
from copac.common.protocol.levels import PRIVACY_LIMIT
from copac.common.settings.base import PRIVACY_EPSILON
from copac.common.settings.options import between
from copac.common.settings.site import SiteOptions
from copac.common.system import require_unix

certs = Typer(
    help="""Issue and revoke the certificates for mutual TLS.

    \b
    Example:
      copac certs init certs --host center.example.org
      copac certs issue certs north""",
    no_args_is_help=True,
    callback=lambda: require_unix("certs"),
)
State = Annotated[Path, Option(metavar="DIR", help="The folder that outlives a restart.")]
Folder = Annotated[Path, Argument(metavar="DIR", help="The authority's folder.")]
Name = Annotated[str, Argument(metavar="NAME", help="A site's name, or operator, or center.")]
Days = Annotated[int, Option(metavar="N", min=1, max=3650, help="How long a certificate holds.")]
Renew = Annotated[bool, Option("--renew", help="Replace a kit that is still valid.")]
Site = Annotated[str, Argument(metavar="NAME", help="The site's name.")]
HOST = Option(metavar="NAME_OR_IP", help="What the center is reached by; repeatable.")


def center(
    state: State,
    listen: Annotated[
        str, Option(metavar="ADDR", help="Where players and the operator dial in.")
    ] = "127.0.0.1:7070",
    http: Annotated[
        str, Option(metavar="ADDR", help="Where the live page, metrics and health are served.")
    ] = "127.0.0.1:7071",
    certs: Certs = None,
    grace: Annotated[float, Option(metavar="SECONDS", help="How long a site may stay away.")] = 120,
    step_timeout: Annotated[
        float, Option(metavar="SECONDS", help="How long a site may take over one reply.")
    ] = 3600,
) -> None:
    """Run a center. Off loopback it needs --certs; a port of 0 picks a free one.

    \b
    Example:
      copac center --listen 0.0.0.0:7070 --state state --certs certs/center"""
    require_unix("center")
    from copac.center.runtime.dispatcher import Timeouts
    from copac.deploy.daemons import run_center

    between("--grace", grace, 0, math.inf)
    between("--step-timeout", step_timeout, 0, math.inf)
    run_center(listen, http, state, certs, Timeouts(grace, step_timeout))


@one_site_options
def player(
    center: Center,
    data: Annotated[str, Option(metavar="FILE|URL", help="The site's table, or its database.")],
    state: State,
    site: Given,
    label: Annotated[
        str, Option(metavar="COL", help="The column to predict. Only `describe` needs none.")
    ] = "",
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="The site's name, if not from --certs.")
    ] = None,
    certs: Certs = None,
    patience: Annotated[
        float,
        Option(
            metavar="SECONDS", min=0, help="Give up if the center is not first reached by then."
        ),
    ] = 60,
    privacy: Annotated[
        str, Option(metavar="LEVEL", help="The weakest level to accept: exact, standard or strict.")
    ] = "standard",
    privacy_epsilon: Annotated[
        float, Option(metavar="E", help="The largest to accept of a strict job.")
    ] = PRIVACY_EPSILON,
    privacy_limit: Annotated[
        float, Option(metavar="N", help="What the table may spend in all, in standard jobs.")
    ] = PRIVACY_LIMIT,
    approve: Annotated[
        str,
        Option(
            metavar="HOW",
            help="routine: a job beyond these options, or with a foreign model file, waits for "
            "`copac approve`. auto: none waits. manual: all do.",
        ),
    ] = "routine",
) -> None:
    """Run a site's player. It dials out, and writes to STATE/models and STATE/reports.

    \b
    Example:
      copac player --center center.example.org:7070 --certs north \\
        --data patients.csv --label disease --state state"""
    require_unix("player")
    from copac.deploy.daemons import run_player
    from copac.player.privacy.policy import Policy

    options = SiteOptions.parse({"label": label, **site})
    policy = Policy(
        secret=b"",  # it is read once the state folder is open
        privacy=privacy,
        privacy_epsilon=privacy_epsilon,
        privacy_limit=privacy_limit,
        approve=approve,
    )
    run_player(center, name, data, options, policy, state, certs, patience)


def health(
    state: State,
    live: Annotated[
        bool, Option("--live", help="Ask only that it runs and responds, connected or not.")
    ] = False,
) -> None:
    """Say how a site's player is. The status is 0 if it is connected, and otherwise 1.

    \b
    Example:
      copac health --state state"""
    require_unix("health")
    from copac.common.storage.health import read_health

    found = read_health(state)
    print(f"{found.state}: {found.detail}")
    if not (found.is_live if live else found.is_ready):
        raise Exit(1)


def prune(
    state: State,
    older_than: Annotated[
        float, Option(metavar="DAYS", min=0, help="Delete the jobs that ended before then.")
    ],
) -> None:
    """Delete old jobs: at the center their reports, at a site their models and audit logs.

    The center or player may be running. What a site has spent stays spent.

    \b
    Example:
      copac prune --state state --older-than 90"""
    from copac.deploy import upkeep

    if not math.isfinite(older_than):
        raise InputError("--older-than takes a number of days")
    deleted = upkeep.prune(state, older_than)
    print(f"Deleted {counted(deleted, 'job')}.")


def backup(state: State, out: Out) -> None:
    """Copy a center's state to a new folder. The center may be running.

    \b
    Example:
      copac backup --state state --out backups/monday"""
    from copac.deploy import upkeep

    upkeep.back_up(state, out)
    print(f"Wrote {out}. To restore it, start the center with a copy of it as --state.")


@certs.command()
def init(
    folder: Folder,
    host: Annotated[list[str], HOST],
    more: Annotated[list[str] | None, Argument(metavar="NAME_OR_IP", help="More hosts.")] = None,
    days: Days = 730,
) -> None:
    """Write a new authority, and the kits DIR/center and DIR/operator.

    \b
    Example:
      copac certs init certs --host center.example.org 192.0.2.10"""
    from copac.deploy.certs import Authority

    authority = Authority.create(folder, [*host, *(more or ())], days)
    print(f"Wrote the kits {authority.kit('center')} and {authority.kit('operator')}.")
    print(f"Keep {folder / 'authority'} to yourself: whoever holds it can issue any kit.")


@certs.command()
def issue(
    folder: Folder,
    name: Name,
    days: Days = 730,
    renew: Renew = False,
    host: Annotated[list[str] | None, HOST] = None,
) -> None:
    """Write the kit DIR/NAME, to be handed to that site alone.

    \b
    Example:
      copac certs issue certs north"""
    from copac.deploy.certs import Authority

    kit = Authority(folder).issue(name, host or (), days, renew)
    print(f"Wrote the kit {kit}.")


@certs.command()
def request(
    kit: Annotated[Path, Argument(metavar="KIT", help="The folder for the site's kit.")], name: Site
) -> None:
    """At a site: make a private key that stays there, and a request to have it signed.

    \b
    Example:
      copac certs request kit north"""
    from copac.deploy.certs import fingerprint, write_request

    path = write_request(kit, name)
    print(f"Send {path}, and no other file, to the operator, who runs `copac certs sign`.")
    print(f"Its fingerprint is {fingerprint(path)}.")


@certs.command()
def sign(
    folder: Folder,
    name: Site,
    request: Annotated[Path, Argument(metavar="REQUEST", help="The site's request.pem.")],
    days: Days = 730,
    renew: Renew = False,
) -> None:
    """Sign a site's request, and write its certificates to DIR/NAME.

    \b
    Example:
      copac certs sign certs north request.pem"""
    from copac.deploy.certs import Authority, fingerprint

    kit = Authority(folder).sign(name, request, days, renew)
    print(f"Signed the key with the fingerprint {fingerprint(request)}: check it with the site.")
    print(f"Then send it {kit / 'cert.pem'} and {kit / 'ca.pem'}, to put beside its key.")


@certs.command()
def revoke(folder: Folder, name: Name) -> None:
    """Revoke every certificate issued to NAME so far. The center needs no restart.

    \b
    Example:
      copac certs revoke certs north"""
    from copac.deploy.certs import Authority

    authority = Authority(folder)
    authority.revoke(name)
    print(f"Revoked {name}. A center that runs on {authority.kit('center')} now refuses it.")
    print("If the center runs on a copy of that kit, copy the kit over it again.")
