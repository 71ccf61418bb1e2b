"""The commands that run the whole system on one machine."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

from typer import Argument, Exit, Option

from copac.cli.options import Given, Label, Model, Out, options_for, site_options
from copac.common.errors import InputError
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.train import TrainSettings

if TYPE_CHECKING:
    from copac.result import Result


Files = Annotated[
    list[str],
    Argument(metavar="FILE", help="One table for each site: a file, or [NAME=]URL with --query."),
]
Dictionaries = Annotated[
    list[str] | None,
    Option(metavar="[NAME=]FILE", help="TOML that says how columns are read; repeatable."),
]
InProcess = Annotated[
    bool, Option("--in-process", help="Use the in-memory transport in place of gRPC.")
]


@options_for(TrainSettings)
@site_options
def train(
    files: Files,
    label: Label,
    out: Out,
    site: Given,
    job: Given,
    noise: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]ETA", help="The known rate of flipped labels; repeatable."),
    ] = None,
    dictionary: Dictionaries = None,
    in_process: InProcess = False,
) -> None:
    """Learn and certify a model for each file's site.

    Starts a center and a player for each file, runs one job, and stops them.

    \b
    Example:
      copac train north.csv south.csv --label disease --epsilon 0.1 --out out
    """
    from copac import api
    from copac.local.naming import name_files

    site["noise"] = noise_by_site(noise or [], list(name_files(files)))
    run_here(api.train, files, out, dictionary, label=label, in_process=in_process, **site, **job)


@options_for(EvaluateSettings)
@site_options
def evaluate(
    model_file: Model,
    files: Files,
    label: Label,
    out: Out,
    site: Given,
    job: Given,
    dictionary: Dictionaries = None,
    in_process: InProcess = False,
) -> None:
    """Measure a model on every row of each file's site, and over all of them.

    \b
    Example:
      copac evaluate out/shared.json east.csv west.csv --label disease --by sex --out validation
    """
    from copac import api

    run = partial(api.evaluate, model_file)
    run_here(run, files, out, dictionary, label=label, in_process=in_process, **site, **job)


def run_here(
    run: Callable[..., "Result"],
    files: list[str],
    out: Path,
    dictionary: list[str] | None,
    **options: Any,
) -> NoReturn:
    """Runs a job by its Python function, prints its report, and exits with its status."""
    from copac.local.naming import name_files
    from copac.reports.progress import progress

    tables = name_files(files)
    options["query"] = queries_by_site(options.get("query", []), tables)
    dictionaries = files_by_site(dictionary or [], list(tables))
    with progress() as show:
        result = run(tables, out=out, on_status=show, dictionary=dictionaries, **options)
    show_result(result, out)


def show_result(result: "Result", out: Path) -> NoReturn:
    """Prints a job's report and where its files are, and exits with its status."""
    from copac.reports import terminal
    from copac.reports.data import exit_status

    terminal.print_report(result.report, result.site_reports)
    if result.site_reports:
        print(f"Each site's own report is in {out / 'sites'}. It is exact: do not publish it.")
    page = out / "report.html"
    if result.model_files:
        print(f"Models are in {out / 'models'}; open {page} for the full report.")
    elif result.shared_file:
        print(f"The model is {out / 'shared.json'}; open {page} for the full report.")
    else:
        print(f"Open {page} for the full report.")
    raise Exit(exit_status(result.report, result.site_reports.values()))


def demo(out: Out = Path("out/demo")) -> None:
    """Run every method on four simulated clinics, side by side.

    \b
    Example:
      copac demo --out out/demo
    """
    from copac.local.demo import run_demo

    run_demo(out)


def files_by_site(options: list[str], sites: list[str]) -> dict[str, str]:
    """Reads FILE and NAME=FILE. A site's own file wins over one for all."""
    files: dict[str, str] = {}
    for option in options:
        if "=" in option and not Path(option).exists():
            name, _, path = option.partition("=")
            files[name] = path
        else:
            for name in sites:
                files.setdefault(name, option)
    return files


def queries_by_site(options: list[str], tables: Mapping[str, Any]) -> dict[str, str]:
    """Reads SQL and NAME=SQL. A site's own query wins over the one for all databases."""
    from copac.player.tables.database import is_url

    queries: dict[str | None, str] = {}
    for option in options:
        name, _, sql = option.partition("=")
        is_named = bool(sql) and (name in tables or len(name.split()) == 1)
        key = name if is_named else None
        if key in queries:  # also where COPAC_QUERY was split at the ends of its lines
            raise InputError(
                "--query is given twice for one site; in COPAC_QUERY, each is one line"
            )
        queries[key] = sql if is_named else option
    own = {name: sql for name, sql in queries.items() if name is not None}
    if None not in queries:
        return own
    databases = [name for name, table in tables.items() if is_url(table)]
    return dict.fromkeys(databases or tables, queries[None]) | own  # a file refuses a query


def noise_by_site(options: list[str], sites: list[str]) -> dict[str, float]:
    """Reads ETA and NAME=ETA. A site's own rate wins over one for all, in any order."""
    rates: dict[str, float] = {}
    # Sorting puts the options without a name first, so that the named ones overwrite them.
    for name, _, text in sorted(option.rpartition("=") for option in options):
        try:
            rate = float(text)
        except ValueError:
            raise InputError(f"--noise takes ETA or NAME=ETA, and {text!r} is no number") from None
        if name:
            rates[name] = rate
        else:
            rates = dict.fromkeys(sites, rate)
    return rates
