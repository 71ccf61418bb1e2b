"""The commands that read one table or one model."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from copac.cli.options import SITE, Given, Json, Label, Model, one_site_options
from copac.common.errors import InputError
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import TrainSettings

Table = Annotated[
    str,
    Argument(
        metavar="FILE",
        help="A table: CSV, a workbook, Parquet, SPSS, Stata, SAS, or a URL with --query.",
    ),
]


def predict(
    model: Model,
    file: Table,
    query: Annotated[str | None, Option(metavar="SQL", help=SITE["query"].option.help)] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The text encoding, if it is an unusual one.")
    ] = None,
    dictionary: Annotated[
        Path | None, Option(metavar="FILE", help="A dictionary, in place of the model's own.")
    ] = None,
    ignore_units: Annotated[
        bool, Option("--ignore-units", help="Go on though a column seems to be in other units.")
    ] = False,
) -> None:
    """Print a model's prediction for each row, as CSV.

    The columns after `prediction` give each class's probability. A site's model adds `flag` if
    it was trained with --sensitivity, or `low` and `high` for a quantity.

    \b
    Example:
      copac predict out/models/north.json new.csv > predictions.csv
    """
    from copac.local.naming import split_name
    from copac.player.tables.database import located
    from copac.predictor import load
    from copac.reports.predictions import as_csv

    table = located(split_name(file)[1], query)
    for text in as_csv(
        load(model), table, encoding=encoding, dictionary=dictionary, ignore_units=ignore_units
    ):
        sys.stdout.buffer.write(text.encode())


def export(
    model: Model,
    onnx: Annotated[Path, Option(metavar="FILE", help="The ONNX file to write.")],
) -> None:
    """Write a model as ONNX, for use without copac.

    Needs the extra `onnx`: pip install 'copac[onnx]'.

    \b
    Example:
      copac export out/models/north.json --onnx north.onnx
    """
    from copac.predictor import load

    try:
        from copac.export.onnx_file import write_onnx
    except ModuleNotFoundError as error:
        raise InputError(f"export needs {error.name}: pip install 'copac[onnx]'") from None
    if onnx.resolve() == model.resolve():
        raise InputError(f"--onnx {onnx} would overwrite the model: name another file")
    write_onnx(load(model), onnx)


@one_site_options
def inspect(
    file: Table,
    label: Label,
    site: Given,
    task: Annotated[
        str, Option(metavar="NAME", help="classify, regress or poisson.")
    ] = TrainSettings.task,
    seed: Annotated[int, Option(metavar="N", help="The seed that splits the rows.")] = 0,
    as_json: Json = False,
) -> None:
    """Show how a table is read, and what would leave the site.

    \b
    Example:
      copac inspect north.csv --label disease
    """
    from copac.local.naming import name_files, split_name
    from copac.reports.inspection import describe, print_description

    options = SiteOptions.parse({"label": label, **site})
    (name,) = name_files([file])
    description = describe(name, split_name(file)[1], options, TrainSettings(task=task, seed=seed))
    if as_json:
        print(json.dumps(description, indent=1))
    else:
        print_description(description)
