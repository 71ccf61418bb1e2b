"""The options that several commands share."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from typer import Argument, Option

from copac.common.errors import InputError
from copac.common.settings.base import JobSettings
from copac.common.settings.jobs import all_job_options
from copac.common.settings.options import Field, fields_of, flag
from copac.common.settings.site import SiteOptions

Command: TypeAlias = Callable[..., None]
Given: TypeAlias = dict[str, Any]
"""The options of a group that the user gave, by name."""


def refuse_url(model: Path) -> Path:
    """Refuses a database in a model's place, where an error would quote its password."""
    if re.search(r"[\w+]{2}:/", str(model)):
        raise InputError("the model file comes first, before a database's URL")
    return model


Label = Annotated[
    str, Option(metavar="COL", help="The column to predict: its name, or its place from 1.")
]
Center = Annotated[str, Option(metavar="ADDR", help="The center's address, as HOST:PORT.")]
Certs = Annotated[
    Path | None, Option(metavar="KIT", help="A kit from `copac certs`, for mutual TLS.")
]
Model = Annotated[
    Path, Argument(metavar="MODEL", help="A model file of any release.", callback=refuse_url)
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Out = Annotated[Path, Option(metavar="DIR", help="The folder to write to.")]


def option_group(parameter: str, group: Mapping[str, Field]) -> Callable[[Command], Command]:
    """Shows Typer a group of options in place of one parameter, which receives them as `Given`.

    An option that the command declares itself is left to it.
    """

    def expand(command: Command) -> Command:
        own = inspect.signature(command).parameters
        added = [as_parameter(field) for name, field in group.items() if name not in own]

        @wraps(command)
        def run(**options: Any) -> None:
            values = {option.name: options.pop(option.name) for option in added}
            given = {name: value for name, value in values.items() if value is not None}
            options[parameter] = given
            command(**options)

        # Typer reads a command's options from its signature and its annotations.
        kept = [
            option.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for option in own.values()
            if option.name != parameter
        ]
        shown = [*kept, *added]
        run.__annotations__ = {option.name: option.annotation for option in shown}
        vars(run)["__signature__"] = inspect.Signature(shown)
        return run

    return expand


def as_parameter(field: Field) -> inspect.Parameter:
    """Declares an option to Typer. Its default is None, which shows that it was not given."""
    text = field.option.help
    if field.default not in (None, ()) and field.type is not bool:
        text += f" [default: {field.default}]"
    option = Option(flag(field.name), metavar=field.option.metavar or None, help=text)
    return inspect.Parameter(
        field.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[typed_as(field) | None, option],
    )


def typed_as(field: Field) -> Any:
    """Returns the type that Typer parses an option's text into."""
    if field.option.is_file:
        return Path
    return list[str] if field.type is tuple else field.type


def options_for(settings: type[JobSettings]) -> Callable[[Command], Command]:
    """Gives a command the options of one kind of job. It declares `--label` itself, or has none."""
    own = {name: field for name, field in fields_of(settings).items() if name != "label"}
    return option_group("job", own)


options_of_any_job = option_group("job", all_job_options())
SITE = fields_of(SiteOptions)
# `SiteOptions.parse` reads --share-rows, which may be a number or a word.
ONE_SITE = SITE | {"share_rows": replace(SITE["share_rows"], type=str)}
QUERY = replace(SITE["query"].option, metavar="[NAME=]SQL")
QUERIES = replace(SITE["query"], type=tuple, option=QUERY)
one_site_options = option_group("site", ONE_SITE)
site_options = option_group("site", ONE_SITE | {"query": QUERIES})  # for a command of many sites
