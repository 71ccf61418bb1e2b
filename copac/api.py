"""`copac.train` and its siblings: the whole system on one machine."""

from __future__ import annotations

import os
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, TypeAlias

from copac.common.errors import InputError
from copac.common.system import UNIX
from copac.local.naming import Tables, check_sites, name_tables
from copac.local.workers import start_workers

if TYPE_CHECKING:
    from copac.local.hosting import OnStatus
    from copac.predictor import Predictor
    from copac.result import Result

Folder: TypeAlias = str | os.PathLike[str] | None


def train(
    tables: Tables,
    label: str | int,
    *,
    out: Folder = None,
    in_process: bool = False,
    on_status: OnStatus = None,
    **options: Any,
) -> Result:
    """Learns a model for each site, and certifies its error.

    `tables` maps each site's name to a path, a data frame, or a database's URL that has a `query`;
    a list of paths names the sites by their files. `options` are the job and site options of
    `copac train`, with underscores. A site option applies to all sites, or may be a mapping from
    some sites' names to their values.
    """
    return run_kind("train", tables, label, out, in_process, on_status, **options)


def evaluate(
    model: str | os.PathLike[str] | Predictor, tables: Tables, label: str | int, **options: Any
) -> Result:
    """Measures a model, or a model file, on all the rows of each site's table.

    The other arguments are as for `train`, with the options of `copac evaluate`.
    """
    return run_kind("evaluate", tables, label, model_file=model, **options)


def describe(tables: Tables, label: str | None = None, **options: Any) -> Result:
    """Gives the baseline table of all sites' rows; with `time` and its event `label`, their curves.

    The other arguments are as for `train`, with the options of `copac describe`.
    """
    if label is None and options.get("time") is not None:
        raise InputError("--time needs --label, the column that says whether the event happened")
    return run_kind("describe", tables, label or "", label=label, **options)


def regression(
    tables: Tables, label: str | int | None = None, family: str | None = None, **options: Any
) -> Result:
    """Fits a logistic, linear, poisson or cox regression to all sites' complete rows.

    It needs a `family`, and a `label` or a `formula`. The other arguments are as for `train`, with
    the options of `copac regression`.
    """
    if options.get("formula") is not None:
        return run_kind("regression", tables, "", label=label, family=family, **options)
    if label is None:
        raise InputError("a regression needs --formula, or --label")
    return run_kind("regression", tables, label, family=family, **options)


def run_kind(
    kind: str,
    tables: Tables,
    own_label: str | int,
    /,
    out: Folder = None,
    in_process: bool = False,
    on_status: OnStatus = None,
    **options: Any,
) -> Result:
    """Runs one job of any kind, with a site for each table that is read with its `own_label`."""
    named = name_tables(tables)
    check_sites(named)
    all_files = all(isinstance(table, str | os.PathLike) for table in named.values())
    has_workers = UNIX and all_files and not in_process
    with start_workers(len(named)) if has_workers else nullcontext() as workers:
        from copac.local.job import run_tables  # which takes as long as the workers do to start

        return run_tables(kind, named, own_label, options, out, workers, in_process, on_status)
