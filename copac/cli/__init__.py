"""The command line. Its modules import what is heavy inside their commands, to start quickly."""

import gc
import io
import os
import re
import signal
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import typer
from typer.core import TyperGroup

from copac.cli import adapt, deploy, jobs, local, simulate, site, statistics, study, tables
from copac.common.errors import CopacError, InputError
from copac.common.system import UNIX

# An error may quote a URL that was given in place of a file.
URL_PASSWORD = re.compile(r"(:/+[^\s:/@]*:)\S+(?=@)|([?&]password=)\S+")


def without_passwords(message: str) -> str:
    return URL_PASSWORD.sub(r"\1\2***", message)


class Commands(TyperGroup):
    """Keeps passwords out of the errors of usage, which quote the arguments."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:
            error.message = without_passwords(error.message)
            raise


app = typer.Typer(
    cls=Commands,
    help="""Several sites learn together; each gets a model, a bound on its error, and an account
    of what left it. Options can also be set as COPAC_* environment variables.

    \b
    Example:
      copac train north.csv south.csv --label disease --out out""",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def interruptible(command: Callable[..., None]) -> Callable[..., None]:
    """Makes Ctrl-C end a command with a one-line message."""

    @wraps(command)
    def run(**options: Any) -> None:
        try:
            command(**options)
        except KeyboardInterrupt:
            raise CopacError("interrupted") from None

    return run


# In the order in which --help lists them.
COMMANDS: tuple[Callable[..., None], ...] = (
    local.train,
    local.evaluate,
    statistics.describe,
    statistics.regression,
    study.study,
    adapt.adapt,
    tables.predict,
    tables.export,
    tables.inspect,
    local.demo,
    simulate.simulate,
    deploy.center,
    deploy.player,
    deploy.health,
    jobs.run,
    jobs.status,
    jobs.watch,
    jobs.cancel,
    site.pending,
    site.approve,
    site.reject,
    site.ledger,
    site.recover,
    deploy.prune,
    deploy.backup,
)
for command in COMMANDS:
    app.command()(interruptible(command))
app.add_typer(deploy.certs, name="certs")


def main() -> None:
    gc.set_threshold(100_000)  # what it imports and learns is many small objects, in few cycles
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # model files must not depend on the machine's cores
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A character that the terminal lacks becomes "?". On Windows, a pipe would lack most.
        sys.stdout.reconfigure(encoding=None if UNIX else "utf-8", errors="replace")
    root = typer.main.get_command(app)
    read_environment(root)
    try:
        root(prog_name="copac")
    except (CopacError, OSError) as error:
        print("copac:", without_passwords(str(error)), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()  # which spares Python a last search for garbage


def read_environment(command: Any) -> None:
    """Binds every command's options to COPAC_* variables: `--share-rows` to COPAC_SHARE_ROWS."""
    for option in command.params:
        flag = option.opts[0]
        if flag.startswith("--"):
            option.envvar = "COPAC_" + flag.removeprefix("--").replace("-", "_").upper()
            option.show_envvar = False
            option.envvar_list_splitter = "\n"  # a column's name may hold a space
    for subcommand in getattr(command, "commands", {}).values():
        read_environment(subcommand)
