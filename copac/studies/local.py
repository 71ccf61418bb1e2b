"""`copac.study`: a study on one machine.

Nobody has to approve it, so each analysis is a job of its own, and is written as soon as it ends.
The tables are read once for all.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from copac.api import Folder
from copac.common import pb
from copac.common.errors import CopacError, InputError
from copac.common.phrases import listed
from copac.common.settings.study import Analysis, StudySettings, in_analysis
from copac.local.cluster import Participant, run_job
from copac.local.exclusions import narrow_to_own_columns
from copac.local.hosting import OnStatus
from copac.local.job import SITE_OPTIONS, site_options
from copac.local.naming import Tables, check_sites, name_tables
from copac.player.privacy.secret import load_secret
from copac.player.runtime.study_checks import check_columns
from copac.player.tables.table import load
from copac.player.tables.table_source import TableSource
from copac.result import Result, failed_analysis
from copac.studies.file import read_study
from copac.studies.progress import Progress
from copac.studies.used_rows import UsedRows


def study(
    file: str | os.PathLike[str],
    tables: Tables,
    *,
    out: Folder = None,
    in_process: bool = False,
    on_status: OnStatus = None,
    **options: Any,
) -> Result:
    """Runs the analyses of a study file, and returns them as the result's `analyses`.

    `tables` is as for `train`, and `options` are the site options. An analysis that fails is
    logged, and the report has its reason. With `out`, a second call goes on where the first ended.
    """
    settings = read_study(file)
    if unknown := sorted(options.keys() - SITE_OPTIONS):
        raise InputError(f"{unknown[0]!r} is no option of a site: a job's options go in {file}")
    sites = _read_tables(settings, name_tables(tables), options)
    sources = {}
    for name, site in sites.items():
        assert isinstance(site.source, TableSource)
        sources[name] = site.source
        try:
            check_columns(site.source, name, settings.analyses)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    progress = Progress(
        settings, None if out is None else Path(out), lambda each: _sites_key(each, sites)
    )
    used = UsedRows(sources)
    for number, planned in enumerate(settings.analyses, 1):
        if planned.name not in progress.kept:
            shown = _naming_stage(
                on_status, f"{planned.name} ({number} of {len(settings.analyses)})"
            )
            analysis = progress.with_model(planned)
            progress.add(
                analysis.name, _run(analysis, _members(analysis, sites), in_process, shown)
            )
        report = progress.report_of(planned.name)
        used.add(planned.name, progress.with_model(planned).settings, report)
    return progress.end(used.differences)


def _read_tables(
    settings: StudySettings, named: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Participant]:
    """Reads the tables that some analysis uses. Raises on a site that has none."""
    check_sites(named)
    for analysis in settings.analyses:
        if absent := sorted(set(analysis.sites) - named.keys()):
            fault = f"it names {listed(absent)}, and the tables are of {listed(sorted(named))}"
            raise in_analysis(analysis.name, InputError(fault))
    options = {name: site_options(name, named, {"label": "", **given}) for name in sorted(named)}
    options = narrow_to_own_columns(named, options)
    used = {name for analysis in settings.analyses for name in analysis.sites or named}
    return {
        name: Participant(TableSource(name, load(named[name], site), site), site)
        for name, site in options.items()
        if name in used
    }


def _members(analysis: Analysis, sites: Mapping[str, Participant]) -> dict[str, Participant]:
    return {name: sites[name] for name in analysis.sites or sites}


def _sites_key(analysis: Analysis, sites: Mapping[str, Participant]) -> list[object]:
    """Returns what an analysis rests on at its sites.

    Under noise that includes each site's secret, so a digest of it tells nothing of the tables.
    """
    key: list[object] = []
    for name, site in _members(analysis, sites).items():
        secret = b"" if analysis.settings.privacy == "exact" else load_secret(site.options.secret)
        key.append((name, site.source.fingerprint, site.source.declarations, site.options, secret))
    return key


def _run(
    analysis: Analysis, members: Mapping[str, Participant], in_process: bool, on_status: OnStatus
) -> Result:
    """Runs one analysis, and returns its result or its failure."""
    try:
        if analysis.model_from:
            raise CopacError(f"analysis {analysis.model_from!r} gave no model to evaluate")
        return run_job(members, analysis.settings, "memory" if in_process else "grpc", on_status)
    except CopacError as error:
        return failed_analysis(analysis.settings.kind, str(error), isinstance(error, InputError))


def _naming_stage(on_status: OnStatus, stage: str) -> OnStatus:
    def show(status: pb.JobStatus) -> None:
        if on_status:
            status.stage = stage
            on_status(status)

    return show
