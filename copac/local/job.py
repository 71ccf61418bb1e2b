"""Turns a user's options into a job and its sites, and runs it on this machine."""

import os
import socket
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from copac.center import launch
from copac.common.errors import InputError
from copac.common.settings.base import JobSettings
from copac.common.settings.jobs import SETTINGS, job_settings
from copac.common.settings.options import fields_of, flag, split_options
from copac.common.settings.site import SiteOptions
from copac.local.exclusions import narrow_to_own_columns
from copac.local.hosting import OnStatus, run_files
from copac.local.job_files import with_files_read
from copac.local.labels import is_derived
from copac.local.workers import SiteFile
from copac.player.tables.database import is_url
from copac.reports.page.render import compile_templates
from copac.result import Result, check_writable

SITE_OPTIONS = set(fields_of(SiteOptions))


def run_tables(
    kind: str,
    tables: Mapping[str, Any],
    own_label: str | int,
    options: Mapping[str, Any],
    out: str | os.PathLike[str] | None,
    workers: list[socket.socket] | None,
    in_process: bool,
    on_status: OnStatus,
) -> Result:
    """Runs a job with a site for each table, whose players are in the `workers` or else here."""
    for_job, for_sites = split_options(options, fields_of(SETTINGS[kind]), SITE_OPTIONS)
    settings = checked_settings({**for_job, "kind": kind})
    for_sites["label"] = own_label
    if is_derived(own_label, settings):  # no table has it when it is read
        settings, for_sites["label"] = replace(settings, label=str(own_label)), ""
    sites = {name: site_options(name, tables, for_sites) for name in sorted(tables)}
    sites = narrow_to_own_columns(tables, sites)
    if out is not None:
        check_writable(Path(out))

    if workers:
        files = [SiteFile(name, os.fspath(tables[name]), site) for name, site in sites.items()]
        result = run_files(files, workers, settings, on_status, partial(prepare_report, out))
    else:
        from copac.local.cluster import run_tables_here  # which loads the player's code

        transport: Literal["memory", "grpc"] = "memory" if in_process else "grpc"
        result = run_tables_here(tables, sites, settings, transport, on_status)
    if out is not None:
        result.save(out)
    return result


def prepare_report(out: str | os.PathLike[str] | None) -> None:
    """Loads what the end of a job will need, while the center has nothing else to do."""
    import_module("scipy.special")
    if out is not None:
        compile_templates()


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
