"""The commands of a deployment."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from copac.cli.options import Center, Given, Label, site_options
from copac.common.settings import SiteOptions

certs = Typer(help="Issue and revoke certificates.", no_args_is_help=True)
State = Annotated[Path, Option(metavar="DIR", help="The folder that outlives a restart.")]


def center(
    state: State,
    listen: Annotated[
        str, Option(metavar="ADDR", help="Where players dial in.")
    ] = "127.0.0.1:7070",
    grace: Annotated[float, Option(metavar="SECONDS", help="How long a site may stay away.")] = 120,
    step_timeout: Annotated[
        float, Option(metavar="SECONDS", help="How long a site may take over one reply.")
    ] = 3600,
) -> None:
    """Run a center."""
    import asyncio
    from contextlib import closing

    from copac.center.center import Center
    from copac.center.courier import Patience
    from copac.center.server import listening
    from copac.center.store import Store
    from copac.common.logs import start_logging

    async def serve() -> None:
        with closing(Store(state)) as store:
            center = Center(store, Patience(grace, step_timeout))
            async with listening(center, listen) as port:
                print(f"Listening on {listen.rpartition(':')[0]}:{port}", flush=True)
                await center.work()

    start_logging()
    asyncio.run(serve())


@site_options
def player(
    center: Center,
    name: Annotated[str, Option(help="The site's name.")],
    data: Annotated[Path, Option(metavar="FILE", help="The site's table.")],
    label: Label,
    state: State,
    site: Given,
    patience: Annotated[
        float, Option(metavar="SECONDS", help="Give up if the center is not reached by then.")
    ] = 60,
) -> None:
    """Run a site's player."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor
    from functools import partial

    from copac.common.channels import dial
    from copac.common.logs import start_logging
    from copac.player.connection import stay_connected
    from copac.player.dataset import load
    from copac.player.player import Player
    from copac.player.state import State
    from copac.player.table_source import TableSource

    start_logging()
    options = SiteOptions.parse({"label": label, **site})
    player = Player(name, TableSource(name, load(data, options), options), options, State(state))
    asyncio.run(stay_connected(player, partial(dial, center), patience, ThreadPoolExecutor(1)))
