"""`copac.train` and its siblings: the whole system on one machine."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from copac.center import launch
from copac.common import limits
from copac.common.errors import InputError
from copac.common.settings.base import JobSettings
from copac.common.settings.jobs import SETTINGS, job_settings
from copac.common.settings.options import fields_of, flag, split_options
from copac.common.settings.site import SiteOptions, check_name
from copac.local.cluster import OnStatus, Participant, run_files, run_job
from copac.local.exclusions import narrow_to_own_columns
from copac.local.job_files import with_files_read
from copac.local.labels import is_derived
from copac.local.naming import FRAMES_NEED_NAMES, name_files
from copac.local.workers import SiteFile
from copac.player.tables.database import is_url
from copac.player.tables.table import load
from copac.player.tables.table_source import TableSource
from copac.predictor import Predictor
from copac.reports.page.render import compile_templates
from copac.result import Result, check_writable

SITE_OPTIONS = set(fields_of(SiteOptions))

Tables: TypeAlias = Mapping[str, Any] | Iterable[str | os.PathLike[str]]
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
    for_job, for_sites = split_options(options, fields_of(SETTINGS[kind]), SITE_OPTIONS)
    named = name_tables(tables)
    check_sites(named)

    settings = checked_settings({**for_job, "kind": kind})
    for_sites["label"] = own_label
    if is_derived(own_label, settings):  # no table has it when it is read
        settings, for_sites["label"] = replace(settings, label=str(own_label)), ""
    sites = {name: site_options(name, named, for_sites) for name in sorted(named)}
    sites = narrow_to_own_columns(named, sites)
    if out is not None:
        check_writable(Path(out))

    all_files = all(isinstance(table, str | os.PathLike) for table in named.values())
    if all_files and not in_process:
        files = [SiteFile(name, os.fspath(named[name]), site) for name, site in sites.items()]
        result = run_files(files, settings, on_status, compile_templates if out else None)
    else:
        participants = {
            name: Participant(TableSource(name, load(named[name], site), site), site)
            for name, site in sites.items()
        }
        result = run_job(participants, settings, "memory" if in_process else "grpc", on_status)
    if out is not None:
        result.save(out)
    return result


def checked_settings(given: Mapping[str, Any]) -> JobSettings:
    """Makes a job's settings from a user's options, and reads the files that they name."""
    settings, _ = launch.check(job_settings(**with_files_read(given)))
    return settings


def site_options(name: str, sites: Mapping[str, Any], given: Mapping[str, Any]) -> SiteOptions:
    """Picks one site's options. Each given value is for all sites, or a mapping by site."""
    own = {}
    for key, value in given.items():
        if key == "query" and isinstance(value, str):  # it is not for the files beside them
            value = {site: value for site, table in sites.items() if is_url(table)} or value
        if not isinstance(value, Mapping):
            own[key] = value
            continue
        unknown = sorted(value.keys() - sites.keys())
        if unknown:
            raise InputError(f"{flag(key)} names {unknown[0]!r}, which is no site")
        if name in value:
            own[key] = value[name]
    return SiteOptions.parse(own)


def name_tables(tables: Tables) -> dict[str, Any]:
    """Returns each site's table by the site's name."""
    if hasattr(tables, "iloc"):  # one pandas data frame
        raise InputError(FRAMES_NEED_NAMES)
    if isinstance(tables, Mapping):
        return dict(tables)
    if isinstance(tables, str | os.PathLike):
        return name_files([tables])
    return name_files(tables)


def check_sites(named: Mapping[str, Any]) -> None:
    """Checks the number of sites and their names."""
    if not 1 <= len(named) <= limits.SITES:
        raise InputError(f"a job takes 1 to {limits.SITES} sites, not {len(named)}")
    if len({check_name(name).casefold() for name in named}) < len(named):
        raise InputError("sites' names must differ in more than letter case")
